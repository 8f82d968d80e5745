"""The surrogate model of the cost: a Gaussian process on warped costs and ranges."""

import math

import numpy as np

from qube_rt.models.gp.process import GaussianProcess, Kernel
from qube_rt.rt_core.plant import Array

LENGTH, NOISE = 0.25, 0.03  # the prior: a share of the cube's diagonal, and of the warped costs' spread
PRIOR_SPREADS = (0.8, 1.0, 2.0)
STRETCHES = (0.0, 4.0)  # a gain often matters most near 0, so ranges are also tried with that end stretched
FITTED_POINTS = 100


class Surrogate:
    """`points` are in the unit cube, and a failed trial's cost is NaN. `stretchable` is 1 or -1 for each axis
    whose low or high end may be stretched, and else 0. Far from any trial, the cost is expected to be
    `pessimism` of the way from the mean to the worst.

    The process models log(cost − least + typical excess), so that one huge cost does not flatten the rest.
    """

    def __init__(self, points: Array, costs: Array, stretchable: Array, pessimism: float) -> None:
        good = np.isfinite(costs)
        self._stretchable, excess = stretchable, costs[good] - costs[good].min()
        self._floor = costs[good].min() - (typical := np.median(excess) or excess.max() or 1.0)
        logs = np.log(excess + typical)
        self._spread = logs.std() or 1.0
        self._centre = logs.mean() + pessimism * (logs.max() - logs.mean())
        warped = (logs - self._centre) / self._spread
        fits = {
            stretch: self._fit(points[good], warped, stretch)
            for stretch in STRETCHES[: 1 + stretchable.any()]
        }
        self._stretch = max(fits, key=lambda stretch: fits[stretch].log_likelihood)
        self._process = fits[self._stretch]
        stretched = self._stretched(points[good], self._stretch)
        self._process.fit(stretched, warped, optimise=False, room=len(points))
        self.expected = np.full(len(points), math.inf)  # at each trial
        self.expected[good] = self.predict(points[good])[0]
        # A failure has no cost, and sets no scale. It only makes its place look no better than a middling trial.
        for point, mean in zip(points[~good], self.predict(points[~good])[0], strict=True):
            self._process.add(self._stretched(point, self._stretch), max(mean, float(np.median(warped))))

    @property
    def noise(self) -> float:
        return self._process.noise or 0.0

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The warped cost's mean and standard deviation."""
        prediction = self._process.predict(self._stretched(points, self._stretch))
        return prediction.f, np.sqrt(prediction.f_variance)

    def cost(self, warped: Array) -> Array:
        return np.asarray(np.exp(warped * self._spread + self._centre) + self._floor)

    def _stretched(self, points: Array, stretch: float) -> Array:
        if not stretch:
            return points
        shares = np.where(self._stretchable < 0, 1 - points, points)
        stretched = np.sign(shares) * np.log1p(stretch * np.abs(shares)) / math.log1p(stretch)
        return np.where(self._stretchable, stretched, points)

    def _fit(self, points: Array, warped: Array, stretch: float) -> GaussianProcess:
        size = points.shape[1]
        kernel = Kernel((LENGTH * math.sqrt(size),) * size, 1.0)
        subset = slice(None, None, math.ceil(len(points) / FITTED_POINTS))
        process = GaussianProcess(kernel, noise=NOISE, matern=True, doubt=PRIOR_SPREADS)
        return process.fit(self._stretched(points[subset], stretch), warped[subset])
