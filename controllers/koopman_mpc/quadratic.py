"""Planning on the linear model: a condensed quadratic programme.

The inputs are the Riccati feedback plus corrections c. That makes the cost a plain sum of squares of c
about its optimum, however unstable the plant, and keeps the programme well conditioned.
"""

import math
from typing import NamedTuple

import daqp
import numpy as np

from qube_rt.controllers.koopman_mpc.settings import Costs
from qube_rt.controllers.mpc.problem import input_limits
from qube_rt.models.compiled import assign, vectorised
from qube_rt.models.koopman.estimator import Koopman
from qube_rt.models.koopman.lifting import Basis, lift
from qube_rt.models.units import turning
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import Array, Joints, wrap
from qube_rt.rt_core.protocols import Setup

TAIL = 400  # Riccati steps beyond the horizon
MAX_ITERATIONS = 200
UNBOUNDED = 1e30


class Programme(NamedTuple):
    """Minimise ½ zᵀ H z subject to lower ≤ rows z + offsets p ≤ upper.

    z is the corrections less their unconstrained optimum, then one slack. p is the lifted state, its steady
    error, and the references. The first row is the input to apply.
    """

    hessian: Array
    rows: Array
    offsets: Array
    lower: Array
    upper: Array


def condense(koopman: Koopman, costs: Costs, follows: Joints) -> Programme:
    """`follows` is how far each joint's goal moves with the reference."""
    n, size, horizon = koopman.layout.states, koopman.size, costs.horizon
    # The state is [ψ, its steady error, the reference]; the last two stay as they are.
    width = 2 * size + 1
    a, b = np.eye(width), np.r_[koopman.B[:, 0], np.zeros(size + 1)]
    a[:size, :size], a[:size, size:-1] = koopman.A, np.eye(size)
    errors, last = np.eye(n, width), np.eye(width)[n]
    errors[: n // 2, -1] = np.negative(follows)
    q = errors.T @ np.diag(costs.Q) @ errors
    value = q
    for _ in range(TAIL):
        curvature = costs.R + costs.S + b @ value @ b
        gain = (b @ value @ a - costs.S * last) / curvature
        closed, change = a - np.outer(b, gain), gain + last
        stage = q + costs.R * np.outer(gain, gain) + costs.S * np.outer(change, change)
        value = stage + closed.T @ value @ closed
    if not np.isfinite(value).all():
        raise InputError("this Koopman model cannot be stabilised. Train it on more varied data")

    # Everything below is a linear map of [c, ψ, steady error, references].
    columns = np.eye(horizon + 2 * size + horizon)
    corrections, references = columns[:horizon], columns[-horizon:]
    state = np.vstack([columns[horizon:-horizon], references[:1]])
    total = np.zeros_like(columns)
    inputs, changes, states = [], [], []
    for k in range(horizon):
        state[-1] = references[k]
        u = corrections[k] - gain @ state
        change = u - state[n]
        state = a @ state + np.outer(b, u)
        total += state.T @ (value if k == horizon - 1 else q) @ state
        total += costs.R * np.outer(u, u) + costs.S * np.outer(change, change)
        inputs.append(u)
        changes.append(change)
        states.append(state[:n].copy())
    optimum = -np.linalg.solve(total[:horizon, :horizon], total[:horizon, horizon:])

    # Each constraint: its rows, its limits, and the sign of its slack.
    allowed = [input_limits(costs.voltage, costs.voltage_step, costs.reserve, k) for k in range(horizon)]
    (voltage, step), unbounded = np.transpose(allowed), np.full(horizon, UNBOUNDED)
    constraints = [(np.array(inputs), -voltage, voltage, 0.0)]
    if costs.voltage_step < 2 * costs.voltage:
        constraints.append((np.array(changes), -step, step, 0.0))
    for index, limit in enumerate(costs.limits):
        if limit < math.inf:
            rows = np.array(states)[:, index]
            constraints += [
                (rows, -unbounded, 0 * unbounded + limit, -1.0),
                (rows, 0 * unbounded - limit, unbounded, 1.0),
            ]
    maps = np.vstack([each[0] for each in constraints])
    lower, upper = (np.concatenate([each[side] for each in constraints]) for side in (1, 2))
    slack = np.repeat([each[3] for each in constraints], horizon)
    hessian = np.diag(np.full(horizon + 1, costs.wall * horizon))
    hessian[:horizon, :horizon] = total[:horizon, :horizon]
    offsets = maps[:, horizon:] + maps[:, :horizon] @ optimum
    return Programme(hessian / curvature, np.column_stack([maps[:, :horizon], slack]), offsets, lower, upper)


@vectorised
def _fill_bounds(
    basis: Basis,
    weights: Array,
    period: float,
    s: Array,
    errors: Array,
    references: Array,
    programme: Programme,
    room: Array,
) -> tuple[float, bool]:
    """Fill `room` with the bounds on rows z. Returns the unconstrained input, and whether it is allowed."""
    size, joints = len(weights), len(s) // 2 - 1
    pair = np.empty((2, len(s) + 1))
    assign(pair[0, :-1], s)
    pair[:, -1] = s[-2]
    now = lift(basis, pair[:1])[0]
    p = np.empty(2 * size + len(references))
    for i in range(size):
        total = 0.0
        for j in range(size + 1):
            total += weights[i, j] * now[j]
        p[i], p[size + i] = now[i], total
    # The steady error is whatever makes the first step exact, were the last input held.
    assign(pair[1, :-1], p[size:])
    for joint in range(joints):
        pair[1, joints + joint] += errors[joint]
        pair[1, joint] = s[joint] + period * pair[1, joints + joint]
    then = lift(basis, pair[1:])[0]
    for i in range(size):
        p[size + i] = then[i] - p[size + i]
    assign(p[2 * size :], references)
    allowed, first = True, 0.0
    for row in range(len(programme.lower) - 1, -1, -1):
        first = 0.0
        for j in range(len(p)):
            first += programme.offsets[row, j] * p[j]
        room[0, row], room[1, row] = programme.upper[row] - first, programme.lower[row] - first
        allowed = allowed and room[1, row] <= 0 <= room[0, row]
    return first, allowed


class QuadraticPlanner:
    """The solver is called only when a constraint is active, and then starts from its last active set."""

    def __init__(self, koopman: Koopman, costs: Costs, setup: Setup) -> None:
        self.programme = programme = condense(koopman, costs, setup.plant.follows)
        self.room = np.array([programme.upper, programme.lower])
        self._basis, self._weights = koopman.basis, koopman.weights.copy()
        self._period, self._costs, self._turning = setup.period, costs, turning(setup.plant)
        self._solver: daqp.Model | None = None

    def solve(self, s: Array, errors: Array, references: Array, elapsed: int) -> tuple[float, bool]:
        """The input, and whether the solve succeeded. If not, it is the unconstrained input, cut to its limits."""
        programme, costs = self.programme, self._costs
        if not elapsed:
            self._solver = None
        for joint in self._turning:
            if abs(s[joint]) > math.pi:
                s = np.r_[s[:joint], wrap(s[joint]), s[joint + 1 :]]
        u, allowed = _fill_bounds(
            self._basis, self._weights, self._period, s, errors, references, programme, self.room
        )
        if allowed:
            return u, True
        if not math.isfinite(u):
            return 0.0, False
        if self._solver:
            self._solver.update(bupper=self.room[0], blower=self.room[1])
        else:
            self._solver = daqp.Model()
            self._solver.settings = {"iter_limit": MAX_ITERATIONS}
            linear_term = np.zeros(len(programme.hessian))
            self._solver.setup(programme.hessian, linear_term, programme.rows, *self.room)
        z, _, flag, _ = self._solver.solve()
        if flag > 0:
            return u + float(z[0]), True
        self._solver = None
        low = max(-costs.voltage, s[-2] - costs.voltage_step)
        high = min(costs.voltage, s[-2] + costs.voltage_step)
        return float(min(high, max(low, u))), False
