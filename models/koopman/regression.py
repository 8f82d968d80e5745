"""Penalised least squares from sums of products, so that memory does not grow with the data."""

import numpy as np

from qube_rt.models.compiled import compiled
from qube_rt.rt_core.plant import Array

SWEEPS, TOLERANCE = 2000, 1e-7
RANK_TOLERANCE = 1e-13


def solve(gram: Array, cross: Array, target_power: Array, ridge: float = 0.0, l1: float = 0.0) -> Array:
    """W, one row a target, for `gram` = mean XᵀX and `cross` = mean XᵀY.

    It minimises ½ mean |y − W x|² + ½ ridge |W|² + l1 |W|₁, with each regressor and target scaled to unit RMS.
    """
    scale, target_scale = (
        np.sqrt(np.where(power > 0, power, 1.0)) for power in (np.diag(gram), target_power)
    )
    gram = gram / np.outer(scale, scale) + ridge * np.eye(len(gram))
    cross = cross / np.outer(scale, target_scale)
    if l1:
        weights = _lasso(gram, np.ascontiguousarray(cross.T), l1)
    elif ridge > 1e-10:
        weights = np.linalg.solve(gram, cross).T
    else:
        values, vectors = np.linalg.eigh(gram)
        # A pseudo-inverse: collinear regressors share their weight.
        in_range = values > RANK_TOLERANCE * values[-1]
        weights = (cross.T @ vectors[:, in_range] / values[in_range]) @ vectors[:, in_range].T
    return np.asarray(weights * np.outer(target_scale, 1 / scale))


@compiled
def _lasso(gram: Array, cross: Array, l1: float) -> Array:
    """Coordinate descent."""
    weights = np.zeros_like(cross)
    for target in range(len(cross)):
        w, left = weights[target], cross[target].copy()
        for _ in range(SWEEPS):
            largest = 0.0
            for j in range(len(w)):
                correlation = left[j] + gram[j, j] * w[j]
                shrunk = np.sign(correlation) * max(abs(correlation) - l1, 0.0)
                change = shrunk / max(gram[j, j], 1e-300) - w[j]
                if change:
                    w[j] += change
                    largest = max(largest, abs(change))
                    for i in range(len(w)):
                        left[i] -= change * gram[j, i]
            if largest < TOLERANCE:
                break
    return weights
