"""The integral Bellman equation, compiled, and with no BLAS.

Over an interval, whatever input u was applied, the value V = Wᵀψ of a policy μ = −hᵀk satisfies

    e^(−ρΔ) V(end) − V(start) − ∫ e^(−ρτ) ∇V G (u − μ) + ∫ e^(−ρτ) (zᵀQz + R μ²) = 0

A `row` is one interval's data: the discounted integrals of ψ' − h u, of ψ and of h hᵀ, stacked in a matrix. It depends
on no policy or cost, so it can be reused for any. Least squares uses each interval's ∫ψ as an instrumental variable,
since encoder noise would bias the squared residual. `sums[a]` is the sum of the rows, each weighted by its ∫ψ[a].
"""

import math

import numpy as np

from qube_rt.controllers.et_irl.critic import features_at
from qube_rt.models.compiled import compiled
from qube_rt.rt_core.plant import Array

DRIFT, FEATURES, PRODUCTS = 0, 1, 2  # where ψ' − h u, ψ and h hᵀ begin along a row's first axis
RIDGE = 1e-3  # 1/s, on the features that are not quadratic


@compiled
def extend(
    row: Array, shape: Array, powers: Array, start: Array, end: Array, u: float, dt: float, discount: float
) -> None:
    """Integrate one tick into `row`, by the midpoint rule. The samples `start` and `end` begin with the state and g."""
    n, size = shape.shape[1], len(powers)
    origin, z, psi, h = np.zeros(n), np.empty(n), np.empty(size), np.empty(size)
    for sample, sign in ((start, -1.0), (end, 1.0), ((start + end) / 2, 0.0)):
        features_at(shape, powers, sample[:n], origin, sample[n:], z, psi, h)
        for i in range(size):
            row[DRIFT, i] += discount * sign * psi[i]
    for i in range(size):
        row[DRIFT, i] -= discount * h[i] * u * dt
        row[FEATURES, i] += discount * psi[i] * dt
        for j in range(size):
            row[PRODUCTS + i, j] += discount * h[i] * h[j] * dt


@compiled
def remember(sums: Array, row: Array, forgetting: float, weight: float) -> None:
    for a in range(len(sums)):
        for line in range(len(row)):
            for i in range(len(sums)):
                sums[a, line, i] = forgetting * sums[a, line, i] + weight * row[FEATURES, a] * row[line, i]


@compiled
def replay(row: Array, k: Array, q: Array, effort: float, rho: float, slope: Array) -> float:
    """The equation's residual for the policy `k` is `slope`ᵀW plus the cost that is returned."""
    cost = 0.0
    for i in range(len(k)):
        policy_term = 0.0
        for j in range(len(k)):
            policy_term += row[PRODUCTS + i, j] * k[j]
        slope[i] = row[DRIFT, i] - rho * row[FEATURES, i] - policy_term
        cost += q[i] * row[FEATURES, i] + effort * k[i] * policy_term
    return cost


@compiled
def solve(system: Array) -> Array:
    """Solve a linear system, given as an augmented matrix. `system` is overwritten."""
    size = len(system)
    for a in range(size):  # Gauss-Jordan, with partial pivoting
        pivot = a
        for b in range(a, size):
            if abs(system[b, a]) > abs(system[pivot, a]):
                pivot = b
        for i in range(size + 1):
            system[a, i], system[pivot, i] = system[pivot, i], system[a, i]
        for b in range(size):
            factor = 0.0 if b == a else system[b, a] / system[a, a]
            for i in range(a, size + 1):
                system[b, i] -= factor * system[a, i]
    solution = np.empty(size)
    for a in range(size):
        solution[a] = system[a, size] / system[a, a]
    return solution


@compiled
def evaluate(sums: Array, k: Array, q: Array, effort: float, rho: float, quadratic: int) -> Array:
    """Policy evaluation: the critic's weights W for the policy `k`. They are not finite if the data is too poor."""
    size = len(k)
    system, slope = np.empty((size, size + 1)), np.empty(size)
    for a in range(size):
        norm = sums[a, FEATURES, a]
        system[a, size] = -replay(sums[a], k, q, effort, rho, slope) / norm
        for i in range(size):
            system[a, i] = slope[i] / norm
        if a >= quadratic:
            system[a, a] -= RIDGE
    return solve(system)


@compiled
def is_positive(weights: Array, states: int) -> bool:
    """Whether the quadratic features' part of V is positive definite."""
    p, feature = np.empty((states, states)), 0
    for i in range(states):
        for j in range(i, states):
            p[i, j] = p[j, i] = weights[feature] if i == j else weights[feature] / 2
            feature += 1
    for a in range(states):
        if not 0 < p[a, a] < math.inf:
            return False
        for i in range(a + 1, states):
            for j in range(a + 1, states):
                p[i, j] -= p[i, a] * p[a, j] / p[a, a]
    return True


@compiled
def mean_square(sums: Array, k: Array, states: int, scales: Array) -> float:
    """The mean square of the input hᵀk over the data, up to a factor that does not depend on `k`."""
    total, square = 0.0, 0
    for state in range(states):
        for i in range(len(k)):
            for j in range(len(k)):
                total += k[i] * sums[square, PRODUCTS + i, j] * k[j] / scales[square]
        square += states - state
    return total
