"""Planning from tick to tick: warm starts, the steady state to aim for, and a way out of local minima."""

import math
from typing import ClassVar

import numpy as np

from qube_rt.controllers.mpc.design import Scales, terminal_weights
from qube_rt.controllers.mpc.model import Model
from qube_rt.controllers.mpc.problem import Objective, Rollout, Workspace
from qube_rt.controllers.mpc.solver import Solver
from qube_rt.rt_core.bus.live_parameters import POSITIVE
from qube_rt.rt_core.plant import Array, Plant

TINY = 1e-12  # the least S, which keeps each step's problem strictly convex
GUESS_FREQUENCIES = (0.5, 0.75, 1.0, 1.3, 1.7, 2.2)  # of the plant's own, for inputs that may swing it up
GUESS_PASSES, BEST_PASSES = 15, 60
# In rad, for the joints that wrap.
ARRIVED = 0.3  # a plan that ends farther from its goal may be in a local minimum
RAISED = 0.8  # within this of the goal no rival may swing, since it might find that falling costs less
CAUGHT = 0.1  # once within this, with a plan that stays within LEAN, it is held for as long as it is raised
LEAN = 0.2  # while it is held, a lean beyond this is penalised
RIVAL_PASSES = 8  # the ticks that each rival plan is given
RIVAL_MARGIN = 0.9  # the share of the plan's cost that it must beat
STEADY_REACH = 3.0  # times a position's scale, by which its steady value may differ from the linear model's


class Planner:
    """Improves a plan once a tick.

    The solver finds only a local minimum. So plans from rest are searched for before the motor is on, and while the
    plan does not arrive, a rival plan is tried beside it.
    """

    live: ClassVar = {"Q": POSITIVE, "R": POSITIVE, "S": (TINY, math.inf)}

    def __init__(
        self,
        kernels: Solver,
        model: Model,
        objective: Objective,
        horizon: int,
        plant: Plant,
        scales: Scales,
        errors: Array,
    ) -> None:
        self._kernels, self.model, self.objective, self._scales = kernels, model, objective, scales
        self._weights = objective.weights.tolist(), objective.effort, objective.smoothness
        self.Q, self.R, self.S = self._weights
        self._joints, self._size = len(plant.joints), len(model.differences) - 1
        self._upright = plant.upright
        self._leaning = [joint for joint in plant.upright if joint]
        self._horizon, self._rest = horizon, self._state(plant.rest)
        self.plan, self._rival = self._blank(), self._blank()
        self._work = Workspace.like(self.plan, self._joints, len(errors))
        self._target, self._steady, self._scratch = (self._state(plant.target) for _ in range(3))
        self._target[2 * self._joints : self._size] = scales.holding
        self._design(errors)
        holding = self._blank()
        holding.u[:] = self._steady[2 * self._joints]
        self._library = [self._optimise(self._steady, errors, holding, 1)[1]]
        if plant.needs_raising:
            self._library += [self._search(side, errors) for side in (1.0, -1.0)]
        self._rival_age, self._held = 0, False

    def solve(self, s: Array, errors: Array, references: Array, elapsed: float) -> float:
        """The input, or NaN if the solve failed. With no steps `elapsed`, it starts afresh."""
        if self._weights != (self.Q, self.R, self.S):
            self._weights = self.Q, self.R, self.S
            self.objective = Objective(
                np.array(self.Q, float), float(self.R), float(self.S), *self.objective[3:]
            )
        self._aim(errors, float(references[0]))
        if not elapsed:
            self._recall(self.plan, self._nearest(s), s)
            self._rival_age = 0
        distance = self._distance(s, self._steady)
        held = distance < RAISED if self._held and elapsed else distance < CAUGHT and self._stays_up()
        if self._held != held:
            self._held, self.objective.limits[self._leaning] = held, LEAN if held else math.inf
        cost = self._improve(s, errors, references, self.plan, elapsed)
        if self._arrives(references[-1]):
            self._rival_age = 0
        else:
            if not self._rival_age % RIVAL_PASSES:
                self._choose_rival(s, distance < RAISED)
            cost = self._challenge(s, errors, references, elapsed, cost)
        return self._first_input() if math.isfinite(cost) else math.nan

    def _first_input(self) -> float:
        """One pass does not see a wall until it has crossed it, and a light joint passes its speed limit in a step."""
        voltage, speed = self.objective.voltage, float(self.objective.limits[self._joints])
        u, rate = max(-voltage, min(voltage, float(self.plan.u[0]))), float(self.plan.s[1, self._joints])
        excess = rate - max(-speed, min(speed, rate))
        return u - excess / (self.model.gain * self.model.period)

    def _improve(self, s: Array, errors: Array, references: Array, plan: Rollout, elapsed: float) -> float:
        cost = self._kernels.improve(
            self.model, self.objective, s, errors, references, plan, elapsed, self._work
        )
        return cost if math.isfinite(cost) else math.inf

    def _state(self, x: tuple[float, ...]) -> Array:
        return np.concatenate([x, np.zeros(self._size + len(self.model.decay) - len(x))])

    def _blank(self) -> Rollout:
        return Rollout.blank(self._horizon, self._size, len(self.model.decay))

    def _design(self, errors: Array) -> None:
        """From the model's slopes at the target: the terminal cost, and how the steady state follows the reference."""
        joints, size, scales, objective = self._joints, self._size, self._scales, self.objective
        slopes, transition = self._work.slopes[0], self._work.transition
        self._kernels.advance(self.model, self._target, scales.holding, errors, self._scratch, slopes)
        self._kernels.fill_transition(self.model, slopes, transition)
        columns = np.r_[scales.states, [scales.input] * (size + 1 - 2 * joints)]
        objective.terminal[:] = terminal_weights(transition, columns, *objective[:3])
        unknowns = np.r_[scales.positions[1:], scales.input]
        by_unknowns = np.column_stack([slopes[:, 1:joints], slopes[:, 2 * joints : size + 1].sum(axis=1)])
        inverse = np.linalg.pinv(by_unknowns * unknowns / scales.positions[:, None], 1e-4)
        self._inverse = np.ascontiguousarray(unknowns[:, None] * inverse / scales.positions)
        objective.slope[:joints] = [1.0, *(-self._inverse @ slopes[:, 0])[:-1]]
        self._reach = np.append(STEADY_REACH * scales.positions[1:], objective.voltage)
        self._aim(errors, float(self._target[0]))

    def _aim(self, errors: Array, reference: float) -> None:
        """Aim for the steady state at this reference, in spite of the errors. That leaves no offset."""
        objective = self.objective
        self._kernels.settle(
            *(self.model, errors, self._inverse, self._reach, self._target, reference),
            *(objective.goal, objective.slope, self._steady, self._scratch),
        )

    def _search(self, side: float, errors: Array) -> Rollout:
        """The best plan from rest that is found from inputs that first push to this side."""
        phases = np.arange(self._horizon) * self.model.period * self._scales.frequency
        tries = []
        for frequency in GUESS_FREQUENCIES:
            plan = self._blank()
            plan.u[:] = side * self._scales.input * np.cos(frequency * phases) * np.exp(-phases / 5)
            tries.append(self._optimise(self._rest, errors, plan, GUESS_PASSES))
        return self._optimise(self._rest, errors, min(tries, key=lambda each: each[0])[1], BEST_PASSES)[1]

    def _optimise(self, start: Array, errors: Array, plan: Rollout, passes: int) -> tuple[float, Rollout]:
        references = np.full(self._horizon, self._target[0])
        for _ in range(passes):
            cost = self._improve(start, errors, references, plan, 0.0)
        return cost, plan

    def _nearest(self, s: Array) -> Rollout:
        """The stored plan to start from: that for the target, or one from rest that first moves to the middle."""
        if len(self._library) == 1 or self._distance(s, self._target) < self._distance(s, self._rest):
            return self._library[0]
        return min(self._library[1:], key=lambda plan: float((s[0] - self._rest[0]) * plan.s[:, 0].mean()))

    def _distance(self, s: Array, other: Array) -> float:
        return math.hypot(*(math.remainder(s[joint] - other[joint], math.tau) for joint in self._upright))

    def _recall(self, plan: Rollout, stored: Rollout, s: Array) -> None:
        plan.take(stored)
        for joint in self._upright:
            plan.s[:, joint] += math.tau * round((s[joint] - stored.s[0, joint]) / math.tau)

    def _stays_up(self) -> bool:
        leans = self.plan.s[:, self._leaning] - self._steady[self._leaning]
        return bool(np.all(np.cos(leans) > math.cos(LEAN)))

    def _arrives(self, reference: float) -> bool:
        end, objective = self.plan.s[-1], self.objective
        for joint in self._upright:
            error = end[joint] - objective.goal[joint] - objective.slope[joint] * reference
            if not (math.isfinite(error) and abs(math.remainder(error, math.tau)) < ARRIVED):
                return False
        return True

    def _choose_rival(self, s: Array, raised: bool) -> None:
        """Each stored plan takes its turn, without its feedback. Near the goal it is always the one that balances."""
        turn = 0 if raised else self._rival_age // RIVAL_PASSES % len(self._library)
        self._recall(self._rival, self._library[turn], s)
        if not raised:
            self._rival.gains[:] = 0.0

    def _challenge(self, s: Array, errors: Array, references: Array, elapsed: float, cost: float) -> float:
        """Improve the rival once, and adopt it if it is clearly better."""
        shift = elapsed if self._rival_age % RIVAL_PASSES else 0.0
        rival_cost = self._improve(s, errors, references, self._rival, shift)
        self._rival_age += 1
        if rival_cost >= RIVAL_MARGIN * cost:
            return cost
        self.plan, self._rival = self._rival, self.plan
        return rival_cost
