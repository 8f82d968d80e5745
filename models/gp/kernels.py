"""The compiled side of the Gaussian process.

Points are the columns of `x`. `inverse_lengths` is 1 / length scale, and `power` the prior variance, for f and then g.
`matern` picks the Matérn 5/2 kernel over the squared-exponential.
`lower` is the Cholesky factor of K = Kf + U Kg U + noise² I, in a buffer with room to grow.
"""

import math

import numpy as np

from qube_rt.models.compiled import vectorised
from qube_rt.rt_core.plant import Array


@vectorised
def fill_row(x: Array, point: Array, inverse_lengths: Array, power: float, matern: bool, out: Array) -> None:
    """The kernel between `point` and the first len(out) points."""
    out[:] = 0.0
    if power:
        for axis in range(len(point)):
            values, centre, scale = x[axis], point[axis], inverse_lengths[axis]
            for i in range(len(out)):
                out[i] += ((values[i] - centre) * scale) ** 2
        if matern:
            for i in range(len(out)):
                r = math.sqrt(5 * out[i])
                out[i] = power * (1 + r + r * r / 3) * math.exp(-r)
        else:
            for i in range(len(out)):
                out[i] = power * math.exp(-0.5 * out[i])


@vectorised
def covariance(
    x: Array, count: int, points: Array, inverse_lengths: Array, power: float, matern: bool
) -> Array:
    """One row for each row of `points`."""
    out = np.empty((len(points), count))
    for row in range(len(points)):
        fill_row(x, points[row], inverse_lengths, power, matern, out[row])
    return out


@vectorised
def solve_lower(lower: Array, v: Array) -> float:
    """v ← L⁻¹ v, four rows at a time so that v is read less often. Returns its squared length."""
    size, last, total = len(v), len(v) - 1, 0.0
    for i in range(0, size, 4):
        a, b, c, d = lower[i], lower[min(i + 1, last)], lower[min(i + 2, last)], lower[min(i + 3, last)]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(i):
            sum_a += a[j] * v[j]
            sum_b += b[j] * v[j]
            sum_c += c[j] * v[j]
            sum_d += d[j] * v[j]
        sums = (sum_a, sum_b, sum_c, sum_d)
        for row in range(i, min(i + 4, size)):
            left = v[row] - sums[row - i]
            for j in range(i, row):
                left -= lower[row, j] * v[j]
            v[row] = left / lower[row, row]
            total += v[row] ** 2
    return total


@vectorised
def solve_both(lower: Array, v: Array) -> None:
    """v ← K⁻¹ v"""
    solve_lower(lower, v)
    for i in range(len(v) - 1, -1, -1):
        v[i] = value = v[i] / lower[i, i]
        row = lower[i]
        for j in range(i):
            v[j] -= row[j] * value


@vectorised
def means(
    x: Array,
    u: Array,
    weights: Array,
    inverse_lengths: Array,
    power: Array,
    matern: bool,
    point: Array,
    rows: Array,
) -> tuple[float, float]:
    """The posterior means f̂, and ĝ minus its prior mean. It leaves kf and U kg in `rows`, for `variance`."""
    for part in range(2):
        fill_row(x, point, inverse_lengths[part], power[part], matern, rows[part])
    f = g = 0.0
    for i in range(rows.shape[1]):
        rows[1, i] *= u[i]
        f += rows[0, i] * weights[i]
        g += rows[1, i] * weights[i]
    return f, g


@vectorised
def variance(lower: Array, power: Array, rows: Array, u: float) -> float:
    """The posterior variance of f + g u, at the point last given to `means`. It leaves L⁻¹ k in `rows[0]`."""
    k = rows[0]
    for i in range(len(k)):
        k[i] += u * rows[1, i]
    return max(power[0] + u * u * power[1] - solve_lower(lower, k), 0.0)


@vectorised
def drop_first(lower: Array, count: int) -> None:
    """Remove the first point from the Cholesky factor, by a rank-one update."""
    column = lower[1:count, 0].copy()
    for i in range(count - 1):
        for j in range(i + 1):
            lower[i, j] = lower[i + 1, j + 1]
    for k in range(count - 1):
        radius = math.hypot(lower[k, k], column[k])
        cosine, sine = lower[k, k] / radius, column[k] / radius
        for i in range(k, count - 1):
            old = lower[i, k]
            lower[i, k] = cosine * old + sine * column[i]
            column[i] = cosine * column[i] - sine * old


@vectorised
def slopes(
    x: Array, part: Array, inverse: Array, weights: Array, inverse_lengths: Array, matern: bool
) -> Array:
    """The log likelihood's gradient with respect to one kernel's log length scales, and then its log scale.

    `part` is that kernel's share of K, and only the lower triangle of `inverse` is read.
    """
    out, terms = np.zeros(len(x) + 1), np.empty(len(weights))
    for i in range(len(weights)):
        for j in range(i):
            terms[j] = (weights[i] * weights[j] - inverse[i, j]) * part[i, j]
        out[-1] += 2 * terms[:i].sum() + (weights[i] ** 2 - inverse[i, i]) * part[i, i]
        if matern:
            for j in range(i):
                squared = 0.0
                for axis in range(len(x)):
                    squared += ((x[axis, i] - x[axis, j]) * inverse_lengths[axis]) ** 2
                r = math.sqrt(5 * squared)
                terms[j] *= 5 * (1 + r) / (3 + 3 * r + r * r)
        for axis in range(len(x)):
            values, total = x[axis], 0.0
            for j in range(i):
                total += terms[j] * (values[i] - values[j]) ** 2
            out[axis] += total * inverse_lengths[axis] ** 2
    return out
