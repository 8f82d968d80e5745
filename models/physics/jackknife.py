"""Standard errors of a least-squares fit to windows of data, by leaving out one part of it at a time.

`products[window]` is the Gram matrix of [errors, Jacobian] for that window, so index 0 is the errors.
The windows are in order of time. Errors within one are correlated, so rows are not treated as independent samples.
"""

import numpy as np

from qube_rt.rt_core.plant import Array

BLOCKS = 8
WINDOW_ROWS = 100


def standard_errors(products: Array, free: list[int]) -> Array:
    """The standard errors of the parameters with the indices `free`.

    Neighbouring windows share slow drifts, such as the cable's creep, so long blocks are left out as well as windows.
    """
    columns = [0, *(1 + index for index in free)]
    products, count = products[:, columns][:, :, columns], len(products)
    total, squares = products.sum(axis=0), products[:, 0, 0]
    ridge = _ridge(total, len(free))
    inverse = np.linalg.inv(total[1:, 1:] + ridge)
    # An upper bound, which needs nothing left out: at worst, each window's whole error mimics a parameter's effect.
    worst = np.tensordot(np.maximum(squares, squares.mean()), products[:, 1:, 1:] + ridge / count, 1)
    ceiling = np.sqrt(np.abs(np.diag(inverse @ worst @ inverse)))
    if count == 1:
        return np.asarray(ceiling)
    blocks = np.array([block.sum(axis=0) for block in np.array_split(products, min(BLOCKS, count))])
    errors = [_left_out(parts, ridge, squares.mean() / WINDOW_ROWS) for parts in (products, blocks)]
    return np.asarray(np.minimum(np.maximum(*errors), ceiling))


def dependence(products: Array, free: list[int], held: list[int]) -> Array:
    """[free, held]: how far each free parameter would move if a held one were 1 less."""
    total = products.sum(axis=0)
    slopes = total[1:, 1:][free]
    return np.asarray(np.linalg.solve(slopes[:, free] + _ridge(total, len(free)), slopes[:, held]))


def _ridge(total: Array, size: int) -> Array:
    return np.asarray((1e-9 * total[0, 0] + 1e-15) * np.eye(size))


def _left_out(parts: Array, ridge: Array, row_variance: float) -> Array:
    """The jackknife error, from one Gauss-Newton step without each part. Student's t widens it for few parts."""
    from scipy.special import stdtrit

    total, count = parts.sum(axis=0), len(parts)
    rests = total - parts
    inverses = np.linalg.inv(rests[:, 1:, 1:] + ridge)
    spread = (inverses @ rests[:, 1:, :1])[..., 0].std(axis=0) * np.sqrt(count - 1)
    # If the other parts hold no information their step is zero too, so the error for independent rows is a floor.
    floor = np.sqrt(np.diagonal(inverses, axis1=1, axis2=2).max(axis=0).clip(0) * row_variance)
    return np.asarray(np.maximum(spread * stdtrit(count - 1, 0.975) / 2, floor))
