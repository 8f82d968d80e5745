"""Standard errors of a least-squares fit to windows of data, by leaving out one part of it at a time.

The input is `products[window]`: the Gram matrix of that window's errors, in column 0, and their slopes.
"""

import numpy as np

from qube_rt.rt_core.plant import Array

BLOCKS = 8
FLOOR = 100


def standard_errors(products: Array) -> Array:
    """The windows are in order of time.

    Neighbours share whatever drifts, such as the cable's creep, so long blocks are left out as well as single windows.
    """
    total = products.sum(axis=0)
    ridge = (1e-9 * total[0, 0] + 1e-15) * np.eye(len(total) - 1)
    blocks = np.array([block.sum(axis=0) for block in np.array_split(products, min(BLOCKS, len(products)))])
    errors = [_left_out(parts, ridge) for parts in (products, blocks)] if len(products) > 1 else []
    # Where the data says nothing the gradients are zero too, so the plain estimate is a floor.
    plain = np.sqrt(np.diag(np.linalg.inv(total[1:, 1:] + ridge)) * total[0, 0] / (FLOOR * len(products)))
    return np.asarray(np.max([plain, *errors], axis=0))


def _left_out(parts: Array, ridge: Array) -> Array:
    """The spread of one Gauss-Newton step on the rest, widened for few parts as Student's t is."""
    from scipy.special import stdtrit

    rests, count = parts.sum(axis=0) - parts, len(parts)
    steps = np.linalg.solve(rests[:, 1:, 1:] + ridge, rests[:, 1:, :1])[..., 0]
    return np.asarray(steps.std(axis=0) * np.sqrt(count - 1) * stdtrit(count - 1, 0.975) / 2)
