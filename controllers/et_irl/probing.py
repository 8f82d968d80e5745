"""The probing input, without which the data would show only what the present policy does."""

from bisect import bisect

import numpy as np

from qube_rt.controllers.et_irl.settings import Tuning

LEVELS = 2048  # of each part, which then repeats
SHORTEST = 0.3  # of the longest hold


class Probe:
    """The sum of a fast and a slow random step signal. Both are drawn beforehand, so it depends on time alone."""

    def __init__(self, tuning: Tuning, seed: int) -> None:
        uniform = np.random.default_rng(seed).uniform
        self._parts = [
            (uniform(SHORTEST * hold, hold, LEVELS).cumsum().tolist(), uniform(-size, size, LEVELS).tolist())
            for hold, size in zip(tuning.probe_holds, (1.0, tuning.slow_share), strict=True)
        ]

    def __call__(self, t: float) -> float:
        return float(sum(levels[bisect(ends, t % ends[-1])] for ends, levels in self._parts))
