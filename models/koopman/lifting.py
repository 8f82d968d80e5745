"""The compiled kernels of a Koopman model: lifting and predicting.

Every function of a dictionary is a "shape" (1, a sine, a cosine or a radial basis function) times a monomial.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qube_rt.models.compiled import assign, compiled, inlined, vectorised
from qube_rt.rt_core.plant import Array

Indices = NDArray[np.int64]


class Basis(NamedTuple):
    """Monomial i is monomial `parent[i]` times variable `factor[i]`; monomial 0 is 1.

    Function j is shape `shape[j]` times monomial `monomial[j]`.
    """

    parent: Indices
    factor: Indices
    angles: Indices
    harmonics: int
    centres: Array
    widths: Array
    shape: Indices
    monomial: Indices


@inlined
def fill_monomials(parent: Indices, factor: Indices, v: Array, out: Array) -> None:
    out[0] = 1.0
    for i in range(1, len(parent)):
        out[i] = out[parent[i]] * v[factor[i]]


@inlined
def fill_harmonics(angle: float, harmonics: int, out: Array, first: int) -> None:
    """sin, cos, sin 2x, cos 2x and so on."""
    sine, cosine = math.sin(angle), math.cos(angle)
    s, c = 0.0, 1.0
    for k in range(harmonics):
        s, c = s * cosine + c * sine, c * cosine - s * sine
        out[first + 2 * k], out[first + 2 * k + 1] = s, c


@inlined
def _shape_count(basis: Basis) -> int:
    return 1 + 2 * basis.harmonics * len(basis.angles) + len(basis.centres)


@inlined
def lift_one(basis: Basis, v: Array, monomials: Array, shapes: Array, out: Array) -> None:
    fill_monomials(basis.parent, basis.factor, v, monomials)
    shapes[0] = 1.0
    for i in range(len(basis.angles)):
        fill_harmonics(v[basis.angles[i]], basis.harmonics, shapes, 1 + 2 * basis.harmonics * i)
    for i in range(len(basis.centres)):
        distance = 0.0
        for j in range(len(basis.widths)):
            distance += ((v[j] - basis.centres[i, j]) / basis.widths[j]) ** 2
        shapes[len(shapes) - len(basis.centres) + i] = math.exp(-distance / 2)
    for j in range(len(out)):
        out[j] = shapes[basis.shape[j]] * monomials[basis.monomial[j]]


@compiled
def lift(basis: Basis, variables: Array) -> Array:
    """All the functions, for each row of `variables`."""
    monomials, shapes = np.empty(len(basis.parent)), np.empty(_shape_count(basis))
    lifted = np.empty((len(variables), len(basis.shape)))
    for row in range(len(variables)):
        lift_one(basis, variables[row], monomials, shapes, lifted[row])
    return lifted


@vectorised
def predict_lifting_afresh(
    basis: Basis, changes: Array, caps: Array, starts: Array, u: Array, state_span: int
) -> Array:
    """States after each of `u[window, tick]`. `starts` hold `state_span` states, then inputs, newest first.

    A state changes by `changes` times the functions, each of which is first clipped to ±`caps`.
    """
    n, span, m = len(changes), starts.shape[1], u.shape[2]
    monomials, shapes = np.empty(len(basis.parent)), np.empty(_shape_count(basis))
    v, lifted = np.empty(span + m), np.empty(len(basis.shape))
    states = np.empty((u.shape[0], u.shape[1], n))
    for window in range(len(u)):
        assign(v[:span], starts[window])
        for tick in range(u.shape[1]):
            for i in range(m):
                v[span + i] = u[window, tick, i]
            lift_one(basis, v, monomials, shapes, lifted)
            for j in range(len(lifted)):
                lifted[j] = min(caps[j], max(-caps[j], lifted[j]))
            for i in range(n):
                total = v[i]
                for j in range(len(lifted)):
                    total += changes[i, j] * lifted[j]
                states[window, tick, i] = total
            for i in range(span - 1, state_span - 1, -1):
                v[i] = v[i - m] if i >= state_span + m else v[span + i - state_span]
            for i in range(state_span - 1, -1, -1):
                v[i] = v[i - n] if i >= n else states[window, tick, i]
    return states


@compiled
def predict_staying_lifted(transposed: Array, starts: Array, u: Array, n: int) -> Array:
    """The first `n` entries of ψ⁺ = A ψ + B u, with `transposed` being [A B]ᵀ."""
    size = starts.shape[1]
    now, then = np.empty(len(transposed)), np.empty(size)
    states = np.empty((u.shape[0], u.shape[1], n))
    for window in range(len(u)):
        assign(now[:size], starts[window])
        for tick in range(u.shape[1]):
            for i in range(u.shape[2]):
                now[size + i] = u[window, tick, i]
            then[:] = 0.0
            for j in range(len(now)):
                weight = now[j]
                for i in range(size):
                    then[i] += transposed[j, i] * weight
            for i in range(size):
                now[i] = then[i]
            for i in range(n):
                states[window, tick, i] = then[i]
    return states
