"""koopman-mpc: model predictive control that knows its rig from data alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from qube_rt.controllers.koopman_mpc.model import dynamics_of
from qube_rt.controllers.koopman_mpc.observer import Observer
from qube_rt.controllers.koopman_mpc.quadratic import QuadraticPlanner
from qube_rt.controllers.koopman_mpc.settings import MIN_S, Costs, default_costs
from qube_rt.controllers.koopman_mpc.swinging import SwingingPlanner
from qube_rt.controllers.koopman_mpc.trained import TrainedMpc, form_for
from qube_rt.controllers.mpc.preview import ReferenceWindow
from qube_rt.controllers.swingup.engagement import Engagement
from qube_rt.models.units import Units
from qube_rt.rt_core.errors import InputError, number, vector, whole_number
from qube_rt.rt_core.io.store import check_fits
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.protocols import Observation, Setup
from qube_rt.rt_core.rig import Limits

MAX_HORIZON = 200
LIMIT_SHARE = 0.7  # of the rig's arm and speed limits, for the soft ones
AMPLE_VOLTAGE, AMPLE_STEP = 8.0, 2.0  # V, and V a tick. Tighter limits than these raise the default R and S
MAX_FAILURES = 20  # in a row, after which the safety layer takes over


class KoopmanMpc:
    """docs/koopman.md explains the settings. Without `trained` it takes the shipped model for the plant."""

    live = ("_tuned",)
    trained_type = TrainedMpc

    def __init__(
        self,
        trained: TrainedMpc | None = None,
        form: str | None = None,
        horizon: int | None = None,
        Q: Sequence[float] | None = None,
        R: float | None = None,
        S: float | None = None,
        arm_limit: float | None = None,
        speed_limit: float | None = None,
        voltage: float | None = None,
        voltage_step: float | None = None,
    ) -> None:
        if trained and form not in (None, trained.koopman.form):
            raise InputError(
                f"this file has the {trained.koopman.form} form. Train another with --form {form}"
            )
        self._given, self.form, self.horizon = trained, form, horizon
        self.Q, self.R, self.S = Q, R, S
        self.arm_limit, self.speed_limit = arm_limit, speed_limit
        self.voltage, self.voltage_step = voltage, voltage_step

    def prepare(self, setup: Setup) -> None:
        plant = setup.plant.name
        self.trained = trained = self._given or TrainedMpc.shipped(plant, form_for(setup.plant, self.form))
        name = str(trained.file or "this koopman-mpc") if self._given else "the shipped koopman-mpc"
        check_fits(name, (trained.plant, trained.period), plant, setup.period)
        koopman, units, hold = trained.koopman, trained.units, trained.hold
        scaled = _in_units(setup, units, hold)  # the observer and the planner know no other
        costs, model = self._costs(setup, scaled), dynamics_of(koopman, scaled.period)
        linear = koopman.form == "linear"
        self._observer = Observer(model, scaled.plant, adaptive=not linear)
        self.planner = (
            QuadraticPlanner(koopman, costs, scaled) if linear else SwingingPlanner(model, costs, scaled)
        )
        self._tuned = SimpleNamespace(live=()) if linear else self.planner  # a condensed QP is fixed
        self._engaged = Engagement(setup) if linear else None
        self._voltage, self._voltage_step = costs.voltage * units.volt, costs.voltage_step * units.volt
        self._references = ReferenceWindow(costs.horizon, hold)
        self._zeros, self._radians = np.array(units.zeros), np.array(units.radians)

    def reset(self) -> None:
        self._observer.reset()
        if self._engaged:
            self._engaged.reset()
        self._failures_in_a_row, self._compensation = 0, 0.0
        self._ticks, self._u = self.trained.hold - 1, 0.0  # so that the first tick plans
        self.signals = {"failures": 0.0}

    def step(self, obs: Observation) -> float:
        if self._engaged and not self._engaged(obs):
            self._observer.reset()
            self._ticks = self.trained.hold - 1
            return 0.0
        self._ticks += max(1, round(obs.reading.dt / obs.period))
        if self._ticks >= self.trained.hold:
            self._u, self._ticks = self._plan(obs, round(self._ticks / self.trained.hold)), 0
        return self._u

    def _plan(self, obs: Observation, steps: int) -> float:
        observer, units = self._observer, self.trained.units
        readings = (obs.reading.angles - self._zeros) / self._radians
        last_u = (obs.last_u - self._compensation) / units.volt
        elapsed = observer.update(units.scaled(obs.x), readings, steps, last_u)
        ahead = self._references.update(obs, elapsed * self.trained.hold)
        references = (ahead - units.zeros[0]) / units.radians[0]
        shift = 0 if self._failures_in_a_row else elapsed  # 0 makes the planner start afresh
        u, solved = self.planner.solve(observer.s, observer.errors, references, shift)
        self._failures_in_a_row = 0 if solved else self._failures_in_a_row + 1
        self.signals["failures"] += not solved
        if self._failures_in_a_row > MAX_FAILURES:
            raise RuntimeError(f"the MPC's last {MAX_FAILURES} solves failed")
        u, rate = u * units.volt, observer.s[len(readings)] * units.sizes[len(readings)]
        applied = self.trained.friction.compensate(u, rate)
        self._compensation, step = applied - u, self._voltage_step
        return float(max(-self._voltage, obs.last_u - step, min(self._voltage, obs.last_u + step, applied)))

    def _costs(self, setup: Setup, scaled: Setup) -> Costs:
        form, units = self.trained.koopman.form, self.trained.units
        defaults, states, limits = default_costs(setup.plant, form), setup.plant.states, scaled.limits

        def setting(
            name: str, default: float, low: float, high: float = math.inf, unit: float = 1.0
        ) -> float:
            given = getattr(self, name)
            return default if given is None else number(name, given, low * unit, high) / unit

        if form == "bilinear" and self.speed_limit is not None:
            raise InputError("speed_limit is for the linear form")
        soft = [math.inf] * len(states)
        soft[0] = setting("arm_limit", LIMIT_SHARE * limits.arm, 0.01, unit=units.radians[0])
        rate = len(states) // 2
        soft[rate] = setting("speed_limit", LIMIT_SHARE * limits.speed, 0.01, unit=float(units.sizes[rate]))
        voltage = setting("voltage", limits.voltage, 0.1, setup.limits.voltage, units.volt)
        ticks = 0.01 / scaled.period  # in the 10 ms that the defaults are for
        horizon = min(round(defaults.horizon * ticks), MAX_HORIZON) if self.horizon is None else self.horizon
        step = setting("voltage_step", 2 * voltage, 0.01, unit=units.volt)
        # Tight limits call for gentler plans, or the pendulum leans too far to recover.
        effort = max(1.0, AMPLE_VOLTAGE / voltage) ** 2
        smoothness = max(ticks, AMPLE_STEP / step) ** 2
        return replace(
            defaults,
            horizon=whole_number("horizon", horizon, 2, MAX_HORIZON),
            Q=defaults.Q if self.Q is None else tuple(vector("Q", self.Q, states, low=0)),
            R=setting("R", defaults.R * effort, 0),
            S=setting("S", defaults.S * smoothness, MIN_S),
            limits=tuple(soft),
            voltage=voltage,
            voltage_step=step,
        )


def _in_units(setup: Setup, units: Units, hold: int) -> Setup:
    """The rig as its model knows it. The equations and the parameters are not converted, and not used."""
    plant, limits, radians = setup.plant, setup.limits, np.array(units.radians)
    rest, target = (tuple(units.scaled(np.array(x)).tolist()) for x in (plant.rest, plant.target))
    plant = replace(
        plant,
        rest=rest,
        target=target,
        input_limit=min(plant.input_limit / units.volt, AMPLE_VOLTAGE if is_own(plant.name) else math.inf),
        resolution=tuple((plant.resolution / radians).tolist()),
        follows=tuple((radians[0] / radians * plant.follows).tolist()),
    )
    speed = limits.speed * units.second / units.radians[0]
    limits = Limits(limits.voltage / units.volt, limits.arm / units.radians[0], speed=speed)
    return replace(setup, plant=plant, limits=limits, period=hold * setup.period / units.second)
