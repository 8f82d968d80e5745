"""The environment for training and testing: the model with randomised errors, and never the true rig."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qube_rt.controllers.ddpg.policy import MAX_REFERENCE, Singles, batch_features
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.models.prediction import LearnedModel
from qube_rt.models.units import MAX_GAIN, QUBE_VOLTS, Units, stride
from qube_rt.rt_core.plant import Array, wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.sim.uncertain import UncertainBatch
from qube_rt.sim.variation import START_SPREAD

Mask = NDArray[np.bool_]

# All of these are in the Qube's units.
EPISODE_TIME = 2.5  # s
# The cost's weights.
ALPHA, ARM, WALL, RATES, VOLTS, VOLT_CHANGE = 100.0, 20.0, 300.0, 0.05, 0.1, 0.15
SMALL_COST, MAX_COST = 0.7, 2500.0  # the reward is linear below the first, and 0 from the second
SOFT_SHARE = 0.7  # of the arm's limit, beyond which the WALL penalty applies
FREE_REACH = 2.0  # rad: it stands for the limit of an arm that has none


class World:
    """A step is `hold` ticks with one action. `voltage` and `arm` are the limits that the policy keeps to."""

    def __init__(
        self, rig: Rig, model: LearnedModel | None, period: float, count: int, uncertainty: float
    ) -> None:
        plant = PLANTS[rig.plant]
        units, self.voltage = Units.of(plant), rig.limits.voltage
        if not plant.has_motor:  # exploring with an input that is far too strong would only topple it
            gain = SmoothModel(plant.name, rig.parameters).linearize(plant.target).B[3, 0]
            self.voltage = min(self.voltage, QUBE_VOLTS * MAX_GAIN / abs(float(gain)) / units.second**2)
            units = replace(units, volt=self.voltage / QUBE_VOLTS)
        self.arm = rig.limits.arm if rig.limits.arm < math.inf else FREE_REACH * units.radians[0]
        self.batch = UncertainBatch(rig, model, period, count, uncertainty, units)
        self.count, self.units, self.hold = count, units, stride(plant, period)
        self.step_time = period * self.hold / units.second
        self._rest, self._aim = units.scaled(np.array(plant.rest)), units.scaled(np.array(plant.target))[0]
        self.references, self._actions = np.zeros(count), np.zeros(count)
        self._ticks_left = np.zeros(count, dtype=int)

    def begin(self, generator: np.random.Generator, testing: bool = False) -> Singles:
        """Draw all the rigs anew. A test starts each one as the trial does, and never restarts it."""
        self._random, self._testing = generator, testing
        self._x = self.batch.reset()
        self._seen = self._x.copy()
        self._restart(np.ones(self.count, bool))
        return self._features()

    def step(self, actions: Array) -> tuple[Singles, Array, Mask, Mask, Singles]:
        """For each rig: next features, reward, safety stop, end of episode, and the features after any restart."""
        u, volt = actions * self.voltage, self.units.volt
        stopped, rates = np.zeros(self.count, bool), np.zeros((self.count, 2))
        for _ in range(self.hold):
            stopped |= self.batch.would_stop(self._x, u)
            self._x = self.batch.step(u)
            rates += self._x[:, 2:]
        self._seen = np.hstack([self._x[:, :2], rates / self.hold])
        rewards = self._reward(u / volt, (u - self._actions * self.voltage) / volt) * ~stopped
        self._actions = actions.copy()
        next_features = restarted = self._features()
        self._ticks_left -= 1
        ended = stopped | (self._ticks_left <= 0)
        if ended.any() and not self._testing:
            self._restart(ended)
            restarted = self._features()
        return next_features, rewards, stopped, ended, restarted

    def _features(self) -> Singles:
        return batch_features(self.units.scaled(self._seen), self.references, self._actions)

    def _reward(self, u: Array, change: Array) -> Array:
        """It falls with the log of a quadratic cost, so halving an error gains as much near upright as far off."""
        theta, alpha, theta_rate, alpha_rate = self.units.scaled(self.batch.state).T
        beyond = np.maximum(np.abs(theta) - SOFT_SHARE * self.arm / self.units.radians[0], 0)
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
        self.references[which] = self._aim + references * (random.random(count) < 0.5)
        starts[:, 0] += (kinds == 1) * self.references[which] / 2
        self.batch.redraw(which, random)
        self._x[which], self._actions[which] = self.batch.restart(which, self.units.unscaled(starts)), 0.0
        self._seen[which] = self._x[which]
        self._ticks_left[which] = random.uniform(0.6, 1.4, count) * EPISODE_TIME / self.step_time
