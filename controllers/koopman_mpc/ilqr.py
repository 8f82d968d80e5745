"""One compiled pass of iterative LQR for the pendulum, with limits on the input."""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.controllers.koopman_mpc.model import MISMATCHES, Dynamics, advance, fill_transition
from qube_rt.models.compiled import assign, compiled, inlined, sandwich
from qube_rt.rt_core.plant import Array

RESERVE_TICKS = 5
BRAKING_GAIN, BRAKING_SHARE = 0.6, 0.62  # of the rate, each tick; of the voltage, which is counted on
LINE_SEARCH = (1.0, 0.5, 0.2, 0.05)


class Goal(NamedTuple):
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


class Plan(NamedTuple):
    """States `s[tick]`, inputs `u[tick]`, and the feedback about them."""

    s: Array
    u: Array
    gains: Array


@inlined
def _misses(goal: Goal, s: Array, reference: float) -> tuple[float, float, float]:
    """The arm's error, the pendulum's, and how far past its limit the arm is heading."""
    alpha = s[1] - math.tau * math.floor(s[1] / math.tau + 0.5)
    heading = s[0] + goal.lead * s[2]
    return s[0] - reference, alpha, heading - min(goal.arm_limit, max(-goal.arm_limit, heading))


@inlined
def allowance(voltage: float, voltage_step: float, reserve: float, tick: int) -> tuple[float, float]:
    """The largest input and change. Later ticks hold some back, or the least model error would be past saving."""
    share = 1 - reserve * min(tick / RESERVE_TICKS, 1.0)
    return share * voltage, share**2 * voltage_step


@inlined
def _bounds(goal: Goal, tick: int, last: float) -> tuple[float, float]:
    voltage, step = allowance(goal.voltage, goal.voltage_step, goal.reserve, tick)
    return min(voltage, max(-voltage, last - step)), max(-voltage, min(voltage, last + step))


@compiled
def _follow(
    model: Dynamics,
    goal: Goal,
    start: Array,
    errors: Array,
    references: Array,
    plan: Plan,
    steps: Array,
    share: float,
    out: Plan,
    slopes: Array,
) -> float:
    """Run from `start` under the plan's feedback, with `share` of the `steps` added. Returns the cost."""
    horizon, w, cost = len(plan.u), goal.weights, 0.0
    assign(out.s[0], start)
    fading, none = errors.copy(), np.empty((0, 0))
    for k in range(horizon):
        s, following = out.s[k], out.s[k + 1]
        u = plan.u[k] + share * steps[k]
        for i in range(6):
            u += plan.gains[k, i] * (s[i] - plan.s[k, i])
        low, high = _bounds(goal, 0, s[4])
        out.u[k] = u = min(high, max(low, u))
        advance(model, s, u, fading, following, slopes[k] if len(slopes) else none)
        fading[0], fading[1] = fading[0] * goal.fade, fading[1] * goal.fade
        arm, alpha, past = _misses(goal, following, references[k])
        miss = w[0] * arm**2 + w[1] * alpha**2 + w[2] * following[2] ** 2 + w[3] * following[3] ** 2
        cost += miss * (goal.terminal if k == horizon - 1 else 1.0) + goal.wall * past**2
        cost += goal.effort * u**2 + goal.smoothness * (u - s[4]) ** 2
    return cost


@compiled
def _sweep_back(
    goal: Goal, references: Array, period: float, plan: Plan, slopes: Array, steps: Array
) -> None:
    """The Riccati recursion along the plan: new gains, and the `steps` that would improve its inputs."""
    horizon, w = len(plan.u), goal.weights
    value, gains, curvature = np.zeros(6), np.empty(6), np.zeros((6, 6))
    transition, half, both, pull = np.empty((6, 7)), np.empty((6, 7)), np.empty((7, 7)), np.empty(7)
    for k in range(horizon - 1, -1, -1):
        following, u, last = plan.s[k + 1], plan.u[k], plan.s[k, 4]
        arm, alpha, past = _misses(goal, following, references[k])
        scale = goal.terminal if k == horizon - 1 else 1.0
        for i, error in enumerate((arm, alpha, following[2], following[3])):
            value[i] += scale * w[i] * error
            curvature[i, i] += scale * w[i]
        if past:
            for i, slope in ((0, 1.0), (2, goal.lead)):
                value[i] += goal.wall * past * slope
                curvature[i, 0] += goal.wall * slope
                curvature[i, 2] += goal.wall * slope * goal.lead
        fill_transition(slopes[k], period, transition)
        sandwich(transition, curvature, half, both)
        pull[:] = 0.0
        for i in range(6):
            for j in range(7):
                pull[j] += transition[i, j] * value[i]
        pull[6] += goal.effort * u + goal.smoothness * (u - last)
        pull[4] -= goal.smoothness * (u - last)
        both[6, 6] += goal.effort + goal.smoothness
        both[4, 4] += goal.smoothness
        both[4, 6] -= goal.smoothness
        both[6, 4] -= goal.smoothness
        low, high = _bounds(goal, k, last)
        wanted = -pull[6] / both[6, 6]
        steps[k] = step = min(high - u, max(low - u, wanted))
        for i in range(6):
            # The plan keeps its feedback even at a limit: the pendulum is unstable, and the reserve is for this.
            plan.gains[k, i] = -both[6, i] / both[6, 6]
            gains[i] = plan.gains[k, i] if step == wanted else 0.0
        if step != wanted and abs(u + step) < allowance(goal.voltage, 0.0, goal.reserve, k)[0] - 1e-9:
            gains[4] = 1.0  # held by the limit on its change, it moves with the last input
        for i in range(6):
            value[i] = pull[i] + both[i, 6] * step + gains[i] * (pull[6] + both[6, 6] * step)
            for j in range(6):
                curvature[i, j] = (
                    both[i, j] + both[i, 6] * gains[j] + gains[i] * (both[6, j] + both[6, 6] * gains[j])
                )


@compiled
def improve(
    model: Dynamics, goal: Goal, start: Array, errors: Array, references: Array, plan: Plan, elapsed: int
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
    base = Plan(np.empty_like(plan.s), np.empty(horizon), plan.gains)
    cost = _follow(model, goal, start, errors, references, plan, steps, 0.0, base, slopes)
    _sweep_back(goal, references, model.period, base, slopes, steps)
    for share in LINE_SEARCH:
        tried = _follow(model, goal, start, errors, references, base, steps, share, plan, slopes[:0])
        if tried <= cost:
            return tried
    assign(plan.s.ravel(), base.s.ravel())
    assign(plan.u, base.u)
    return cost


@compiled
def keep_clear(
    model: Dynamics, goal: Goal, start: Array, errors: Array, u: float, travel: float, ticks: int
) -> float:
    """`u`, or a braking input if the arm could not be halted within `travel` after it.

    A plan will dash for a catch that is nearly lost. Turning back in time leaves another try.
    """
    s, none, gain = (
        start.copy(),
        np.empty((0, 0)),
        BRAKING_GAIN * min(model.period / 0.01, 1.0) / model.top_gain,
    )
    weak = BRAKING_SHARE * goal.voltage
    for tick in range(ticks):
        advance(model, s, min(weak, max(-weak, -gain * s[2])) if tick else u, errors, s, none)
        if abs(s[0]) > travel:
            return float(min(goal.voltage, max(-goal.voltage, -gain * start[2])))
    return u
