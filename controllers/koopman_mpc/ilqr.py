"""One compiled pass of iterative LQR for the pendulum, with limits on the input."""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.controllers.koopman_mpc.model import MISMATCHES, LiftedModel, advance, fill_transition
from qube_rt.models.compiled import assign, compiled, inlined, sandwich
from qube_rt.rt_core.plant import Array

RESERVE_TICKS = 5
BRAKING_GAIN, BRAKING_SHARE = 0.6, 0.62  # of the rate, each tick; of the voltage, which is counted on
LINE_SEARCH = (1.0, 0.5, 0.2, 0.05)


class Objective(NamedTuple):
    """The pendulum's costs: `weights` of θ, α, θ' and α', then those of u, of its change and of passing the limit."""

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
    heading = s[0] + objective.lead * s[2]
    return s[0] - reference, alpha, heading - min(objective.arm_limit, max(-objective.arm_limit, heading))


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
    share: float,
    out: Rollout,
    slopes: Array,
) -> float:
    """Run from `start` under the plan's feedback, with `share` of the `steps` added. Returns the cost."""
    horizon, w, cost = len(plan.u), objective.weights, 0.0
    assign(out.s[0], start)
    fading, none = errors.copy(), np.empty((0, 0))
    for k in range(horizon):
        s, following = out.s[k], out.s[k + 1]
        u = plan.u[k] + share * steps[k]
        for i in range(6):
            u += plan.gains[k, i] * (s[i] - plan.s[k, i])
        low, high = _bounds(objective, 0, s[4])
        out.u[k] = u = min(high, max(low, u))
        advance(model, s, u, fading, following, slopes[k] if len(slopes) else none)
        fading[0], fading[1] = fading[0] * objective.fade, fading[1] * objective.fade
        arm, alpha, past = _errors(objective, following, references[k])
        state_cost = w[0] * arm**2 + w[1] * alpha**2 + w[2] * following[2] ** 2 + w[3] * following[3] ** 2
        cost += state_cost * (objective.terminal if k == horizon - 1 else 1.0) + objective.wall * past**2
        cost += objective.effort * u**2 + objective.smoothness * (u - s[4]) ** 2
    return cost


@compiled
def _backward_pass(
    objective: Objective, references: Array, period: float, plan: Rollout, slopes: Array, steps: Array
) -> None:
    """The Riccati recursion along the plan: new gains, and the `steps` that would improve its inputs."""
    horizon, w = len(plan.u), objective.weights
    value, gains, hessian = np.zeros(6), np.empty(6), np.zeros((6, 6))
    transition, half, both, gradient = np.empty((6, 7)), np.empty((6, 7)), np.empty((7, 7)), np.empty(7)
    for k in range(horizon - 1, -1, -1):
        following, u, last = plan.s[k + 1], plan.u[k], plan.s[k, 4]
        arm, alpha, past = _errors(objective, following, references[k])
        scale = objective.terminal if k == horizon - 1 else 1.0
        for i, error in enumerate((arm, alpha, following[2], following[3])):
            value[i] += scale * w[i] * error
            hessian[i, i] += scale * w[i]
        if past:
            for i, slope in ((0, 1.0), (2, objective.lead)):
                value[i] += objective.wall * past * slope
                hessian[i, 0] += objective.wall * slope
                hessian[i, 2] += objective.wall * slope * objective.lead
        fill_transition(slopes[k], period, transition)
        sandwich(transition, hessian, half, both)
        gradient[:] = 0.0
        for i in range(6):
            for j in range(7):
                gradient[j] += transition[i, j] * value[i]
        gradient[6] += objective.effort * u + objective.smoothness * (u - last)
        gradient[4] -= objective.smoothness * (u - last)
        both[6, 6] += objective.effort + objective.smoothness
        both[4, 4] += objective.smoothness
        both[4, 6] -= objective.smoothness
        both[6, 4] -= objective.smoothness
        low, high = _bounds(objective, k, last)
        wanted = -gradient[6] / both[6, 6]
        steps[k] = step = min(high - u, max(low - u, wanted))
        for i in range(6):
            # The plan keeps its feedback even at a limit: the pendulum is unstable, and the reserve is for this.
            plan.gains[k, i] = -both[6, i] / both[6, 6]
            gains[i] = plan.gains[k, i] if step == wanted else 0.0
        if (
            step != wanted
            and abs(u + step) < input_limits(objective.voltage, 0.0, objective.reserve, k)[0] - 1e-9
        ):
            gains[4] = 1.0  # held by the limit on its change, it moves with the last input
        for i in range(6):
            value[i] = gradient[i] + both[i, 6] * step + gains[i] * (gradient[6] + both[6, 6] * step)
            for j in range(6):
                hessian[i, j] = (
                    both[i, j] + both[i, 6] * gains[j] + gains[i] * (both[6, j] + both[6, 6] * gains[j])
                )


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
    for share in LINE_SEARCH:
        tried = _forward_pass(
            model, objective, start, errors, references, base, steps, share, plan, slopes[:0]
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
    s, none = start.copy(), np.empty((0, 0))
    gain = BRAKING_GAIN * min(model.period / 0.01, 1.0) / model.top_gain
    weak = BRAKING_SHARE * objective.voltage
    for tick in range(ticks):
        advance(model, s, min(weak, max(-weak, -gain * s[2])) if tick else u, errors, s, none)
        if abs(s[0]) > travel:
            return float(min(objective.voltage, max(-objective.voltage, -gain * start[2])))
    return u
