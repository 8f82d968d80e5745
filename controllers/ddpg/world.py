"""The environment for training and testing: the model with randomised errors, and never the true rig."""

import math

import numpy as np
from numpy.typing import NDArray

from qube_rt.controllers.ddpg.policy import MAX_REFERENCE, Singles, batch_features
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.plant import Array, wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.sim.uncertain import UncertainBatch
from qube_rt.sim.variation import START_SPREAD

Mask = NDArray[np.bool_]

EPISODE_TIME = 2.5  # s
# The cost's weights, in SI units.
ALPHA, ARM, WALL, RATES, VOLTS, VOLT_CHANGE = 100.0, 20.0, 300.0, 0.05, 0.1, 0.15
SMALL_COST, MAX_COST = 0.7, 2500.0  # the reward is linear below the first, and 0 from the second
SOFT_SHARE = 0.7  # of the arm's limit, beyond which the WALL penalty applies


class World:
    def __init__(
        self, rig: Rig, model: LearnedModel | None, period: float, count: int, uncertainty: float
    ) -> None:
        self.batch = UncertainBatch(rig, model, period, count, uncertainty)
        self.count, self._period, self._limits = count, period, rig.limits
        self._rest = PLANTS[rig.plant].rest
        self.references, self._actions = np.zeros(count), np.zeros(count)
        self._ticks_left = np.zeros(count, dtype=int)

    def begin(self, generator: np.random.Generator, testing: bool = False) -> Singles:
        """Draw all the rigs anew. A test starts each one as the trial does, and never restarts it."""
        self._random, self._testing = generator, testing
        self._x = self.batch.reset()
        self._restart(np.ones(self.count, bool))
        return batch_features(self._x, self.references, self._actions)

    def step(self, actions: Array) -> tuple[Singles, Array, Mask, Mask, Singles]:
        """For each rig: next features, reward, safety stop, end of episode, and the features after any restart."""
        u = actions * self._limits.voltage
        stopped = self.batch.would_stop(self._x, u)
        self._x = self.batch.step(u)
        rewards = self._reward(u, u - self._actions * self._limits.voltage) * ~stopped
        self._actions = actions.copy()
        next_features = restarted = batch_features(self._x, self.references, self._actions)
        self._ticks_left -= 1
        ended = stopped | (self._ticks_left <= 0)
        if ended.any() and not self._testing:
            self._restart(ended)
            restarted = batch_features(self._x, self.references, self._actions)
        return next_features, rewards, stopped, ended, restarted

    def _reward(self, u: Array, change: Array) -> Array:
        """It falls with the log of a quadratic cost, so halving an error gains as much near upright as far off."""
        theta, alpha, theta_rate, alpha_rate = self.batch.state.T
        beyond = np.maximum(np.abs(theta) - SOFT_SHARE * self._limits.arm, 0)
        cost = ALPHA * wrap(alpha) ** 2 + ARM * (theta - self.references) ** 2 + WALL * beyond**2
        cost += RATES * (theta_rate**2 + alpha_rate**2) + VOLTS * u**2 + VOLT_CHANGE * change**2
        return np.asarray(np.maximum(1 - np.log1p(cost / SMALL_COST) / math.log(MAX_COST / SMALL_COST), 0))

    def _restart(self, which: Mask) -> None:
        """Start these rigs again: hanging, nearly upright or anywhere, in equal shares."""
        count, random = int(which.sum()), self._random
        kinds = np.zeros(count, int) if self._testing else random.integers(3, size=count)
        spreads = np.array([[START_SPREAD, 0, 0, 0], [0.8, 0.25, 1.5, 1.5], [1.0, math.pi, 5, 12]])[kinds]
        spreads[kinds == 1] *= random.random((np.count_nonzero(kinds == 1), 1))
        starts = spreads * random.uniform(-1, 1, (count, 4)) + np.outer(kinds == 0, self._rest)
        references = random.uniform(-MAX_REFERENCE, MAX_REFERENCE, count)
        self.references[which] = references * (random.random(count) < 0.5)
        starts[:, 0] += (kinds == 1) * self.references[which] / 2
        self.batch.redraw(which, random)
        self._x[which], self._actions[which] = self.batch.restart(which, starts), 0.0
        self._ticks_left[which] = random.uniform(0.6, 1.4, count) * EPISODE_TIME / self._period
