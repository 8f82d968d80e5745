"""The replay buffer: a ring buffer of transitions for each parallel rig, sampled as n-step returns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qube_rt.controllers.ddpg.policy import FEATURES, ODD, Singles
from qube_rt.models.compiled import compiled

# A row: the features, the action, the next features, the reward, whether safety stopped it, whether it ended.
ACTION, NEXT, REWARD, STOPPED, ENDED = FEATURES, FEATURES + 1, *range(2 * FEATURES + 1, 2 * FEATURES + 4)


class Sample(NamedTuple):
    features_and_action: Singles
    returns: Singles
    discounts: Singles
    next_features: Singles


class ReplayBuffer:
    def __init__(self, ticks: int, rigs: int) -> None:
        self.rows, self.ticks = np.zeros((ticks, rigs, ENDED + 1), np.float32), 0

    def add(self, *columns: NDArray[np.generic]) -> None:
        self.rows[self.ticks % len(self.rows)] = np.column_stack(columns)
        self.ticks += 1

    def sample(self, generator: np.random.Generator, size: int, steps: int, discount: float) -> Sample:
        """Half of it is mirrored, since the task is symmetric."""
        ticks = generator.integers(max(0, self.ticks - len(self.rows)), self.ticks - steps + 1, size)
        rigs = generator.integers(self.rows.shape[1], size=size)
        return Sample(*_gather(self.rows, ticks, rigs, steps, discount))


@compiled
def _gather(
    rows: Singles, ticks: NDArray[np.int64], rigs: NDArray[np.int64], steps: int, discount: float
) -> tuple[Singles, Singles, Singles, Singles]:
    size = len(ticks)
    inputs, next_features = np.empty((size, FEATURES + 1), np.float32), np.empty((size, FEATURES), np.float32)
    returns, discounts = np.zeros((size, 1), np.float32), np.ones((size, 1), np.float32)
    for i in range(size):
        start = last = rows[ticks[i] % len(rows), rigs[i]]
        for step in range(steps):
            last = rows[(ticks[i] + step) % len(rows), rigs[i]]
            returns[i, 0] += discounts[i, 0] * last[REWARD]
            discounts[i, 0] *= discount * (1 - last[STOPPED])
            if last[ENDED]:
                break
        mirror = 1 - 2 * (i % 2)
        for j in range(FEATURES):
            sign = mirror if j < ODD else 1
            inputs[i, j], next_features[i, j] = sign * start[j], sign * last[NEXT + j]
        inputs[i, ACTION] = mirror * start[ACTION]
    return inputs, returns, discounts, next_features
