"""A few seconds of shaking, to which the equations are fitted: latency, motor, dead band and pendulum."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from qube_rt.drivers.doctor.findings import Check, Unfit
from qube_rt.drivers.doctor.mover import Hand, Mover
from qube_rt.drivers.latency import LATENCY_SHARE, slow_link_remedy
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.result import Run
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety import Cause

# Short steps show the latency, long ones the pendulum, and their different sizes the dead band.
STEP_TIMES, STEP_SIZES = (0.04, 0.06, 0.1, 0.04, 0.08), (1.0, -0.4, 0.7, -1.0, 0.4, -0.7)
ROOM = 1.2  # rad
UNMEASURABLE_LATENCY = 0.029  # s: where the fit ends
GAIN_RANGE = 2.0  # times, either way
MAX_DEAD_BAND = 0.8  # V
PERIOD_TOLERANCE = 0.1
GRAVITY = 9.81


class Physics(Protocol):
    """The equations, which are handed in."""

    def input_gain(self, parameters: Mapping[str, float]) -> float:
        """The first joint's acceleration per volt, at rest."""

    def fit(self, run: Run) -> dict[str, float]:
        """The parameters and the latency. Raises InputError if the run does not show them."""


def check_write_time(rig: Rig, period: float, mover: Mover, measured: dict[str, float]) -> None:
    """At 0 V: the part of the latency that this computer can see."""
    run = mover.perform("latency", lambda hand: hand.hold(0.0, 0.2), expected=[Cause.LATE])
    measured["read_to_write"] = busy = float(np.median(run["busy"]))
    if busy > LATENCY_SHARE * period:
        raise Unfit("latency", _too_late(f"{busy * 1e3:.1f} ms", period), slow_link_remedy(rig, busy))


def identify(rig: Rig, mover: Mover, physics: Physics) -> dict[str, float]:
    def shake(hand: Hand) -> None:
        for seconds, size in itertools.product(STEP_TIMES, STEP_SIZES):
            for sign in (1, -1, -1, 1):  # which leaves the arm where it was, and as slow
                hand.hold(sign * size * mover.volts, seconds)

    run = mover.perform("latency", shake, min(ROOM, rig.limits.arm) if rig.plant == "furuta" else math.inf)
    try:
        return physics.fit(run)
    except InputError as error:
        remedy = "Check that the module sits firmly and nothing touches it, and mend any failure above"
        raise Unfit("latency", f"it could not be measured: {error}", remedy) from None


def check_latency(rig: Rig, period: float, latency: float) -> Check:
    if latency >= UNMEASURABLE_LATENCY:
        raise Unfit(
            "latency", _too_late(f"over {latency * 1e3:.0f} ms", period), slow_link_remedy(rig, latency)
        )
    if latency > LATENCY_SHARE * period:
        return Check(
            "latency", "fail", _too_late(f"{latency * 1e3:.1f} ms", period), slow_link_remedy(rig, latency)
        )
    return Check("latency", "pass", f"{latency * 1e3:.1f} ms from a reading until its voltage acts")


def check_parameters(
    rig: Rig, fitted: Mapping[str, float], physics: Physics, measured: dict[str, float]
) -> Iterator[Check]:
    measured["motor_gain"] = share = physics.input_gain(fitted) / physics.input_gain(rig.parameters)
    finding = f"a volt gives {share:.0%} of the acceleration that the rig's parameters say"
    if not 1 / GAIN_RANGE < share < GAIN_RANGE:
        raise Unfit(
            "motor", finding, "Check the Qube's power supply, the module, and the rig file's parameters"
        )
    yield Check("motor", "pass", finding)

    measured["dead_band"] = dead_band = fitted["dead_band"]
    if dead_band > MAX_DEAD_BAND:
        yield Check(
            "dead band", "fail", f"{dead_band:.2f} V, which is too much", "Check the Qube's power supply"
        )
    else:
        yield Check("dead band", "pass", f"{dead_band:.2f} V")

    if rig.plant == "furuta":
        measured["pendulum_period"], told = _swing_time(fitted), _swing_time(rig.parameters)
        finding = f"its period is {_swing_time(fitted):.3f} s with the arm held; the rig's parameters say {told:.3f}"
        if abs(_swing_time(fitted) / told - 1) > PERIOD_TOLERANCE:
            remedy = (
                "Take off any added weight and tighten the pendulum, or fit a rig file to it (docs/twin.md)"
            )
            yield Check("pendulum", "fail", finding, remedy)
        else:
            measured["Jp"] = fitted["Jp"]
            yield Check("pendulum", "pass", finding)


def _swing_time(p: Mapping[str, float]) -> float:
    return math.tau * math.sqrt(p["Jp"] / (p["mp"] * GRAVITY * p["l"]))


def _too_late(amount: str, period: float) -> str:
    return f"{amount} of latency; a period of {period * 1e3:g} ms bears {LATENCY_SHARE * period * 1e3:.1f}"
