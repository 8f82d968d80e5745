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
MAX_DOUBTS = 3.0  # how far a setting may move from its prior


@dataclass(frozen=True)
class Kernel:
    """A length scale for each input. `scale` is the prior standard deviation."""

    lengths: tuple[float, ...]
    scale: float


class Prediction(NamedTuple):
    f: Array
    f_variance: Array
    g: Array
    g_variance: Array


class GaussianProcess:
    """f has prior mean 0, and g has prior mean `b`. A `known_g`, a function of rows of x, takes the place of both.

    Kernels and noise that are left out are guessed from the data, as a start for `optimise`. With few points, give
    them and a `doubt`: the standard deviations of the logarithms of a length, a scale and the noise. They are
    then a prior too. Kernels are squared-exponential, or with `matern` Matérn 5/2, which allows for kinks.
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
        """Condition on rows of `x`, after maximising the likelihood. `add` can then keep `room` points in all."""
        x, y, u = self._checked(x, y, u)
        whole_number("the number of points", max(len(x), room), 1, MAX_POINTS)
        size = max(len(x), room)
        self._x, self._u, self._y = np.zeros((x.shape[1], size)), np.zeros(size), np.zeros(size)
        self._lower, self._weights = np.zeros((size, size)), np.zeros(size)
        self.count = len(x)
        self._x[:, : len(x)], self._u[: len(x)], self._y[: len(x)] = x.T, u, y
        self._guess(x, y, u)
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
        n = self.count
        fit = self._y[:n] @ self._weights[:n]
        return float(-(fit + n * math.log(math.tau)) / 2 - np.log(self._lower.diagonal()[:n]).sum())

    @property
    def information_gain(self) -> float:
        return float(np.log(self._lower.diagonal()[: self.count] / self._noise).sum())

    def predict(self, x: ArrayLike) -> Prediction:
        """The means and variances of f and g, for each row."""
        from scipy.linalg import solve_triangular

        points = np.array(x, dtype=np.float64, order="C").reshape(-1, len(self._x))
        n, out = self.count, np.zeros((4, len(points)))
        lower = np.ascontiguousarray(self._lower[:n, :n])
        for first in range(0, len(points), BLOCK_POINTS):
            rows = slice(first, first + BLOCK_POINTS)
            for part in np.flatnonzero(self._power).tolist():
                k = self._covariance(points[rows], part)
                explained = solve_triangular(lower, k.T, lower=True, check_finite=False) if n else k.T
                out[2 * part, rows] = k @ self._weights[:n]
                out[2 * part + 1, rows] = np.maximum(self._power[part] - np.sum(explained**2, axis=0), 0)
        out[2] += self.known_g(points) if self.known_g else self.b
        return Prediction(*out)

    def mean(self, x: Array, u: Array) -> Array:
        """f̂ + ĝ u, for each row."""
        f, g = (self._covariance(x, part) @ self._weights[: self.count] for part in range(2))
        return np.asarray(f + (g + (self.known_g(x) if self.known_g else self.b)) * u)

    def at(self, point: Array) -> tuple[float, float]:
        """f̂ and ĝ at one point, quickly enough for a tick."""
        f, g = kernels.means(
            self._x, self._u, self._weights, self._reach, self._power, self.matern, point, self._rows
        )
        return f, g + (np.asarray(self.known_g(point[None])).item() if self.known_g else self.b)

    def variance(self, u: float = 0.0) -> float:
        """Of f + g u, at the point last given to `at`. Once for each `at`."""
        return kernels.variance(self._lower, self._power, self._rows, u)

    def add(self, point: Array, y: float, u: float = 0.0) -> None:
        """One more point, in O(n²). When there is no more room, the oldest goes."""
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
        """Back to the prior."""
        self._resize(0)

    def most_informative(self, x: Array, u: Array, count: int) -> list[int]:
        """Rows picked one by one, each where those before it leave the most uncertainty."""
        columns, picked = np.array(x.T, order="C"), []
        left = self._power[0] + u**2 * self._power[1]
        factors, rows = np.zeros((min(count, len(x)), len(x))), np.zeros((2, len(x)))
        for step in range(len(factors)):
            picked.append(best := int(np.argmax(left)))
            kernels.means(columns, u, u, self._reach, self._power, self.matern, x[best].copy(), rows)
            fresh = rows[0] + u[best] * rows[1] - factors[:step, best] @ factors[:step]
            factors[step] = fresh / math.sqrt(max(left[best], 0) + self._noise**2)
            left = left - factors[step] ** 2
            left[best] = -math.inf
        return picked

    def _checked(self, x: ArrayLike, y: ArrayLike, u: ArrayLike | None) -> tuple[Array, Array, Array]:
        """Also takes what is known of g u out of y."""
        y = np.ravel(y).astype(np.float64)
        x, u = (
            np.asarray(x, dtype=np.float64),
            np.zeros(len(y)) if u is None else np.ravel(u).astype(np.float64),
        )
        x = x[:, None] if x.ndim == 1 else x
        if (
            x.ndim != 2
            or not len(x) == len(y) == len(u) > 0
            or not all(np.isfinite(a).all() for a in (x, y, u))
        ):
            raise InputError("a Gaussian process needs a finite y, and u if any, for each row of x")
        return (x, y - self.known_g(x) * u, 0 * u) if self.known_g else (x, y - self.b * u, u)

    def _guess(self, x: Array, y: Array, u: Array) -> None:
        self._spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        self._size = float(np.sqrt(np.mean(y**2))) or 1.0
        lengths = tuple((2 * self._spreads).tolist())
        self.f = self.f or Kernel(lengths, self._size)
        if u.any() and not self.g:
            self.g = Kernel(lengths, self._size / float(np.sqrt(np.mean(u**2))) / 2)
        self.noise = self.noise or self._size / 10
        for kernel in filter(None, (self.f, self.g)):
            if len(kernel.lengths) != x.shape[1] or not min(*kernel.lengths, kernel.scale, self.noise) > 0:
                raise InputError(
                    f"a kernel needs {x.shape[1]} length scales, and they, its scale and the noise be above 0"
                )

    def _covariance(self, points: Array, part: int) -> Array:
        k = kernels.covariance(
            self._x,
            self.count,
            np.ascontiguousarray(points),
            self._reach[part],
            self._power[part],
            self.matern,
        )
        return k * self._u[: self.count] if part else k

    def _factor(self) -> list[Array]:
        """Returns each kernel's share of K."""
        from scipy.linalg.lapack import dpotrf

        assert self.f and self.noise  # noqa: PT018
        self._reach = 1 / np.array([self.f.lengths, (self.g or self.f).lengths], dtype=np.float64)
        self._power, self._noise = np.array([self.f.scale, self.g.scale if self.g else 0.0]) ** 2, self.noise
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
        """Take on these log settings: f's lengths and scale, g's likewise, and the noise.

        Returns minus the log likelihood for each point, and its exact gradient.
        """
        from scipy.linalg.lapack import dpotri

        *settings, self.noise = np.exp(logs).tolist()
        width, n = len(self._x) + 1, self.count
        self.f = Kernel(tuple(settings[: width - 1]), settings[width - 1])
        self.g = Kernel(tuple(settings[width:-1]), settings[-1]) if self.g else None
        parts, weights = self._factor(), self._weights[:n]
        inverse = dpotri(self._lower[:n, :n].T)[0].T
        slopes = [
            kernels.slopes(self._x, part, inverse, weights, self._reach[i], self.matern)
            for i, part in enumerate(parts)
        ]
        by_noise = self._noise**2 * (weights @ weights - inverse.trace())
        return -self.log_likelihood / n, -np.concatenate([*slopes, [by_noise]]) / n

    def _optimise(self) -> None:
        from scipy.optimize import minimize

        start, bounds = [], []
        for kernel in filter(None, (self.f, self.g)):
            start += [*kernel.lengths, kernel.scale]
            bounds += [
                *((spread / 20, spread * 200) for spread in self._spreads),
                (kernel.scale / 1e3, kernel.scale * 30),
            ]
        logs, limits = (
            np.log([*start, self.noise or 1.0]),
            np.log([*bounds, (self._size / 1e4, self._size * 3)]),
        )
        doubts = np.full(len(logs), math.inf)
        if self.doubt:
            length, scale, noise = self.doubt
            doubts[:] = [*([length] * len(self._x) + [scale]) * (2 if self.g else 1), noise]
            limits = logs[:, None] + doubts[:, None] * [-MAX_DOUBTS, MAX_DOUBTS]
            limits[-1, 0] = max(limits[-1, 0], math.log(self._size / 1e4))

        def objective(trial: Array) -> tuple[float, Array]:
            value, slope = self.loss(trial)
            off = (trial - logs) / doubts
            return value + off @ off / (2 * self.count), slope + off / doubts / self.count

        options = {"maxiter": ITERATIONS, "ftol": 1e-4 if self.doubt else 1e-6}
        self.loss(minimize(objective, logs, jac=True, method="L-BFGS-B", bounds=limits, options=options).x)
