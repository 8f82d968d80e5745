"""The state that the planners start from, estimated with their own model from the encoders' angles."""

import math

import numpy as np

from qube_rt.controllers.koopman_mpc import kernels
from qube_rt.controllers.koopman_mpc.kernels import Dynamics
from qube_rt.models.prediction import COUNT_NOISE
from qube_rt.rt_core.protocols import Observation

# Per 10 ms, in rad/s: how wrong the model's rates are, and how fast its steady error drifts.
RATE_ERRORS = {"furuta": (0.06, 0.004), "disk": (0.1, 0.02), "link": (0.003, 0.0005)}
MISMATCH_SPREADS = (0.15, 0.2, 0.2)
MAX_BRIDGED = 10  # missed ticks; after more, it starts afresh
_NO_READING = np.zeros(0)


class Observer:
    """Planning with its `errors` removes steady offsets. Only an `adaptive` one learns the mismatches too."""

    def __init__(self, model: Dynamics, plant: str, adaptive: bool) -> None:
        self._model, self._joints = model, (joints := len(model.weights))
        scale, (error, drift) = model.period / 0.01, RATE_ERRORS[plant]
        mismatch = adaptive * np.square(MISMATCH_SPREADS)
        self._noise = np.r_[
            np.repeat([0, error**2 * scale, drift**2 * scale**3], joints), 1e-5 * scale * mismatch
        ]
        self._unsure = np.diag(
            np.r_[np.repeat([COUNT_NOISE, 1.0, 100 * drift**2 * scale**2], joints), mismatch]
        )
        self.s, self.errors = np.zeros(2 * joints + 2), np.zeros(joints + kernels.MISMATCHES)
        self._angles = np.zeros(joints)
        self._started = False

    def reset(self) -> None:
        self._started = False

    def update(self, obs: Observation, last_u: float) -> int:
        """Returns the ticks since the last update, or 0 after a fresh start."""
        s, joints = self.s, self._joints
        elapsed = round(obs.reading.dt / obs.period)
        if not self._started or elapsed > MAX_BRIDGED or not math.isfinite(s[0]):
            s[: 2 * joints], s[2 * joints :], self.errors[:] = obs.x, last_u, 0.0
            self._turns = obs.reading.angles[-1] - s[joints - 1]
            self._spread = self._unsure.copy()
            self._started = True
            return 0
        self._angles[:] = obs.reading.angles
        self._angles[-1] -= self._turns
        for tick in range(1, elapsed + 1):
            angles = self._angles if tick == elapsed else _NO_READING
            kernels.observe(self._model, s, self.errors, self._spread, self._noise, last_u, angles)
        return elapsed
