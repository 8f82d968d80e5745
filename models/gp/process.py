"""Gaussian process regression of y = f(x) + g(x) u + noise, or without u of plain y = f(x) + noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qube_rt.models.gp import kernels
from qube_rt.rt_core.errors import InputError, whole_number
from qube_rt.rt_core.plant import Array

MAX_POINTS = 10_000
ITERATIONS = 100
BLOCK_POINTS = 1000
MAX_DEVIATIONS = 3.0  # standard deviations by which a log hyperparameter may move from its prior


@dataclass(frozen=True)
class Kernel:
    """A kernel's hyperparameters: `lengths`, one length scale for each input, and the prior standard deviation."""

    lengths: tuple[float, ...]
    scale: float


class Prediction(NamedTuple):
    f: Array
    f_variance: Array
    g: Array
    g_variance: Array


class GaussianProcess:
    """Gaussian process regression of y = f(x) + g(x) u + noise, or of y = f(x) + noise if no u is given.

    Hyperparameters that are left out are guessed from the data, as a start for `fit`.

    Args:
        f, g: The kernels of f and g.
        noise: The standard deviation of the noise in y.
        b: The prior mean of g. That of f is 0.
        known_g: g as a function of rows of x, if it is known. It replaces `g` and `b`.
        matern: Use Matérn 5/2 kernels, which allow for kinks, in place of squared-exponential ones.
        doubt: For few points: makes the given hyperparameters a log-normal prior, with these standard deviations
            for the logarithms of a length, a scale and the noise.
    """

    def __init__(
        self,
        f: Kernel | None = None,
        g: Kernel | None = None,
        noise: float | None = None,
        b: float = 0.0,
        known_g: Callable[[Array], Array] | None = None,
        *,
        matern: bool = False,
        doubt: tuple[float, float, float] | None = None,
    ) -> None:
        self.f, self.g, self.noise, self.b, self.known_g = f, g, noise, b, known_g
        self.matern, self.doubt, self.count = matern, doubt, 0

    def fit(
        self, x: ArrayLike, y: ArrayLike, u: ArrayLike | None = None, *, optimise: bool = True, room: int = 0
    ) -> Self:
        """Condition on the data, and return this object.

        Args:
            x, y, u: A row of `x`, and an entry of `y` and `u`, for each point.
            optimise: Whether to tune the hyperparameters first, by maximising the marginal likelihood.
            room: How many points `add` may keep in all. By default as many as are given here.

        Raises:
            InputError: The data is not finite or does not fit the kernels, or the kernel matrix is singular.
        """
        x, y, u = self._checked(x, y, u)
        size = whole_number("the number of points", max(len(x), room), 1, MAX_POINTS)
        self._x, self._u, self._y = np.zeros((x.shape[1], size)), np.zeros(size), np.zeros(size)
        self._lower, self._weights = np.zeros((size, size)), np.zeros(size)
        self.count = len(x)
        self._x[:, : len(x)], self._u[: len(x)], self._y[: len(x)] = x.T, u, y
        self._guess_hyperparameters(x, y, u)
        if optimise:
            self._optimise()
        self._factor()
        return self

    @property
    def points(self) -> tuple[Array, Array, Array]:
        """x, y and u. With a known g, its part has been taken out of y."""
        n = self.count
        return self._x[:, :n].T, self._y[:n] + self.b * self._u[:n], self._u[:n]

    @property
    def log_likelihood(self) -> float:
        """The log marginal likelihood of the points."""
        n = self.count
        fit = self._y[:n] @ self._weights[:n]
        return float(-(fit + n * math.log(math.tau)) / 2 - np.log(self._lower.diagonal()[:n]).sum())

    @property
    def information_gain(self) -> float:
        """½ log det(K / noise²), for the points' covariance K with its noise."""
        return float(np.log(self._lower.diagonal()[: self.count] / self._noise).sum())

    def predict(self, x: ArrayLike) -> Prediction:
        """The posterior means and variances of f and g, for each row of `x`."""
        from scipy.linalg import solve_triangular

        points = np.array(x, dtype=np.float64, order="C").reshape(-1, len(self._x))
        n, out = self.count, np.zeros((4, len(points)))
        lower = np.ascontiguousarray(self._lower[:n, :n])
        for first in range(0, len(points), BLOCK_POINTS):
            rows = slice(first, first + BLOCK_POINTS)
            for part in np.flatnonzero(self._prior_variance).tolist():
                k = self._covariance(points[rows], part)
                explained = solve_triangular(lower, k.T, lower=True, check_finite=False) if n else k.T
                out[2 * part, rows] = k @ self._weights[:n]
                out[2 * part + 1, rows] = (self._prior_variance[part] - np.sum(explained**2, axis=0)).clip(0)
        out[2] += self.known_g(points) if self.known_g else self.b
        return Prediction(*out)

    def mean(self, x: Array, u: Array) -> Array:
        """f̂ + ĝ u, for each row."""
        f, g = (self._covariance(x, part) @ self._weights[: self.count] for part in range(2))
        return np.asarray(f + (g + (self.known_g(x) if self.known_g else self.b)) * u)

    def expansion(self) -> tuple[Array, Array, Array]:
        """The posterior means as sums of kernels of unit variance, for compiled code.

        Returns the points as columns and, for f and then g, the inverse length scales and each point's weight.
        """
        n = self.count
        weights = np.outer(self._prior_variance, self._weights[:n])
        weights[1] *= self._u[:n]
        return self._x[:, :n].copy(), self._inverse_lengths, weights

    def at(self, point: Array) -> tuple[float, float]:
        """f̂ and ĝ at one point, quickly enough for a tick."""
        scales, power = self._inverse_lengths, self._prior_variance
        f, g = kernels.means(self._x, self._u, self._weights, scales, power, self.matern, point, self._rows)
        return f, g + (np.asarray(self.known_g(point[None])).item() if self.known_g else self.b)

    def variance(self, u: float = 0.0) -> float:
        """The posterior variance of f + g u at the point last given to `at`. Call it only once after each `at`."""
        return kernels.variance(self._lower, self._prior_variance, self._rows, u)

    def add(self, point: Array, y: float, u: float = 0.0) -> None:
        """Condition on one more point, in O(n²). When there is no more room, the oldest is dropped."""
        n = self.count
        if n == len(self._y):
            kernels.drop_first(self._lower, n)
            for kept in (self._x.T, self._u, self._y):
                kept[:-1] = kept[1:]
            self._resize(n := n - 1)
        g = self.at(point)[1]
        y, u = (y - g * u, 0.0) if self.known_g else (y - self.b * u, u)
        self._lower[n, n] = math.sqrt(self.variance(u) + self._noise**2)
        self._lower[n, :n], self._x[:, n], self._u[n], self._y[n] = self._rows[0], point, u, y
        self._resize(n + 1)
        self._solve()

    def clear(self) -> None:
        """Drop all points, and keep the hyperparameters."""
        self._resize(0)

    def most_informative(self, x: Array, u: Array, count: int) -> list[int]:
        """The indices of `count` rows, chosen greedily by the largest posterior variance."""
        columns, picked = np.array(x.T, order="C"), []
        scales, power = self._inverse_lengths, self._prior_variance
        left = power[0] + u**2 * power[1]
        factors, rows = np.zeros((min(count, len(x)), len(x))), np.zeros((2, len(x)))
        for step in range(len(factors)):
            picked.append(best := int(np.argmax(left)))
            kernels.means(columns, u, u, scales, power, self.matern, x[best].copy(), rows)
            fresh = rows[0] + u[best] * rows[1] - factors[:step, best] @ factors[:step]
            factors[step] = fresh / math.sqrt(max(left[best], 0) + self._noise**2)
            left = left - factors[step] ** 2
            left[best] = -math.inf
        return picked

    def _checked(self, x: ArrayLike, y: ArrayLike, u: ArrayLike | None) -> tuple[Array, Array, Array]:
        """Validate the data, and subtract the known or prior part of g u from y."""
        x, y = np.asarray(x, dtype=np.float64), np.ravel(y).astype(np.float64)
        u = np.zeros(len(y)) if u is None else np.ravel(u).astype(np.float64)
        x = x[:, None] if x.ndim == 1 else x
        finite = all(np.isfinite(values).all() for values in (x, y, u))
        if not (finite and x.ndim == 2 and len(x) == len(y) == len(u) > 0):
            raise InputError("a Gaussian process needs a finite y, and u if any, for each row of x")
        return (x, y - self.known_g(x) * u, 0 * u) if self.known_g else (x, y - self.b * u, u)

    def _guess_hyperparameters(self, x: Array, y: Array, u: Array) -> None:
        self._spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        self._y_rms = float(np.sqrt(np.mean(y**2))) or 1.0
        lengths = tuple((2 * self._spreads).tolist())
        self.f = self.f or Kernel(lengths, self._y_rms)
        if u.any() and not self.g:
            self.g = Kernel(lengths, self._y_rms / float(np.sqrt(np.mean(u**2))) / 2)
        self.noise = self.noise or self._y_rms / 10
        for kernel in filter(None, (self.f, self.g)):
            if len(kernel.lengths) != x.shape[1] or not min(*kernel.lengths, kernel.scale, self.noise) > 0:
                raise InputError(
                    f"a kernel needs {x.shape[1]} length scales, and they, its scale and the noise be above 0"
                )

    def _covariance(self, points: Array, part: int) -> Array:
        scales, power = self._inverse_lengths[part], self._prior_variance[part]
        k = kernels.covariance(self._x, self.count, np.ascontiguousarray(points), scales, power, self.matern)
        return k * self._u[: self.count] if part else k

    def _factor(self) -> list[Array]:
        """Factorise K by Cholesky, and solve for the weights. Returns each kernel's part of K."""
        from scipy.linalg.lapack import dpotrf

        assert self.f and self.noise  # noqa: PT018
        self._inverse_lengths = 1 / np.array([self.f.lengths, (self.g or self.f).lengths], dtype=np.float64)
        self._prior_variance = np.array([self.f.scale, self.g.scale if self.g else 0.0]) ** 2
        self._noise = self.noise
        n, (x, _, u) = self.count, self.points
        parts = [self._covariance(x, 0), *([self._covariance(x, 1) * u[:, None]] if self.g else [])]
        whole = parts[0] + parts[1] if self.g else parts[0].copy()
        whole.flat[:: n + 1] += self.noise**2
        upper, failed = dpotrf(whole.T, overwrite_a=True)
        if failed:
            raise InputError("the kernel matrix is singular. Raise the noise")
        self._lower[:n, :n] = upper.T
        self._resize(n)
        self._solve()
        return parts

    def _resize(self, count: int) -> None:
        self.count, self._rows = count, np.zeros((2, count))

    def _solve(self) -> None:
        self._weights[:] = self._y
        kernels.solve_both(self._lower, self._weights[: self.count])

    def loss(self, logs: Array) -> tuple[float, Array]:
        """Set the hyperparameters from their logarithms: f's lengths and scale, g's likewise, and the noise.

        Returns the negative log likelihood per point, and its exact gradient.
        """
        from scipy.linalg.lapack import dpotri

        *settings, self.noise = np.exp(logs).tolist()
        width, n = len(self._x) + 1, self.count
        self.f = Kernel(tuple(settings[: width - 1]), settings[width - 1])
        self.g = Kernel(tuple(settings[width:-1]), settings[-1]) if self.g else None
        parts, weights = self._factor(), self._weights[:n]
        inverse = dpotri(self._lower[:n, :n].T)[0].T
        slopes = [
            kernels.slopes(self._x, part, inverse, weights, self._inverse_lengths[i], self.matern)
            for i, part in enumerate(parts)
        ]
        by_noise = self._noise**2 * (weights @ weights - inverse.trace())
        return -self.log_likelihood / n, -np.concatenate([*slopes, [by_noise]]) / n

    def _optimise(self) -> None:
        from scipy.optimize import minimize

        start, bounds = [], []
        for kernel in filter(None, (self.f, self.g)):
            start += [*kernel.lengths, kernel.scale]
            bounds += [(spread / 20, spread * 200) for spread in self._spreads]
            bounds.append((kernel.scale / 1e3, kernel.scale * 30))
        logs = np.log([*start, self.noise or 1.0])
        limits = np.log([*bounds, (self._y_rms / 1e4, self._y_rms * 3)])
        prior_stds = np.full(len(logs), math.inf)
        if self.doubt:
            length, scale, noise = self.doubt
            prior_stds[:] = [*([length] * len(self._x) + [scale]) * (2 if self.g else 1), noise]
            limits = logs[:, None] + prior_stds[:, None] * [-MAX_DEVIATIONS, MAX_DEVIATIONS]
            limits[-1, 0] = max(limits[-1, 0], math.log(self._y_rms / 1e4))

        def objective(trial: Array) -> tuple[float, Array]:
            value, slope = self.loss(trial)
            off = (trial - logs) / prior_stds
            return value + off @ off / (2 * self.count), slope + off / prior_stds / self.count

        options = {"maxiter": ITERATIONS, "ftol": 1e-4 if self.doubt else 1e-6}
        self.loss(minimize(objective, logs, jac=True, method="L-BFGS-B", bounds=limits, options=options).x)
