"""Domain randomisation for any kind of model: a batch of rigs, each with its own random model errors."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.models.prediction import LearnedModel
from qube_rt.models.units import Units
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.rig import Rig
from qube_rt.sim.batch import Batch

# Each model error of the motor or the arm acts like an extra voltage. These are the ranges of its coefficients,
# in the Qube's units.
RANGES = {
    "strength": (-0.2, 0.27),  # gain error, as a fraction of the voltage
    "lightness": (-0.4, 0.4),  # inertia error, as a fraction of the volts that gave the last acceleration
    "delay": (-0.15, 0.45),  # periods
    "bias": (-0.2, 0.2),  # V
    "spring": (-0.3, 0.2),  # V/rad
    "damping": (-0.04, 0.02),  # V s/rad
    "dead_band": (-0.05, 0.12),  # V
    "friction": (-0.03, 0.07),  # V
    "zero": (-2, 2),  # counts of α
}


class UncertainBatch(Batch):
    """A learned model has no parameters to vary, so this perturbs its input instead. `spread` scales the ranges."""

    def __init__(
        self,
        rig: Rig,
        model: LearnedModel | None,
        period: float,
        count: int,
        spread: float,
        units: Units | None = None,
    ) -> None:
        self._terms, self._spread = np.zeros((len(RANGES), count)), spread
        self._last_u, self._last_rate = np.zeros(count), np.zeros(count)
        super().__init__([rig] * count, period, model)
        self._offsets = (0.0, self._terms[-1], 0.0, 0.0)
        plant = self.setup.plant
        self._units = units or Units.of(plant)
        self._ranges = np.array(list(RANGES.values()))
        self._ranges[-1] *= plant.resolution[1]
        self._rate_per_volt = period * SmoothModel(plant.name, rig.parameters).drift_and_gain(plant.rest)[1]

    def redraw(self, which: NDArray[np.bool_], generator: np.random.Generator) -> None:
        low, high = self._ranges.T[..., None]
        self._terms[:, which] = self._spread * generator.uniform(low, high, (len(RANGES), int(which.sum())))

    def restart(self, which: NDArray[np.bool_], x0: ArrayLike) -> Array:
        x = super().restart(which, x0)
        self._last_u[which], self._last_rate[which] = 0.0, self.state[which, self.state.shape[1] // 2]
        return x

    def _advance(self, u: Array) -> Array:
        """Tick by tick, since the errors depend on the state."""
        if u.shape[1] == 1:
            return super()._advance(self._effective_input(u[:, 0])[:, None])
        return np.hstack([self._advance(volts[:, None]) for volts in u.T])

    def _effective_input(self, applied: Array) -> Array:
        volt, joints = self._units.volt, self.state.shape[1] // 2
        u, (angle, rate) = applied / volt, self._units.scaled(self.state)[:, ::joints].T
        gained = (self.state[:, joints] - self._last_rate) / self._rate_per_volt / volt
        dead_band, friction = -np.tanh(10 * u), -np.tanh(5 * rate)
        signals = u, gained, self._last_u - u, np.ones(len(u)), angle, rate, dead_band, friction
        self._last_u, self._last_rate = u, self.state[:, joints].copy()
        return np.asarray(volt * (u + np.einsum("ij,ij->j", self._terms[:-1], signals)))
