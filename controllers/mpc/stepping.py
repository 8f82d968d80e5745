"""A model's step with the errors that the observer has estimated, its slopes, and its steady state."""

from typing import Any

from qube_rt.controllers.mpc.model import DELAY, LIGHTNESS, STRENGTH, Model
from qube_rt.rt_core.plant import Array

STEADY_ITERATIONS = 3

# What solver.py fills in.
JOINTS = LAST = SIZE = 0
change: Any = None


def advance(model: Model, s: Array, u: float, errors: Array, out: Array, slopes: Array) -> None:
    """Write the next state to `out`, which may be `s`.

    Unless empty, `slopes[joint]` gets the gradient of its next rate by s, u and the errors that are not steady ones.
    """
    x, changes, period, last = model.x, model.changes, model.period, s[LAST]
    share, per_change = model.tick / period, 1 / (model.gain * period)
    strength, delay = errors[JOINTS + STRENGTH], errors[JOINTS + DELAY] * share
    lightness = errors[JOINTS + LIGHTNESS] * per_change
    for i in range(len(s)):
        x[i + (i >= SIZE)] = s[i]
    x[SIZE] = u
    for i in range(LAST, SIZE + 1):
        x[i] += strength * u + delay * (last - u)
    change(model, x, changes[0])
    first_change = changes[0, 0]
    if lightness:  # a lighter joint accelerates more, as if it had more input
        for i in range(LAST, SIZE + 1):
            x[i] += lightness * first_change
        change(model, x, changes[0])
    if len(slopes):
        for i in range(SIZE + 1):
            kept = x[i]
            x[i] += model.differences[i]
            change(model, x, changes[1])
            x[i], per_difference = kept, 1 / model.differences[i]
            for joint in range(JOINTS):
                slopes[joint, i] = (changes[1, joint] - changes[0, joint]) * per_difference
    for joint in range(JOINTS - 1, -1, -1):  # the first joint last, as all need its slopes as they were
        factor = 1 + errors[JOINTS + DELAY + joint] if joint else 1.0
        if len(slopes):
            gain = 0.0
            for i in range(LAST, SIZE + 1):
                gain += factor * slopes[joint, i]
            for i in range(SIZE + 1):
                slopes[joint, i] = factor * slopes[joint, i] + gain * lightness * slopes[0, i]
            slopes[joint, JOINTS + joint] += 1.0
            boosted = gain * (1 + errors[JOINTS + LIGHTNESS])
            slopes[joint, LAST] += boosted * delay
            slopes[joint, SIZE] += boosted * (strength - delay)
            slopes[joint, SIZE + 1 + STRENGTH] = boosted * u
            slopes[joint, SIZE + 1 + LIGHTNESS] = gain * first_change * per_change
            slopes[joint, SIZE + 1 + DELAY] = boosted * share * (last - u)
            for other in range(1, JOINTS):
                slopes[joint, SIZE + 1 + DELAY + other] = changes[0, joint] if other == joint else 0.0
        rate, rise = x[JOINTS + joint], factor * changes[0, joint] + period * errors[joint]
        out[joint], out[JOINTS + joint] = x[joint] + period * (rate + model.blend * rise), rate + rise
    for i in range(SIZE - 1, LAST, -1):
        out[i] = s[i - 1]
    out[LAST] = u
    for i in range(SIZE, len(s)):
        out[i] = (s[i] + out[0] - x[0]) * model.decay[i - SIZE]


def fill_transition(model: Model, slopes: Array, out: Array) -> None:
    """Write the Jacobian of the whole next state, by s and u, to `out`."""
    reach = model.period * model.blend
    for joint in range(JOINTS):
        for i in range(SIZE + 1):
            out[joint, i], out[JOINTS + joint, i] = reach * slopes[joint, i], slopes[joint, i]
        out[joint, joint] += 1.0
        out[joint, JOINTS + joint] += model.period - reach
    for row in range(LAST, SIZE):
        for i in range(SIZE + 1):
            out[row, i] = i == (row - 1 if row > LAST else SIZE)


def settle(
    model: Model,
    errors: Array,
    inverse: Array,
    reach: Array,
    target: Array,
    reference: float,
    goal: Array,
    slope: Array,
    s: Array,
    out: Array,
) -> None:
    """Find the state `s` in which the model rests at `reference`, and make the `goal` agree with it.

    The unknowns are the other positions and then the input. `inverse` gives their change from that of the rates.
    They stay within `reach` of the first guess, which is from the `target` and the `slope`. `out` is scratch.
    """
    for i in range(len(s)):
        s[i] = target[i] + (slope[i] * (reference - target[0]) if i < JOINTS else 0.0)
    for _ in range(STEADY_ITERATIONS):
        advance(model, s, s[LAST], errors, out, model.changes[:0])
        for unknown in range(JOINTS):
            i = unknown + 1 if unknown < JOINTS - 1 else LAST
            for joint in range(JOINTS):
                s[i] -= inverse[unknown, joint] * out[JOINTS + joint]
            guess = target[i] + slope[i] * (reference - target[0])
            s[i] = min(guess + reach[unknown], max(guess - reach[unknown], s[i]))
            goal[i] = s[i] - slope[i] * reference
        for i in range(LAST + 1, SIZE):
            s[i] = s[LAST]
