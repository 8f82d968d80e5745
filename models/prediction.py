"""The interface of every model, and the Kalman filter that estimates a model's state from past readings."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from qube_rt.models import kalman
from qube_rt.models.data.dataset import Dataset, Rows, around
from qube_rt.models.units import Units
from qube_rt.rt_core.io.store import Storable, check_fits
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

# In the Qube's units.
HISTORY = 1.5  # s of the past that a prediction may draw on
DIFFERENCE_STEP = 1e-3  # for a model's Jacobian
RATE_NOISE = 0.09  # the process noise: the variance that a rate gains each second, in (rad/s)²
INITIAL_RATE_STD = 10.0  # rad/s


@dataclass(frozen=True)
class Past:
    """Each prediction window's history, up to its start. Only the last `known[i]` rows are data, the rest padding."""

    period: float
    angles: Array
    u: Array  # one row fewer: the input at the start belongs to the future
    known: Rows

    @classmethod
    def before(cls, data: Dataset, starts: Rows) -> "Past":
        first = data.bounds[np.searchsorted(data.bounds, starts, side="right") - 1]
        history = max(2, round(HISTORY * PLANTS[data.plant].slowness / data.period))
        rows = np.maximum(around(starts, -history, 0), first[:, None])
        known = np.minimum(starts - first + 1, rows.shape[1])
        return cls(data.period, data.angles[rows], data.u[rows[:, :-1]], known)


class Model(ABC):
    """Anything that predicts a plant's angles. `period` is None for a model that serves any period."""

    plant: str
    period: float | None
    reentrant = False  # whether several threads may predict at once, and gain by it

    @abstractmethod
    def predict(self, past: Past, u: Array) -> Array:
        """The angles after each of the inputs `u[window, tick]`, as `[window, tick, joint]`."""


class StateModel(Model):
    """A model whose state is the angles, the rates, and `hidden` more that start at zero."""

    hidden = 0

    @abstractmethod
    def memory(self, period: float) -> int:
        """How many inputs act on one step, the present one included."""

    @abstractmethod
    def step(self, x: Array, inputs: Array, period: float) -> Array:
        """The next state of each row. `inputs` are newest first."""

    def predict(self, past: Past, u: Array) -> Array:
        x, inputs, joints = self.observe(past), self._inputs(past, u), past.angles.shape[2]
        angles = np.empty((*u.shape, joints))
        for tick in range(u.shape[1]):
            x = self.step(x, inputs[:, past.u.shape[1] + tick], past.period)
            angles[:, tick] = x[:, :joints]
        return angles

    def _inputs(self, past: Past, u: Array) -> Array:
        """[window, row, age], for the past's rows and then those of `u`."""
        memory = self.memory(past.period)
        timeline = np.hstack([np.repeat(past.u[:, :1], memory - 1, axis=1), past.u, u])
        return np.lib.stride_tricks.sliding_window_view(timeline, memory, axis=1)[..., ::-1]

    def observe(self, past: Past) -> Array:
        """The state at each start, by an extended Kalman filter over its past."""
        count, rows, joints = past.angles.shape
        n, inputs = 2 * joints, self._inputs(past, past.u[:, :0])
        plant = PLANTS[self.plant]
        units = Units.of(plant)
        # The filter measures each joint in a unit that makes one of its counts as large as the Qube's.
        unit = np.tile(plant.resolution, 2) / (math.tau / COUNTS_PER_TURN)
        rates, steps = (units.sizes / unit)[joints:], DIFFERENCE_STEP * units.sizes[:, None]
        initial = np.diag([*[kalman.COUNT_NOISE] * joints, *(INITIAL_RATE_STD * rates) ** 2])
        process_noise = np.diag([*[0.0] * joints, *RATE_NOISE * past.period / units.second * rates**2])
        offsets = np.vstack([np.zeros(n + self.hidden), steps * np.eye(n, n + self.hidden)])
        x, covariance = np.zeros((count, n + self.hidden)), np.zeros((count, n, n))
        first = rows - int(past.known.max())
        for row in range(first, rows):
            angles = past.angles[:, row].astype(float)
            if row > first:
                perturbed = (x[:, None] + offsets).reshape(-1, x.shape[1])
                moved = self.step(perturbed, np.repeat(inputs[:, row - 1], n + 1, axis=0), past.period)
                moved = moved.reshape(count, n + 1, -1)
                x[:], transposed = moved[:, 0], (moved[:, 1:, :n] - moved[:, :1, :n]) / steps
                x[:, :n] /= unit
                transposed *= unit[:, None] / unit
                kalman.update_batch(x, covariance, transposed, process_noise, angles / unit[:joints])
                x[:, :n] *= unit
            starting = past.known <= rows - row
            x[starting], covariance[starting] = 0.0, initial
            x[starting, :joints] = angles[starting]
        return x


class LearnedModel(StateModel, Storable):
    """One that can stand in for a rig. `rig` holds equations fitted to the same data, for designs and braking."""

    period: float

    def __init__(self, rig: Rig, period: float, memory: int) -> None:
        self.rig, self.plant, self.period, self._memory = rig, rig.plant, period, memory

    def memory(self, period: float) -> int:
        check_fits("the model", (self.plant, self.period), self.plant, period)
        return self._memory
