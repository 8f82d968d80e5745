"""Planning on the bilinear model: one pass of iterative LQR a tick, from hanging to balancing."""

import math
from typing import ClassVar

import numpy as np

from qube_rt.controllers.koopman_mpc.ilqr import Objective, Rollout, improve, keep_clear
from qube_rt.controllers.koopman_mpc.model import MISMATCHES, LiftedModel
from qube_rt.controllers.koopman_mpc.settings import MIN_S, Costs
from qube_rt.rt_core.bus.live_parameters import POSITIVE
from qube_rt.rt_core.plant import Array, wrap
from qube_rt.rt_core.protocols import Setup

TERMINAL = 10.0  # the last state's weight, relative to the others'
PUSH_TIME = 1.0  # s: the time constant with which an estimated disturbance is assumed to decay
LEAD = 0.05  # s: the arm's limit applies to where it is heading, or the safety layer would step in first
TRAVEL, LOOK_AHEAD = 0.92, 0.35  # share of the arm's limit; s
WARM_START_PASSES = 40
WARM_START_HERTZ = (1.2, 1.8, 2.6)
NEARLY_UPRIGHT = 1.0  # rad
NEARLY_HANGING = (0.6, 4.0)  # rad and rad/s


class SwingingPlanner:
    """One pass finds only a local minimum, so warm starts from rest are optimised before the motor is on."""

    live: ClassVar = {"Q": POSITIVE, "R": POSITIVE, "S": (MIN_S, math.inf)}

    def __init__(self, model: LiftedModel, costs: Costs, setup: Setup) -> None:
        self._model, self._period, self._rest = model, setup.period, setup.plant.rest
        self._objective = Objective(
            np.array(costs.Q),
            costs.R,
            costs.S,
            costs.wall,
            TERMINAL,
            costs.limits[0],
            costs.voltage,
            costs.voltage_step,
            math.exp(-setup.period / PUSH_TIME),
            costs.reserve,
            LEAD,
        )
        self.Q, self.R, self.S = self._weights = list(costs.Q), costs.R, costs.S
        self._travel, self._look_ahead = TRAVEL * setup.limits.arm, round(LOOK_AHEAD / setup.period)
        self._horizon = costs.horizon
        self._warm_starts = [self._warm_start(side) for side in (1.0, -1.0)]
        self._balancing = self._optimise(np.zeros(6), self._blank())[1]
        self._plan = self._blank()

    def solve(self, s: Array, errors: Array, references: Array, elapsed: int) -> tuple[float, bool]:
        """The input, and whether the solve succeeded."""
        plan = self._plan
        if self._weights != (self.Q, self.R, self.S):
            self._weights = self.Q, self.R, self.S
            self._objective = Objective(np.array(self.Q), float(self.R), float(self.S), *self._objective[3:])
        if not elapsed:
            self._begin(s)
        cost = improve(self._model, self._objective, s, errors, references, plan, elapsed)
        if not math.isfinite(cost):
            return 0.0, False
        u = keep_clear(self._model, self._objective, s, errors, plan.u[0], self._travel, self._look_ahead)
        return u, True

    def _blank(self) -> Rollout:
        horizon = self._horizon
        return Rollout(np.zeros((horizon + 1, 6)), np.zeros(horizon), np.zeros((horizon, 6)))

    def _begin(self, s: Array) -> None:
        """Start from the nearest of the precomputed plans."""
        source = self._blank()
        if abs(wrap(s[1])) < NEARLY_UPRIGHT:
            source = self._balancing
        elif abs(wrap(s[1] - math.pi)) < NEARLY_HANGING[0] and abs(s[3]) < NEARLY_HANGING[1]:
            source = self._warm_starts[int(s[0] > 0)]
        for mine, theirs in zip(self._plan, source, strict=True):
            mine[:] = theirs
        self._plan.s[:, 1] += math.tau * round((s[1] - source.s[0, 1]) / math.tau)

    def _warm_start(self, side: float) -> Rollout:
        rest, t = np.array([*self._rest, 0.0, 0.0]), np.arange(self._horizon) * self._period
        tries = []
        for hertz in WARM_START_HERTZ:
            plan = self._blank()
            plan.u[:] = side * self._objective.voltage * np.cos(math.tau * hertz * t) * np.exp(-2 * t)
            tries.append(self._optimise(rest, plan))
        return min(tries, key=lambda each: each[0])[1]

    def _optimise(self, start: Array, plan: Rollout) -> tuple[float, Rollout]:
        errors, references = np.zeros(2 + MISMATCHES), np.zeros(self._horizon)
        for _ in range(WARM_START_PASSES):
            cost = improve(self._model, self._objective, start, errors, references, plan, 0)
        return (cost if math.isfinite(cost) else math.inf), plan
