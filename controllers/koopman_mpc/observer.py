"""The state that the planners start from, estimated with their own model from the encoders' angles."""

import math

import numpy as np

from qube_rt.controllers.koopman_mpc.model import MISMATCHES, Dynamics, advance, fill_transition, sandwich
from qube_rt.models.compiled import assign, compiled
from qube_rt.models.prediction import COUNT_NOISE
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Observation

# Per 10 ms, in rad/s: how wrong the model's rates are, and how fast its steady error drifts.
RATE_ERRORS = {"furuta": (0.06, 0.004), "disk": (0.1, 0.02), "link": (0.003, 0.0005)}
MISMATCH_SPREADS = (0.15, 0.2, 0.2)
MAX_BRIDGED = 10  # missed ticks; after more, it starts afresh
MAX_MISMATCH = 0.6
DOUBTFUL_RATE, DOUBTFUL_INPUT = 6.0, 5.0  # rad/s and V, at which the model's variance has doubled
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
        self.s, self.errors = np.zeros(2 * joints + 2), np.zeros(joints + MISMATCHES)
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
            _observe(self._model, s, self.errors, self._spread, self._noise, last_u, angles)
        return elapsed


@compiled
def _observe(
    model: Dynamics, s: Array, errors: Array, spread: Array, noise: Array, u: float, angles: Array
) -> None:
    """One step of an extended Kalman filter for the angles, the rates and the `errors`.

    `noise` is the variance that each gains in a step. No `angles` means that this tick's reading was missed.
    """
    joints, size = len(model.gains), len(s)
    n = 2 * joints
    slopes, whole = np.empty((joints, size + 1 + MISMATCHES)), np.empty((size, size + 1))
    advance(model, s, u, errors, s, slopes)
    fill_transition(slopes, model.period, whole)
    transposed = np.eye(len(spread))
    for i in range(n):
        assign(transposed[i, :n], whole[:n, i])
    for joint in range(joints):
        transposed[n + joint, joints + joint] = 1.0
        assign(transposed[n + joints :, joints + joint], slopes[joint, size + 1 :])
        for i in range(n, len(spread)):
            transposed[i, joint] = model.period * transposed[i, joints + joint]
    # Rounding makes `spread` lopsided, and an unstable plant would make that grow.
    sandwich(transposed, (spread + spread.T) / 2, np.empty_like(spread), spread)
    for i in range(len(spread)):
        doubt = 1 + (s[i] / DOUBTFUL_RATE) ** 2 + (u / DOUBTFUL_INPUT) ** 2 if joints <= i < n else 1.0
        spread[i, i] += noise[i] * doubt
    for joint in range(len(angles)):
        seen, surprise = spread[joint].copy(), angles[joint] - s[joint]
        for i in range(len(seen)):
            gain = seen[i] / (seen[joint] + COUNT_NOISE)
            if i < n:
                s[i] += gain * surprise
            else:
                errors[i - n] += gain * surprise
            for j in range(len(seen)):
                spread[i, j] -= gain * seen[j]
    for i in range(joints, len(errors)):
        errors[i] = min(MAX_MISMATCH, max(-MAX_MISMATCH, errors[i]))
