"""The model and its Jacobian (`slopes`), compiled for the observer and the planner.

The state s is [angles, rates, last input, the input before]. The model gives the change in the rates.
`errors` are what the observer estimates online: a constant disturbance on each joint's rate, and then the three
MISMATCHES, in motor gain, arm inertia and input delay. Those three act like an extra input.
"""

from typing import NamedTuple

import numpy as np

from qube_rt.models.compiled import inlined, vectorised
from qube_rt.models.koopman.estimator import Koopman
from qube_rt.models.koopman.lifting import Indices, fill_harmonics, fill_monomials
from qube_rt.rt_core.plant import Array

MISMATCHES = 3


class LiftedModel(NamedTuple):
    """`weights[joint, shape, monomial]`, and `gains[joint, shape]` for a steady input. The last four are scratch.

    The `shapes` are the harmonics of the last angle: 1, sin, cos, sin 2x and so on.
    """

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


def dynamics_of(koopman: Koopman, period: float) -> LiftedModel:
    basis, joints = koopman.basis, koopman.layout.states // 2
    change = (koopman.weights - np.eye(*koopman.weights.shape))[joints : 2 * joints]
    weights = np.zeros((joints, 1 + 2 * basis.harmonics, len(basis.parent)))
    weights[:, basis.shape, basis.monomial] = change
    scratch = (np.zeros(size) for size in (2 * joints + 3, *weights.shape[:0:-1], weights.shape[2]))
    gains = weights[..., (basis.parent == 0) & (basis.factor >= 2 * joints)].sum(axis=-1)
    return LiftedModel(
        weights, gains, float(np.abs(gains[0]).sum()), basis.parent, basis.factor, period, *scratch
    )


@inlined
def _correct(model: LiftedModel, errors: Array, out: Array, slopes: Array) -> None:
    """Turn the model's changes in `out`, and their slopes, into the rig's next angles and rates."""
    v, joints, size = model.v, len(model.gains), len(out)
    arm_gain = last_gain = 0.0
    for shape in range(len(model.shapes)):
        arm_gain += model.gains[0, shape] * model.shapes[shape]
        last_gain += model.gains[-1, shape] * model.shapes[shape]
    strength, lightness, delay = errors[joints], errors[joints + 1] / model.top_gain, errors[joints + 2]
    acting, older = (v[size] + v[size - 2]) / 2, (v[size - 1] - v[size]) / 2
    # A lighter arm accelerates more, which in turn counts as more input.
    boost = 1 / (1 - lightness * arm_gain)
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
def advance(model: LiftedModel, s: Array, u: float, errors: Array, out: Array, slopes: Array) -> None:
    """Write the next state to `out`. Unless empty, `slopes[joint]` gets its rate's gradient by s, u and mismatches."""
    weights, v, monomials = model.weights, model.v, model.monomials
    shapes, gathered = model.shapes, model.gathered
    joints, size = len(weights), len(s)
    for i in range(size):
        v[i] = s[i]
    v[size] = u
    fill_monomials(model.parent, model.factor, v, monomials)
    shapes[0] = 1.0
    fill_harmonics(s[joints - 1], len(shapes) // 2, shapes, 1)
    for joint in range(joints):
        change = by_angle = 0.0
        for shape in range(len(shapes)):
            total = 0.0
            for m in range(len(monomials)):
                total += weights[joint, shape, m] * monomials[m]
            change += total * shapes[shape]
            if shape:  # the slope of sin kx is k cos kx, and that of cos kx is −k sin kx
                by_angle += (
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
            slopes[joint, joints - 1] = by_angle
            for m in range(len(monomials) - 1, 0, -1):
                slopes[joint, model.factor[m]] += gathered[m] * monomials[model.parent[m]]
                gathered[model.parent[m]] += gathered[m] * v[model.factor[m]]
    _correct(model, errors, out, slopes)
    out[size - 1], out[size - 2] = v[size - 2], u


@inlined
def fill_transition(model: LiftedModel, slopes: Array, out: Array) -> None:
    """Write the Jacobian of the whole next state, by s and u, to `out`."""
    joints, size = len(slopes), len(out)
    out[:] = 0.0
    for joint in range(joints):
        for i in range(size + 1):
            out[joints + joint, i], out[joint, i] = slopes[joint, i], model.period * slopes[joint, i]
        out[joint, joint] += 1.0
    out[size - 2, size] = out[size - 1, size - 2] = 1.0
