"""A few seconds of shaking, to which the equations are fitted: latency, motor, current, dead band and pendulum."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from qube_rt.drivers.latency import slow_link_remedy
from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.drivers.startup.mover import Actuator, Mover
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.plant import GRAVITY
from qube_rt.rt_core.rig import Rig

# Short steps show the latency, long ones the pendulum, and their different sizes the dead band.
STEP_TIMES, STEP_SIZES = (0.04, 0.06, 0.1, 0.04, 0.08), (1.0, -0.4, 0.7, -1.0, 0.4, -0.7)
SHAKE_LIMIT = 1.2  # rad
MOST_LATENCY = 0.008  # s. At 10 ms, Quanser's balance gains are unstable
UNMEASURABLE_LATENCY = 0.029  # s: the upper end of the fit's search
WEAKEST, STRONGEST = 0.5, 3.0  # times the expected acceleration. A bare hub gives 4.5 times the disk's
LOWEST_CURRENT, HIGHEST_CURRENT = 0.6, 2.0  # times what the voltage and the speed imply
MAX_DEAD_BAND = 0.8  # V
PERIOD_TOLERANCE = 0.1
REFIT = "`qube collect` and `qube fit physics` make a rig file for the rig as it is"


class Fit(NamedTuple):
    """The parameters and the latency. Those that the motion leaves `unidentified` keep the rig's values."""

    values: Mapping[str, float]
    unidentified: Collection[str]


class Physics(Protocol):
    """The plant's equations. They are passed in, since drivers do not import models."""

    def input_gain(self, parameters: Mapping[str, float]) -> float:
        """The first joint's acceleration per volt, at rest."""

    def fit(self, run: Run) -> Fit:
        """Raises InputError if the equations cannot be fitted."""


def identify(rig: Rig, mover: Mover, physics: Physics) -> tuple[Run, Fit]:
    def shake(actuator: Actuator) -> None:
        for seconds, size in itertools.product(STEP_TIMES, STEP_SIZES):
            for sign in (1, -1, -1, 1):  # this leaves the arm's angle and speed as they were
                actuator.hold(sign * size * mover.volts, seconds)

    arm_limit = min(SHAKE_LIMIT, rig.limits.arm) if mover.plant.has_pendulum else math.inf
    run = mover.perform("latency", shake, arm_limit)
    try:
        if "latency" in (fit := physics.fit(run)).unidentified:
            raise InputError("the motion does not follow the voltage closely enough")
    except InputError as error:
        remedy = "It may be over 30 ms. Or else check that the module sits firmly, and nothing touches it"
        raise CheckFailed("latency", f"it could not be measured: {error}", remedy) from None
    return run, fit


def check_latency(rig: Rig, latency: float) -> Check:
    finding = f"{latency * 1e3:.1f} ms from a reading until its voltage acts"
    if latency >= UNMEASURABLE_LATENCY:
        raise CheckFailed("latency", f"at least {finding}", slow_link_remedy(rig, latency))
    if latency > MOST_LATENCY:
        finding += f"; balancing bears about {MOST_LATENCY * 1e3:g}"
        return Check("latency", "fail", finding, slow_link_remedy(rig, latency))
    return Check("latency", "pass", finding)


def check_motor(rig: Rig, fit: Fit, physics: Physics, measured: dict[str, float]) -> Check:
    measured["motor_gain"] = share = physics.input_gain(fit.values) / physics.input_gain(rig.parameters)
    finding = f"a volt gives {share:.0%} of the acceleration that the rig's parameters say"
    if share > STRONGEST:  # the later checks' feedback could then ring
        raise CheckFailed("motor", finding, "Check that the module is on, and the rig's parameters")
    if "J" in rig.parameters:
        measured["J"] = fit.values["J"]
    if share < WEAKEST:
        return Check("motor", "fail", finding, f"Check the Qube's power supply and the module. {REFIT}")
    return Check("motor", "pass", finding)


def check_current(run: Run, fit: Fit, measured: dict[str, float]) -> Check:
    """Compare the current with (V − km θ') / Rm. V is the voltage that acts at each reading, less the dead band."""
    p = fit.values
    acting = np.searchsorted(run.t, run.t - p["latency"] - 1e-6) - 1
    u, rate = np.append(run.u, 0.0)[acting], np.gradient(run.x[:, 0], run.t)
    expected = (u - np.clip(u, -p["dead_band"], p["dead_band"]) - p["km"] * rate) / p["Rm"]
    steady = (u == np.roll(u, 1)) & (u == np.roll(u, -1))  # so that an error in the latency does not count
    measured["current_scale"] = share = abs(float(np.polyfit(expected[steady], run["current"][steady], 1)[0]))
    finding = f"it reads {share:.0%} of what the voltage and the speed imply"
    if LOWEST_CURRENT <= share <= HIGHEST_CURRENT:
        return Check("current", "pass", finding)
    remedy = (
        "Check the Qube's power supply. If that is sound, the current's scale is wrong, and heat protection "
        "cannot rely on it: keep runs short, feel the motor's warmth between them, and report this figure"
    )
    return Check("current", "fail", finding, remedy)


def check_dead_band(fit: Fit, measured: dict[str, float]) -> Check:
    if "dead_band" in fit.unidentified:
        return Check("dead band", "skip", "the motion does not show it", REFIT)
    measured["dead_band"] = volts = fit.values["dead_band"]
    if volts > MAX_DEAD_BAND:
        finding = f"{volts:.2f} V, which is too much"
        return Check("dead band", "fail", finding, "Check the Qube's power supply")
    return Check("dead band", "pass", f"{volts:.2f} V")


def check_pendulum(rig: Rig, fit: Fit, measured: dict[str, float]) -> Check:
    if "Jp" in fit.unidentified:
        return Check("pendulum", "fail", "its motion shows no period", "Check that it swings freely")
    period, expected = _natural_period(fit.values), _natural_period(rig.parameters)
    measured["pendulum_period"] = period
    finding = f"its period is {period:.3f} s with the arm held; the rig's parameters say {expected:.3f}"
    if abs(period / expected - 1) > PERIOD_TOLERANCE:
        return Check("pendulum", "fail", finding, f"Tighten it, and take off any added weight. {REFIT}")
    # The three are valid only together.
    measured |= {name: fit.values[name] for name in ("Rm", "Jr", "Jp")}
    return Check("pendulum", "pass", finding)


def _natural_period(p: Mapping[str, float]) -> float:
    return math.tau * math.sqrt(p["Jp"] / (p["mp"] * GRAVITY * p["l"]))
