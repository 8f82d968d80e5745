"""One compiled pass of iterative LQR for the pendulum, with limits on the input."""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.controllers.koopman_mpc.model import MISMATCHES, LiftedModel, advance, fill_transition
from qube_rt.models.compiled import assign, compiled, inlined, sandwich
from qube_rt.rt_core.plant import Array

RESERVE_TICKS = 5
BRAKING_GAIN, BRAKING_SHARE = 0.6, 0.62  # shares: of the rate removed each tick; of the voltage relied on
LINE_SEARCH = (1.0, 0.5, 0.2, 0.05)


class Objective(NamedTuple):
    """The cost and the limits. `weights` are on θ, α, θ' and α', `effort` on u, and `smoothness` on its change.

    `wall` penalises the arm's angle, predicted `lead` seconds ahead, beyond `arm_limit`. `terminal` scales the last
    state's cost. The estimated disturbances decay by the factor `fade` each tick.
    """

    weights: Array
    effort: float
    smoothness: float
    wall: float
    terminal: float
    arm_limit: float
    voltage: float
    voltage_step: float
    fade: float
    reserve: float
    lead: float


class Rollout(NamedTuple):
    """States `s[tick]`, inputs `u[tick]`, and the feedback about them."""

    s: Array
    u: Array
    gains: Array


@inlined
def _errors(objective: Objective, s: Array, reference: float) -> tuple[float, float, float]:
    """The arm's error, the pendulum's, and how far past its limit the arm is heading."""
    alpha = s[1] - math.tau * math.floor(s[1] / math.tau + 0.5)
    predicted = s[0] + objective.lead * s[2]
    return s[0] - reference, alpha, predicted - min(objective.arm_limit, max(-objective.arm_limit, predicted))


@inlined
def input_limits(voltage: float, voltage_step: float, reserve: float, tick: int) -> tuple[float, float]:
    """The largest input and change. Later ticks leave a reserve, for feedback against model errors."""
    share = 1 - reserve * min(tick / RESERVE_TICKS, 1.0)
    return share * voltage, share**2 * voltage_step


@inlined
def _bounds(objective: Objective, tick: int, last: float) -> tuple[float, float]:
    voltage, step = input_limits(objective.voltage, objective.voltage_step, objective.reserve, tick)
    return min(voltage, max(-voltage, last - step)), max(-voltage, min(voltage, last + step))


@compiled
def _forward_pass(
    model: LiftedModel,
    objective: Objective,
    start: Array,
    errors: Array,
    references: Array,
    plan: Rollout,
    steps: Array,
    step_size: float,
    out: Rollout,
    slopes: Array,
) -> float:
    """Run from `start` under the plan's feedback, with `step_size` times `steps` added. Returns the cost."""
    horizon, w, cost = len(plan.u), objective.weights, 0.0
    assign(out.s[0], start)
    fading, no_slopes = errors.copy(), np.empty((0, 0))
    for k in range(horizon):
        s, s_next = out.s[k], out.s[k + 1]
        u = plan.u[k] + step_size * steps[k]
        for i in range(6):
            u += plan.gains[k, i] * (s[i] - plan.s[k, i])
        low, high = _bounds(objective, 0, s[4])
        out.u[k] = u = min(high, max(low, u))
        advance(model, s, u, fading, s_next, slopes[k] if len(slopes) else no_slopes)
        fading[0], fading[1] = fading[0] * objective.fade, fading[1] * objective.fade
        arm, alpha, excess = _errors(objective, s_next, references[k])
        state_cost = w[0] * arm**2 + w[1] * alpha**2 + w[2] * s_next[2] ** 2 + w[3] * s_next[3] ** 2
        cost += state_cost * (objective.terminal if k == horizon - 1 else 1.0) + objective.wall * excess**2
        cost += objective.effort * u**2 + objective.smoothness * (u - s[4]) ** 2
    return cost


@compiled
def _backward_pass(
    objective: Objective, references: Array, period: float, plan: Rollout, slopes: Array, steps: Array
) -> None:
    """The Riccati recursion along the plan: new gains, and the `steps` that would improve its inputs."""
    horizon, w = len(plan.u), objective.weights
    value, gains, hessian = np.zeros(6), np.empty(6), np.zeros((6, 6))
    transition, scratch = np.empty((6, 7)), np.empty((6, 7))
    H, gradient = np.empty((7, 7)), np.empty(7)  # of the cost to go, by the state and then u (index 6)
    for k in range(horizon - 1, -1, -1):
        s_next, u, last = plan.s[k + 1], plan.u[k], plan.s[k, 4]
        arm, alpha, excess = _errors(objective, s_next, references[k])
        scale = objective.terminal if k == horizon - 1 else 1.0
        for i, error in enumerate((arm, alpha, s_next[2], s_next[3])):
            value[i] += scale * w[i] * error
            hessian[i, i] += scale * w[i]
        if excess:
            for i, slope in ((0, 1.0), (2, objective.lead)):
                value[i] += objective.wall * excess * slope
                hessian[i, 0] += objective.wall * slope
                hessian[i, 2] += objective.wall * slope * objective.lead
        fill_transition(slopes[k], period, transition)
        sandwich(transition, hessian, scratch, H)
        gradient[:] = 0.0
        for i in range(6):
            for j in range(7):
                gradient[j] += transition[i, j] * value[i]
        gradient[6] += objective.effort * u + objective.smoothness * (u - last)
        gradient[4] -= objective.smoothness * (u - last)
        H[6, 6] += objective.effort + objective.smoothness
        H[4, 4] += objective.smoothness
        H[4, 6] -= objective.smoothness
        H[6, 4] -= objective.smoothness
        low, high = _bounds(objective, k, last)
        newton_step = -gradient[6] / H[6, 6]
        steps[k] = step = min(high - u, max(low - u, newton_step))
        for i in range(6):
            # The plan keeps its feedback even at a limit: the pendulum is unstable, and the reserve is for this.
            plan.gains[k, i] = -H[6, i] / H[6, 6]
            gains[i] = plan.gains[k, i] if step == newton_step else 0.0
        if (
            step != newton_step
            and abs(u + step) < input_limits(objective.voltage, 0.0, objective.reserve, k)[0] - 1e-9
        ):
            gains[4] = 1.0  # held by the limit on its change, it moves with the last input
        for i in range(6):
            value[i] = gradient[i] + H[i, 6] * step + gains[i] * (gradient[6] + H[6, 6] * step)
            for j in range(6):
                hessian[i, j] = H[i, j] + H[i, 6] * gains[j] + gains[i] * (H[6, j] + H[6, 6] * gains[j])


@compiled
def improve(
    model: LiftedModel,
    objective: Objective,
    start: Array,
    errors: Array,
    references: Array,
    plan: Rollout,
    elapsed: int,
) -> float:
    """Move `plan` on by `elapsed` ticks, and improve it once from `start`. Returns its cost."""
    horizon = len(plan.u)
    if elapsed:
        for k in range(horizon):
            source = min(k + elapsed, horizon - 1)
            plan.u[k] = plan.u[source]
            for i in range(6):
                plan.s[k, i], plan.gains[k, i] = plan.s[source, i], plan.gains[source, i]
    steps, slopes = np.zeros(horizon), np.empty((horizon, 2, 7 + MISMATCHES))
    base = Rollout(np.empty_like(plan.s), np.empty(horizon), plan.gains)
    cost = _forward_pass(model, objective, start, errors, references, plan, steps, 0.0, base, slopes)
    _backward_pass(objective, references, model.period, base, slopes, steps)
    for size in LINE_SEARCH:
        tried = _forward_pass(
            model, objective, start, errors, references, base, steps, size, plan, slopes[:0]
        )
        if tried <= cost:
            return tried
    assign(plan.s.ravel(), base.s.ravel())
    assign(plan.u, base.u)
    return cost


@compiled
def keep_clear(
    model: LiftedModel, objective: Objective, start: Array, errors: Array, u: float, travel: float, ticks: int
) -> float:
    """`u`, or a braking input if the arm could not be halted within `travel` after it.

    A plan may use up the arm's travel on a catch that will fail. Braking in time allows another try.
    """
    s, no_slopes = start.copy(), np.empty((0, 0))
    gain = BRAKING_GAIN * min(model.period / 0.01, 1.0) / model.top_gain
    braking = BRAKING_SHARE * objective.voltage
    for tick in range(ticks):
        advance(model, s, min(braking, max(-braking, -gain * s[2])) if tick else u, errors, s, no_slopes)
        if abs(s[0]) > travel:
            return float(min(objective.voltage, max(-objective.voltage, -gain * start[2])))
    return u
