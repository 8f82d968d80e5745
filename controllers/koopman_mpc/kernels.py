"""The compiled work of a tick: the model and its slopes, the observer, and one pass of iterative LQR.

The state s is [angles, rates, last input, the input before]. The model gives the change in the rates.
`errors` are the ways in which the rig differs from the model, which the observer learns as it goes: a steady push on
each joint's rate, and then a stronger motor, a lighter arm and a later input. Those three act like an extra input.
"""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.models.compiled import compiled, inlined, vectorised
from qube_rt.models.koopman.estimator import Koopman
from qube_rt.models.koopman.lifting import Indices, fill_harmonics, fill_monomials
from qube_rt.models.prediction import COUNT_NOISE
from qube_rt.rt_core.plant import Array

MISMATCHES = 3
MAX_MISMATCH = 0.6
DOUBTFUL_RATE, DOUBTFUL_INPUT = 6.0, 5.0  # rad/s and V, at which the model's variance has doubled
RESERVE_TICKS = 5
BRAKING_GAIN, BRAKING_SHARE = 0.6, 0.62  # of the rate, each tick; of the voltage, which is counted on
LINE_SEARCH = (1.0, 0.5, 0.2, 0.05)


class Dynamics(NamedTuple):
    """`weights[joint, shape, monomial]`, and `gains[joint, shape]` for a steady input. The last four are scratch."""

    weights: Array
    gains: Array
    top_gain: float
    parent: Indices
    factor: Indices
    period: float
    v: Array
    monomials: Array
    shapes: Array
    gathered: Array


def dynamics_of(koopman: Koopman, period: float) -> Dynamics:
    basis, joints = koopman.basis, koopman.layout.states // 2
    change = (koopman.weights - np.eye(*koopman.weights.shape))[joints : 2 * joints]
    weights = np.zeros((joints, 1 + 2 * basis.harmonics, len(basis.parent)))
    weights[:, basis.shape, basis.monomial] = change
    scratch = (np.zeros(size) for size in (2 * joints + 3, *weights.shape[:0:-1], weights.shape[2]))
    gains = weights[..., (basis.parent == 0) & (basis.factor >= 2 * joints)].sum(axis=-1)
    return Dynamics(
        weights, gains, float(np.abs(gains[0]).sum()), basis.parent, basis.factor, period, *scratch
    )


@inlined
def _correct(model: Dynamics, errors: Array, out: Array, slopes: Array) -> None:
    """Turn the model's changes in `out`, and their slopes, into the rig's next angles and rates."""
    v, joints, size = model.v, len(model.gains), len(out)
    arm_gain = last_gain = 0.0
    for shape in range(len(model.shapes)):
        arm_gain += model.gains[0, shape] * model.shapes[shape]
        last_gain += model.gains[-1, shape] * model.shapes[shape]
    strength, lightness, delay = errors[joints], errors[joints + 1] / model.top_gain, errors[joints + 2]
    acting, older = (v[size] + v[size - 2]) / 2, (v[size - 1] - v[size]) / 2
    boost = 1 / (
        1 - lightness * arm_gain
    )  # a lighter arm accelerates more, which in turn counts as more input
    extra = boost * (strength * acting + delay * older + lightness * out[joints])
    arm_change = out[joints] + arm_gain * extra
    for joint in range(joints - 1, -1, -1):  # the arm last, as both need its slopes as they were
        gain = last_gain if joint else arm_gain
        out[joints + joint] += v[joints + joint] + gain * extra + errors[joint]
        out[joint] = v[joint] + model.period * out[joints + joint]
        if len(slopes):
            gain *= boost
            for i in range(size + 1):
                slopes[joint, i] += gain * lightness * slopes[0, i]
            slopes[joint, joints + joint] += 1.0
            slopes[joint, size - 2] += gain * strength / 2
            slopes[joint, size - 1] += gain * delay / 2
            slopes[joint, size] += gain * (strength - delay) / 2
            slopes[joint, size + 1] = gain * acting
            slopes[joint, size + 2] = gain * arm_change / model.top_gain
            slopes[joint, size + 3] = gain * older


@vectorised
def advance(model: Dynamics, s: Array, u: float, errors: Array, out: Array, slopes: Array) -> None:
    """`out` is the next state. `slopes[joint]`, unless empty, are its rate's: by s, u and the mismatches."""
    weights, v, monomials, shapes, gathered = (
        model.weights,
        model.v,
        model.monomials,
        model.shapes,
        model.gathered,
    )
    joints, size = len(weights), len(s)
    for i in range(size):
        v[i] = s[i]
    v[size] = u
    fill_monomials(model.parent, model.factor, v, monomials)
    shapes[0] = 1.0
    fill_harmonics(s[joints - 1], len(shapes) // 2, shapes, 1)
    for joint in range(joints):
        change = turning = 0.0
        for shape in range(len(shapes)):
            total = 0.0
            for m in range(len(monomials)):
                total += weights[joint, shape, m] * monomials[m]
            change += total * shapes[shape]
            if shape:  # the slope of sin kx is k cos kx, and that of cos kx is −k sin kx
                turning += (
                    total * ((shape + 1) // 2) * (shapes[shape + 1] if shape % 2 else -shapes[shape - 1])
                )
        out[joints + joint] = change
        if len(slopes):
            gathered[:] = 0.0
            for shape in range(len(shapes)):
                weight = shapes[shape]
                for m in range(len(monomials)):
                    gathered[m] += weights[joint, shape, m] * weight
            slopes[joint] = 0.0
            slopes[joint, joints - 1] = turning
            for m in range(len(monomials) - 1, 0, -1):
                slopes[joint, model.factor[m]] += gathered[m] * monomials[model.parent[m]]
                gathered[model.parent[m]] += gathered[m] * v[model.factor[m]]
    _correct(model, errors, out, slopes)
    out[size - 1], out[size - 2] = v[size - 2], u


@inlined
def _transition(slopes: Array, period: float, out: Array) -> None:
    """The slopes of the whole next state, by s and u."""
    joints, size = len(slopes), len(out)
    out[:] = 0.0
    for joint in range(joints):
        for i in range(size + 1):
            out[joints + joint, i], out[joint, i] = slopes[joint, i], period * slopes[joint, i]
        out[joint, joint] += 1.0
    out[size - 2, size] = out[size - 1, size - 2] = 1.0


@inlined
def _sandwich(outer: Array, inner: Array, half: Array, out: Array) -> None:
    """out = outerᵀ inner outer"""
    half[:], out[:] = 0.0, 0.0
    for i in range(outer.shape[0]):
        for k in range(outer.shape[0]):
            for j in range(outer.shape[1]):
                half[i, j] += inner[i, k] * outer[k, j]
    for k in range(outer.shape[0]):
        for i in range(outer.shape[1]):
            for j in range(outer.shape[1]):
                out[i, j] += outer[k, i] * half[k, j]


@compiled
def observe(
    model: Dynamics, s: Array, errors: Array, spread: Array, noise: Array, u: float, angles: Array
) -> None:
    """One step of an extended Kalman filter for the angles, the rates and the `errors`.

    `noise` is the variance that each gains in a step. No `angles` means that this tick's reading was missed.
    """
    joints, size = len(model.gains), len(s)
    n = 2 * joints
    slopes, whole = np.empty((joints, size + 1 + MISMATCHES)), np.empty((size, size + 1))
    advance(model, s, u, errors, s, slopes)
    _transition(slopes, model.period, whole)
    transposed = np.eye(len(spread))
    transposed[:n, :n] = whole[:n, :n].T
    for joint in range(joints):
        transposed[n + joint, joints + joint] = 1.0
        transposed[n + joints :, joints + joint] = slopes[joint, size + 1 :]
        transposed[n:, joint] = model.period * transposed[n:, joints + joint]
    # Rounding makes `spread` lopsided, and an unstable plant would make that grow.
    _sandwich(transposed, (spread + spread.T) / 2, np.empty_like(spread), spread)
    for i in range(len(spread)):
        doubt = 1 + (s[i] / DOUBTFUL_RATE) ** 2 + (u / DOUBTFUL_INPUT) ** 2 if joints <= i < n else 1.0
        spread[i, i] += noise[i] * doubt
    for joint in range(len(angles)):
        seen, surprise = spread[joint].copy(), angles[joint] - s[joint]
        for i in range(len(seen)):
            gain = seen[i] / (seen[joint] + COUNT_NOISE)
            if i < n:
                s[i] += gain * surprise
            else:
                errors[i - n] += gain * surprise
            for j in range(len(seen)):
                spread[i, j] -= gain * seen[j]
    for i in range(joints, len(errors)):
        errors[i] = min(MAX_MISMATCH, max(-MAX_MISMATCH, errors[i]))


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
    out.s[0] = start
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
        _transition(slopes[k], period, transition)
        _sandwich(transition, curvature, half, both)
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
    plan.s[:], plan.u[:] = base.s, base.u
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
