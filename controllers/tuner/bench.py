"""Trials on a rig: rest, centre, run, judge. The motor is on only inside an episode."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qube_rt.controllers.pid import Pid
from qube_rt.controllers.swingup.engagement import RELEASE
from qube_rt.controllers.tuner.costs import Cost, Scoring
from qube_rt.models.physics.friction import Friction
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import Reference, make_reference
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.log.recorder import Header
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.protocols import Controller, Observation, Setup
from qube_rt.rt_core.safety.causes import TOLERATED_IN_TUNING, Cause

RAISING_TIME, RAISING_SHARE = 4.0, 0.4  # s, and at most this share of a trial, left unscored for a swing-up
CENTRED = {"furuta": 0.3, "disk": 0.05}  # rad by which the cable, or friction, may hold it off centre
CENTRING_SPEED, CENTRING_TIME = 15.0, 1.0  # rad/s on average, and s more to move and again to settle


class Prepared(NamedTuple):
    """A controller that is ready to run, and what its log keeps."""

    controller: Controller
    signals: tuple[str, ...]
    record: dict[str, Any]
    files: dict[str, bytes]


class Centring(Pid):
    """Takes the first joint smoothly from `angle` to 0."""

    def __init__(self, angle: float) -> None:
        super().__init__(ki=0.0)  # an integral would wind up on the way, and overshoot
        self._angle, self.time = angle, CENTRING_TIME + abs(angle) / CENTRING_SPEED

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self._friction = Friction.of(setup.parameters)

    def step(self, obs: Observation) -> float:
        left = (1 + math.cos(math.pi * min(obs.t / self.time, 1.0))) / 2
        u = super().step(replace(obs, reference=self._angle * left))
        return self._friction.overcome(u, obs.x[len(obs.x) // 2])


@dataclass(frozen=True)
class Bench:
    """`describe` makes a run's header, from its connection, duration, signals, files and details."""

    describe: Callable[..., Header]
    outputs: Outputs
    reference: Reference
    duration: float

    def settle(self, rig: Connection) -> bool:
        """Bring a real rig to rest near its zero, so that trials start alike. False if told to stop."""
        rig.get_ready(self.outputs.called_off)
        rig.rest(rig.idle)
        if abs((angle := rig.idle().angles[0]) - rig.rest_angle) <= CENTRED[rig.setup.plant.name]:
            return True
        law = Centring(angle)
        prepared = Prepared(law, prepare(law, rig.setup), {"name": "centring"}, {})
        run = replace(self, reference=make_reference(0.0), duration=law.time + CENTRING_TIME).run(
            rig, prepared
        )
        check_no_fault(run)
        if not run.ok:
            raise DeviceError(f"the arm could not be centred ({run.summary.detail}). Centre it by hand")
        if run.summary.cause is Cause.STOP_COMMAND:
            return False
        rig.rest(rig.idle)
        return True

    def run(self, rig: Connection, law: Prepared, x0: list[float] | None = None) -> Run:
        details = {"controller": law.record, "reference": self.reference.record, "x0": x0}
        header = self.describe(rig, self.duration, law.signals, law.files, **details)
        return Episode(rig, header, RateFilter[float](), self.reference, self.outputs).run(law.controller)


def check_no_fault(run: Run) -> None:
    if (fault := run.fault(TOLERATED_IN_TUNING)) and not fault.cause.asked_for:
        raise DeviceError(f"the study ended with the motor off, on {fault.cause}: {fault.detail}")


def judge(run: Run, cost: Cost, balances: bool, voltage: float) -> tuple[float | None, str]:
    """The cost, or why this is a bad trial."""
    if run.summary.cause is not Cause.FINISHED:
        return None, f"{run.summary.cause}: {run.summary.detail}"
    first = 0
    if balances:
        down = np.abs(run.x[:, 1]) > RELEASE
        if down[0]:
            first = int(
                np.searchsorted(run.t, min(RAISING_TIME, RAISING_SHARE * run.summary.duration) - 1e-9)
            )
        if down[first if cost.weights.keys() - {"catch"} else -1 :].any():
            return None, "the pendulum was not held up"
    value = cost(Scoring(run, first, voltage))
    if not math.isfinite(value):
        return None, "the pendulum was not caught" if "catch" in cost.weights else f"the cost was {value}"
    return value, ""
