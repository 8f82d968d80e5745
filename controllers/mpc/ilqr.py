"""One pass of iterative LQR, with limits on the input. solver.py compiles it anew for each plant and kind of model."""

import math
from typing import Any

from qube_rt.controllers.mpc.problem import Objective, Rollout, Workspace, input_limits
from qube_rt.rt_core.plant import Array

LINE_SEARCH = (1.0, 0.5, 0.2, 0.05)

# What solver.py fills in. Loops of a known length are unrolled.
JOINTS = SIZE = 0
LAST = 0  # the index of the last input in a state, which is also the number of positions and rates
WRAPS: tuple[bool, ...] = ()  # for each position and rate
advance: Any = None  # (model, s, u, errors, next s, slopes or an empty array)
fill_transition: Any = None  # (model, slopes, the Jacobian of the next state by s and u)


def _deviation(objective: Objective, s: Array, reference: float, out: Array) -> float:
    """Write the state's error to `out`. Returns how far the first joint's heading is past its limit."""
    for i in range(LAST):
        error = s[i] - (objective.goal[i] + objective.slope[i] * reference)
        out[i] = error - math.tau * math.floor(error / math.tau + 0.5) if WRAPS[i] else error
    return _beyond(s[0] + objective.lead * s[JOINTS], objective.arm_limit)


def _beyond(value: float, limit: float) -> float:
    return value - min(limit, max(-limit, value))


def _terminal_cost(objective: Objective, error: Array) -> tuple[float, float]:
    """The last state's cost, and its slope by the quadratic form that it softens."""
    form = 0.0
    for i in range(LAST):
        for j in range(LAST):
            form += objective.terminal[i, j] * error[i] * error[j]
    if form <= objective.knee:
        return form, 1.0
    return objective.knee * (1 + math.log(form / objective.knee)), objective.knee / form


def _bounds(voltage: float, step: float, last: float) -> tuple[float, float]:
    return min(voltage, max(-voltage, last - step)), max(-voltage, min(voltage, last + step))


def _forward_pass(
    model: Any,
    objective: Objective,
    errors: Array,
    references: Array,
    plan: Rollout,
    step_size: float,
    out: Rollout,
    work: Workspace,
) -> float:
    """Run from `out.s[0]` under the plan's feedback, with `step_size` times the steps added. Returns the cost.

    With a `step_size` of zero it also records the model's slopes.
    """
    horizon, fading, error, cost = len(plan.u), work.errors, work.vectors[0], 0.0
    for i in range(len(errors)):
        fading[i] = errors[i]
    for k in range(horizon):
        s, s_next = out.s[k], out.s[k + 1]
        u = plan.u[k] + step_size * work.steps[k] if step_size else plan.u[k]
        for i in range(SIZE):
            u += plan.gains[k, i] * (s[i] - plan.s[k, i])
        low, high = _bounds(objective.voltage, objective.voltage_step, s[LAST])
        wanted, u = u, min(high, max(low, u))
        out.u[k] = wanted if objective.surplus and step_size else u
        advance(model, s, u, fading, s_next, work.slopes[k][: 0 if step_size else JOINTS])
        for joint in range(JOINTS):
            fading[joint] *= objective.fade
        excess = _deviation(objective, s_next, references[k], error)
        for i in range(LAST):
            beyond = _beyond(error[i], objective.limits[i])
            cost += objective.walls[i] * beyond * beyond
            if k < horizon - 1:
                cost += objective.weights[i] * error[i] * error[i]
        if k == horizon - 1:
            cost += _terminal_cost(objective, error)[0]
        effort, change = u - (objective.goal[LAST] + objective.slope[LAST] * references[k]), u - s[LAST]
        cost += objective.wall * excess * excess
        cost += objective.effort * effort * effort + objective.smoothness * change * change
    return cost


def _add_state_cost(objective: Objective, s: Array, reference: float, final: bool, work: Workspace) -> None:
    """Add half the gradient and Hessian of a state's cost to those of the cost to go."""
    error, value, hessian = work.vectors[0], work.vectors[1], work.matrices[0]
    excess = _deviation(objective, s, reference, error)
    share = _terminal_cost(objective, error)[1] if final else 0.0
    for i in range(LAST):
        beyond = _beyond(error[i], objective.limits[i])
        if beyond:
            value[i] += objective.walls[i] * beyond
            hessian[i, i] += objective.walls[i]
        if final:
            for j in range(LAST):
                value[i] += share * objective.terminal[i, j] * error[j]
                hessian[i, j] += share * objective.terminal[i, j]
        else:
            value[i] += objective.weights[i] * error[i]
            hessian[i, i] += objective.weights[i]
    if excess:
        for i, slope in ((0, 1.0), (JOINTS, objective.lead)):
            value[i] += objective.wall * excess * slope
            hessian[i, 0] += objective.wall * slope
            hessian[i, JOINTS] += objective.wall * slope * objective.lead


def _backward_pass(
    model: Any, objective: Objective, references: Array, plan: Rollout, work: Workspace
) -> None:
    """The Riccati recursion along the plan: new gains, and the steps that would improve its inputs."""
    horizon, transition, smoothness = len(plan.u), work.transition, objective.smoothness
    value, gains, hessian, half = work.vectors[1], work.vectors[2], work.matrices[0], work.matrices[1]
    gradient, H = work.vectors[3], work.matrices[2]  # of the cost to go, by the state and then u
    for i in range(SIZE):
        value[i] = 0.0
        for j in range(SIZE):
            hessian[i, j] = 0.0
    for k in range(horizon - 1, -1, -1):
        u, last = plan.u[k], plan.s[k, LAST]
        _add_state_cost(objective, plan.s[k + 1], references[k], k == horizon - 1, work)
        fill_transition(model, work.slopes[k], transition)
        for j in range(SIZE + 1):
            for i in range(SIZE):
                total = 0.0
                for m in range(SIZE):
                    total += hessian[i, m] * transition[m, j]
                half[i, j] = total
        for i in range(SIZE + 1):
            for j in range(SIZE + 1):
                total = 0.0
                for m in range(SIZE):
                    total += transition[m, i] * half[m, j]
                H[i, j] = total
            total = 0.0
            for m in range(SIZE):
                total += transition[m, i] * value[m]
            gradient[i] = total
        effort = u - (objective.goal[LAST] + objective.slope[LAST] * references[k])
        gradient[SIZE] += objective.effort * effort + smoothness * (u - last)
        gradient[LAST] -= smoothness * (u - last)
        H[SIZE, SIZE] += objective.effort + smoothness
        H[LAST, LAST] += smoothness
        H[LAST, SIZE] -= smoothness
        H[SIZE, LAST] -= smoothness
        voltage, voltage_step = input_limits(objective.voltage, objective.voltage_step, objective.reserve, k)
        low, high = _bounds(voltage, voltage_step, last)
        curvature = H[SIZE, SIZE]
        newton_step = -gradient[SIZE] / curvature
        step = min(high - u, max(low - u, newton_step))
        work.steps[k] = newton_step if objective.surplus else step
        for i in range(SIZE):
            # The plan keeps its feedback even at a limit: the plant may be unstable, and the reserve is for this.
            plan.gains[k, i] = -H[SIZE, i] / curvature
            gains[i] = plan.gains[k, i] if step == newton_step else 0.0
        if step != newton_step and abs(u + step) < voltage - 1e-9:
            gains[LAST] = 1.0  # held by the limit on its change, it moves with the last input
        for i in range(SIZE):
            value[i] = gradient[i] + H[i, SIZE] * step + gains[i] * (gradient[SIZE] + curvature * step)
            for j in range(SIZE):
                hessian[i, j] = (
                    H[i, j] + H[i, SIZE] * gains[j] + gains[i] * (H[SIZE, j] + curvature * gains[j])
                )


def _shift(rows: Array, count: int, steps: float) -> None:
    """Move the first `count` rows on by `steps`, interpolating. The last of them is repeated."""
    whole = int(steps)
    for k in range(count):
        source, after = min(k + whole, count - 1), min(k + whole + 1, count - 1)
        for i in range(rows.shape[1]):
            here = rows[source, i]
            rows[k, i] = here + (steps - whole) * (rows[after, i] - here) if steps > whole else here


def improve(
    model: Any,
    objective: Objective,
    start: Array,
    errors: Array,
    references: Array,
    plan: Rollout,
    elapsed: float,
    work: Workspace,
) -> float:
    """Move `plan` on by `elapsed` steps, and improve it once from `start`. Returns its cost."""
    horizon, base = len(plan.u), Rollout(work.s, work.u, plan.gains)
    _shift(plan.s, horizon, elapsed)
    _shift(plan.gains, horizon, elapsed)
    _shift(plan.u[:, None], horizon, elapsed)
    for i in range(len(start)):
        base.s[0, i] = start[i]
    cost = _forward_pass(model, objective, errors, references, plan, 0.0, base, work)
    _backward_pass(model, objective, references, base, work)
    for i in range(len(start)):
        plan.s[0, i] = start[i]
    for size in LINE_SEARCH:
        tried = _forward_pass(model, objective, errors, references, base, size, plan, work)
        if tried <= cost:
            return tried
    for k in range(horizon):
        plan.u[k] = base.u[k]
        for i in range(len(start)):
            plan.s[k + 1, i] = base.s[k + 1, i]
    return cost
