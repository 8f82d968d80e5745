"""The state that the planners start from, estimated with their own model from the encoders' angles."""

import math

import numpy as np

from qube_rt.controllers.koopman_mpc.model import MISMATCHES, LiftedModel, advance, fill_transition
from qube_rt.models import kalman
from qube_rt.models.compiled import assign, compiled
from qube_rt.rt_core.plant import Array, Plant

# Standard deviations per 10 ms: of the model's error in a rate, and of the drift of its steady error. They are shares
# of what the full input does to the first rate in that time. A plant may declare its own, in rad/s.
RATE_ERROR_SHARES = (0.02, 0.002)
MISMATCH_STDS = (0.15, 0.2, 0.2)  # at the start
MAX_MISMATCH = 0.6
MAX_MISSED = 10  # ticks; after more, the filter starts afresh
DOUBLING_RATE, DOUBLING_INPUT = 6.0, 5.0  # rad/s and V, at which a rate's process noise has doubled
_NO_READING = np.zeros(0)


class Observer:
    """Planning with its `errors` removes steady offsets. Only an `adaptive` one learns the mismatches too."""

    def __init__(self, model: LiftedModel, plant: Plant, adaptive: bool) -> None:
        self._model, self._joints = model, (joints := len(model.weights))
        scale, mismatch = model.period / 0.01, adaptive * np.square(MISMATCH_STDS)
        top_gain = float(np.abs(model.gains).sum(axis=1).max())
        derived = [share * top_gain * plant.input_limit / scale for share in RATE_ERROR_SHARES]
        error, drift = plant.default("koopman-mpc.rate_errors", derived)
        noise = np.repeat([0, error**2 * scale, drift**2 * scale**3], joints)
        initial = np.repeat([kalman.COUNT_NOISE, 1.0, 100 * drift**2 * scale**2], joints)
        # An encoder is trusted no more than the Qube's, which also leaves room for the model's errors.
        self._variances = np.maximum(np.square(plant.resolution) / 12, kalman.COUNT_NOISE)
        self._wraps = sorted({joints - 1, *(index for index, _ in plant.wrapping)})
        self._noise = np.diag(np.r_[noise, 1e-5 * scale * mismatch])
        self._initial_covariance = np.diag(np.r_[initial, mismatch])
        self._x = np.zeros(3 * joints + MISMATCHES)  # the filter's state: angles, rates and errors
        self.s, self.errors, self._angles = np.zeros(2 * joints + 2), self._x[2 * joints :], np.zeros(joints)
        self._started = False

    def reset(self) -> None:
        self._started = False

    def update(self, x: Array, readings: Array, elapsed: int, last_u: float) -> int:
        """`x` is the loop's estimate, `elapsed` steps after the last. Returns `elapsed`, or 0 after a fresh start."""
        s, joints = self.s, self._joints
        if not self._started or elapsed > MAX_MISSED or not math.isfinite(s[0]):
            s[: 2 * joints], s[2 * joints :], self.errors[:] = x, last_u, 0.0
            self._turns = np.zeros(joints)
            self._turns[self._wraps] = (readings - s[:joints])[self._wraps]
            self._covariance = self._initial_covariance.copy()
            self._started = True
            return 0
        np.subtract(readings, self._turns, self._angles)
        for tick in range(1, elapsed + 1):
            angles = self._angles if tick == elapsed else _NO_READING
            _observe(self._model, s, self._x, self._covariance, self._noise, last_u, angles, self._variances)
        return elapsed


@compiled
def _observe(
    model: LiftedModel,
    s: Array,
    x: Array,
    covariance: Array,
    noise: Array,
    u: float,
    angles: Array,
    variances: Array,
) -> None:
    """One step of an extended Kalman filter for `x`: the angles, the rates and the errors. It moves `s` too.

    `noise` is the process noise at rest. No `angles` means that this tick's reading was missed.
    """
    joints, size = len(model.gains), len(s)
    n, errors = 2 * joints, x[2 * joints :]
    slopes, jacobian = np.empty((joints, size + 1 + MISMATCHES)), np.empty((size, size + 1))
    advance(model, s, u, errors, s, slopes)
    fill_transition(model, slopes, jacobian)
    transposed = np.eye(len(covariance))  # of the Jacobian, in which the errors stay as they are
    for i in range(n):
        x[i] = s[i]
        for j in range(n):
            transposed[i, j] = jacobian[j, i]
    for joint in range(joints):
        transposed[n + joint, joints + joint] = 1.0
        assign(transposed[n + joints :, joints + joint], slopes[joint, size + 1 :])
        for i in range(n, len(covariance)):
            transposed[i, joint] = model.period * transposed[i, joints + joint]
    noise = noise.copy()
    for i in range(joints, n):
        noise[i, i] *= 1 + (s[i] / DOUBLING_RATE) ** 2 + (u / DOUBLING_INPUT) ** 2
    kalman.predict(covariance, transposed, noise)
    cross = np.empty(len(covariance))
    for joint in range(len(angles)):
        kalman.take_in(x, covariance, joint, angles[joint], variances[joint], cross)
    assign(s[:n], x)
    for i in range(joints, len(errors)):
        errors[i] = min(MAX_MISMATCH, max(-MAX_MISMATCH, errors[i]))
