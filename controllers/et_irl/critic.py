"""The barrier transform, and the critic's features of the transformed state.

The features take y = z / z'(0), which has the state's own units near zero. So the weights of the quadratic
ones, which come first, give the same gain there whatever the bounds are.
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from qube_rt.controllers.et_irl.settings import Problem, Tuning
from qube_rt.models.compiled import compiled
from qube_rt.rt_core.plant import Array, Plant

TARGET_SHARE = 0.9  # of a bound: references are clipped to this


@compiled
def barrier(x: float, lower: float, upper: float, edge: float) -> tuple[float, float]:
    """z = ln((1 − x/lower) / (1 − x/upper)) and its slope. Past the edge it goes on as a straight line."""
    if lower == -math.inf and upper == math.inf:
        return x, 1.0
    inside = min(max(x, edge * lower), edge * upper)
    slope = 1 / (inside - lower) + 1 / (upper - inside)
    return math.log1p(-inside / lower) - math.log1p(-inside / upper) + slope * (x - inside), slope


@compiled
def features_at(
    shape: Array, powers: Array, x: Array, target: Array, g: Array, z: Array, psi: Array, h: Array
) -> float:
    """Fill in z, ψ and h = ∇ψ G. The rows of `shape` are the barrier's lower and upper bounds, edges and z'(0)."""
    n = len(x)
    value, along_g = np.empty(2 * n), np.zeros(2 * n)
    steepest = 1.0
    for i in range(n):
        lower, upper, edge, at_zero = shape[0, i], shape[1, i], shape[2, i], shape[3, i]
        z_state, slope = barrier(x[i], lower, upper, edge)
        z_target, target_slope = barrier(target[i], lower, upper, edge)
        value[i] = (z_state - z_target) / target_slope
        z[i] = value[i] * at_zero
        value[n + i] = min(1.0, max(-1.0, (x[i] - target[i]) / max(upper, -lower)))
        if i >= n // 2:
            along_g[i] = g[i - n // 2] * slope / target_slope
            along_g[n + i] = g[i - n // 2] / max(upper, -lower)
            steepest = max(steepest, slope / target_slope)
    for feature in range(len(psi)):
        product, derivative = 1.0, 0.0
        for i in range(2 * n):
            for _ in range(int(powers[feature, i])):
                product, derivative = product * value[i], derivative * value[i] + product * along_g[i]
        psi[feature], h[feature] = product, derivative
    return steepest


@compiled
def dot(a: Array, b: Array) -> float:
    """A dot product that calls no BLAS, whose threads could stall a tick."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


class Features:
    """V = Wᵀψ. With h = ∇ψ G, a policy is u = −hᵀk, and the critic's own has k = W / 2R."""

    def __init__(self, plant: Plant, problem: Problem) -> None:
        self.states = n = len(problem.bounds)
        tuning = Tuning.of(plant)
        edges = tuning.edges
        self.slopes = [
            barrier(0.0, *each)[1] for each in zip(problem.lower, problem.bounds, edges, strict=True)
        ]
        self.shape = np.array([problem.lower, problem.bounds, edges, self.slopes])
        self._targets = (TARGET_SHARE * self.shape[:2].T).tolist()
        self.pairs = np.array(list(combinations_with_replacement(range(n), 2)))
        powers = [np.bincount(pair, minlength=2 * n).tolist() for pair in self.pairs]
        if np.isfinite(self.shape).all() and not self.shape[:2].sum(axis=0).any():
            powers += map(list, tuning.shaping)
        self.powers, self.size = np.array(powers, dtype=np.float64), len(powers)
        self.scales = np.prod(np.array([*tuning.scales, *[1.0] * n]) ** self.powers, axis=1)
        self.squares = np.flatnonzero(self.pairs[:, 0] == self.pairs[:, 1])
        self.z, self.psi, self.h = np.zeros(n), np.zeros(self.size), np.zeros(self.size)

    def at(self, x: Array, target: Array, g: Array) -> float:
        """Fills in `z`, `psi` and `h`, about `target`. Returns by how much the barrier steepens a rate."""
        return features_at(self.shape, self.powers, x, target, g, self.z, self.psi, self.h)

    def allowed(self, state: int, target: float) -> float:
        low, high = self._targets[state]
        return float(max(low, min(high, target)))

    def cost(self, weights: list[float]) -> Array:
        """q in zᵀQz = qᵀψ."""
        q = np.zeros(self.size)
        q[self.squares] = [max(0.0, w) * slope**2 for w, slope in zip(weights, self.slopes, strict=True)]
        return q

    def gain_map(self, g: Array) -> Array:
        """The matrix that maps a policy k to its linear gain near zero: the K in u = −K x."""
        along, matrix = np.concatenate([0 * g, g]), np.zeros((self.states, self.size))
        for feature, (i, j) in enumerate(self.pairs):
            matrix[i, feature] += along[j]
            matrix[j, feature] += along[i]
        return matrix

    def with_gain(self, k: Array, gain: Array, g: Array) -> Array:
        """The policy nearest to `k` that has this gain."""
        matrix = self.gain_map(g)
        return np.asarray(k + np.linalg.pinv(matrix) @ (gain - matrix @ k))
