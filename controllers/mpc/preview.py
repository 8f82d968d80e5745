"""The reference over a plan's horizon."""

import math

import numpy as np

from qube_rt.rt_core.control.reference import Reference
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Observation


class ReferenceWindow:
    """The reference after each of `horizon` steps of `stride` ticks, cut to ±`limit`. Most ticks look up one value."""

    def __init__(self, horizon: int, stride: int = 1, limit: float = math.inf) -> None:
        self._values, self._stride, self._age = np.zeros(horizon), stride, 0
        self._limit = limit
        self._trajectory: Reference | None = None

    def update(self, obs: Observation, elapsed: int) -> Array:
        """`elapsed` is the number of ticks since the last update, or 0 to start afresh."""
        values, step = self._values, self._stride * obs.period
        if elapsed != 1 or obs.trajectory is not self._trajectory:
            values[:] = [self._at(obs, k * step) for k in range(1, len(values) + 1)]
            self._trajectory, self._age = obs.trajectory, 0
            return values
        self._age = (self._age + 1) % self._stride
        if not self._age:
            values[:-1] = values[1:]
            values[-1] = self._at(obs, len(values) * step)
        return values

    def _at(self, obs: Observation, ahead: float) -> float:
        return max(-self._limit, min(self._limit, obs.trajectory(obs.t + ahead)))
