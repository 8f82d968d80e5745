"""Planning on the bilinear model: one pass of iterative LQR a tick, from hanging to balancing."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from qube_rt.controllers.koopman_mpc.model import MISMATCHES, LiftedModel, advance
from qube_rt.controllers.koopman_mpc.settings import MIN_S, Costs
from qube_rt.controllers.mpc.problem import Objective, Rollout, Workspace
from qube_rt.controllers.mpc.solver import solver_for
from qube_rt.models.compiled import compiled
from qube_rt.models.koopman.rig_model import INPUT_DELAYS
from qube_rt.rt_core.bus.live_parameters import POSITIVE
from qube_rt.rt_core.plant import Array, wrap
from qube_rt.rt_core.protocols import Setup

TERMINAL = 10.0  # the last state's weight, relative to the others'
PUSH_TIME = 1.0  # s: the time constant with which an estimated disturbance is assumed to decay
LEAD = 0.05  # s: the arm's limit applies to where it is heading, or the safety layer would step in first
TRAVEL, LOOK_AHEAD = 0.92, 0.35  # share of the arm's limit; s
BRAKING_GAIN, BRAKING_SHARE = 0.6, 0.62  # shares: of the rate removed each tick; of the voltage relied on
WARM_START_PASSES = 40
WARM_START_HERTZ = (1.2, 1.8, 2.6)
NEARLY_UPRIGHT = 1.0  # rad
NEARLY_HANGING = (0.6, 4.0)  # rad and rad/s


class SwingingPlanner:
    """One pass finds only a local minimum, so warm starts from rest are optimised before the motor is on."""

    live: ClassVar = {"Q": POSITIVE, "R": POSITIVE, "S": (MIN_S, math.inf)}

    def __init__(self, model: LiftedModel, costs: Costs, setup: Setup) -> None:
        self._model, self._period, self._rest = model, setup.period, setup.plant.rest
        self._solver = solver_for(setup.plant.name, INPUT_DELAYS, (advance.__module__,))
        self._objective = Objective(
            *_weighted(costs.Q, costs.R, costs.S),
            goal=np.zeros(5),
            slope=np.eye(5)[0],
            voltage=float(costs.voltage),
            voltage_step=float(costs.voltage_step),
            reserve=costs.reserve,
            wall=costs.wall,
            arm_limit=costs.limits[0],
            lead=LEAD,
            walls=np.zeros(4),
            limits=np.full(4, math.inf),
            fade=math.exp(-setup.period / PUSH_TIME),
        )
        self.Q, self.R, self.S = self._weights = list(costs.Q), costs.R, costs.S
        self._travel, self._look_ahead = TRAVEL * setup.limits.arm, round(LOOK_AHEAD / setup.period)
        self._horizon = costs.horizon
        self._work = Workspace.like(self._blank(), 2, 2 + MISMATCHES)
        self._warm_starts = [self._warm_start(side) for side in (1.0, -1.0)]
        self._balancing = self._optimise(np.zeros(6), self._blank())[1]
        self._plan = self._blank()

    def solve(self, s: Array, errors: Array, references: Array, elapsed: int) -> tuple[float, bool]:
        """The input, and whether the solve succeeded."""
        plan = self._plan
        if self._weights != (self.Q, self.R, self.S):
            self._weights = self.Q, self.R, self.S
            weights, effort, smoothness, terminal = _weighted(self.Q, self.R, self.S)
            self._objective = Objective(weights, effort, smoothness, terminal, *self._objective[4:])
        if not elapsed:
            self._begin(s)
        cost = self._improve(s, errors, references, plan, elapsed)
        if not math.isfinite(cost):
            return 0.0, False
        u = keep_clear(self._model, self._objective, s, errors, plan.u[0], self._travel, self._look_ahead)
        return u, True

    def _blank(self) -> Rollout:
        return Rollout.blank(self._horizon, 6)

    def _improve(self, s: Array, errors: Array, references: Array, plan: Rollout, elapsed: int) -> float:
        return self._solver.improve(
            self._model, self._objective, s, errors, references, plan, float(elapsed), self._work
        )

    def _begin(self, s: Array) -> None:
        """Start from the nearest of the precomputed plans."""
        source = self._blank()
        if abs(wrap(s[1])) < NEARLY_UPRIGHT:
            source = self._balancing
        elif abs(wrap(s[1] - math.pi)) < NEARLY_HANGING[0] and abs(s[3]) < NEARLY_HANGING[1]:
            source = self._warm_starts[int(s[0] > 0)]
        self._plan.take(source)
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
            cost = self._improve(start, errors, references, plan, 0)
        return (cost if math.isfinite(cost) else math.inf), plan


def _weighted(Q: Sequence[float], R: float, S: float) -> tuple[Array, float, float, Array]:
    """The first four fields of an `Objective`."""
    weights = np.array(Q, dtype=np.float64)
    return weights, float(R), float(S), np.diag(TERMINAL * weights)


@compiled
def keep_clear(
    model: LiftedModel, objective: Objective, start: Array, errors: Array, u: float, travel: float, ticks: int
) -> float:
    """`u`, or a braking input if the arm could not be halted within `travel` after it.

    A plan may use up the arm's travel on a catch that will fail. Braking in time allows another try.
    """
    s, no_slopes = start.copy(), np.empty((0, 0))
    gain = math.copysign(BRAKING_GAIN * min(model.period / 0.01, 1.0) / model.top_gain, model.gains[0, 0])
    braking = BRAKING_SHARE * objective.voltage
    for tick in range(ticks):
        advance(model, s, min(braking, max(-braking, -gain * s[2])) if tick else u, errors, s, no_slopes)
        if abs(s[0]) > travel:
            return float(min(objective.voltage, max(-objective.voltage, -gain * start[2])))
    return u
