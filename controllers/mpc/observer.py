"""An extended Kalman filter on the planner's own model. It estimates the state and the model's errors."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from qube_rt.controllers.mpc.design import Scales
from qube_rt.controllers.mpc.model import DELAY, Model, error_count
from qube_rt.controllers.mpc.solver import Solver
from qube_rt.models import kalman
from qube_rt.rt_core.plant import Array, Joints
from qube_rt.rt_core.protocols import Observation

# Standard deviations, in the plant's own scales and over its own time: of the model's error in a rate, of the drift
# of a steady error, and of the drift of the other errors.
RATE_NOISE, STEADY_DRIFT, MISMATCH_DRIFT = 0.012, 0.01, 0.001
# Standard deviations at the start: of a rate and a steady error; of strength, lightness, delay and each other joint.
FIRST_RATE, FIRST_STEADY, FIRST_MISMATCHES, FIRST_FACTOR = 0.1, 0.03, (0.15, 0.2, 0.2), 0.06
MAX_MISMATCH = 0.6
DOUBLING = 0.6  # share of the rate's and the input's scales, at which a rate's process noise has doubled
# Only steady errors are learned while each rate is under this share of its scale. In such small motions, friction
# and the encoders' steps would be taken for the other errors.
BRISK = 0.08
GATE = 9.0  # an innovation whose square is this many variances is put down to a push
LEAST_PUSH = 2.0  # that variance is at least this many of a reading's, so that one count is never a push
PUSH_SHARE = 0.3  # of that square, which becomes process noise
CALMING = 0.3  # the time in which that noise fades
FINEST = 5e-4  # of a position's scale: no encoder is trusted further
MAX_MISSED = 10  # ticks; after more, the filter starts afresh

# What solver.py fills in.
JOINTS = LAST = SIZE = 0
advance: Any = None
fill_transition: Any = None


class Filter(NamedTuple):
    """`x` is the positions, the rates and the errors. `s` is the same state as the model takes it."""

    s: Array
    x: Array
    covariance: Array
    noise: Array  # the process noise's variances, at rest
    doubling: Array  # for each rate, and then the input
    brisk: Array  # for each rate
    pushes: Array  # more process noise for each rate, after a push. Each tick multiplies it by `calming`
    calming: float
    bounds: Array  # of `x`
    variances: Array  # of each joint's reading
    slopes: Array  # scratch, like the rest
    transition: Array
    matrices: Array


class Observer:
    """`start` is the state when the next input will begin to act, and `errors` are as model.py lists them."""

    def __init__(
        self, kernels: Solver, model: Model, scales: Scales, resolution: Joints, latency: float
    ) -> None:
        self._kernels, self._model = kernels, model
        joints, size, pace = len(scales.positions), len(model.differences) - 1, scales.frequency
        rates, count = pace * scales.positions, 2 * joints + error_count(joints)
        whole = int(latency / model.tick + 1e-9)
        self._pending, self._delay = deque([0.0] * whole), max(latency / model.tick - whole, 0.0)
        variances = np.maximum(FINEST * scales.positions, resolution) ** 2 / 12
        still, mismatches = np.zeros(joints), np.ones(joints + 2)
        first = np.r_[np.sqrt(variances), FIRST_RATE * rates, FIRST_STEADY * pace * rates]
        first = np.r_[first, FIRST_MISMATCHES, [FIRST_FACTOR] * (joints - 1)]
        drift = np.r_[still, RATE_NOISE * rates, STEADY_DRIFT * pace * rates, MISMATCH_DRIFT * mismatches]
        bounds = np.outer([-1, 1], np.r_[[np.inf] * 3 * joints, MAX_MISMATCH * mismatches])
        bounds[1, 3 * joints + DELAY] = 1 + MAX_MISMATCH
        self._first_covariance = np.diag(first**2)
        self._filter = Filter(
            s=np.zeros(size + len(model.decay)),
            x=np.zeros(count),
            covariance=np.zeros((count, count)),
            noise=drift**2 * pace * model.tick,
            doubling=DOUBLING * np.r_[rates, scales.input],
            brisk=BRISK * rates,
            pushes=np.zeros(joints),
            calming=math.exp(-pace * model.tick / CALMING),
            bounds=bounds,
            variances=variances,
            slopes=np.zeros((joints, size + 1 + joints + 2)),
            transition=np.zeros((size, size + 1)),
            matrices=np.zeros((2, count, count)),
        )
        self.start = self._filter.s.copy() if whole else self._filter.s
        self.errors = self._filter.x[2 * joints :]
        self._angles, self._started = np.zeros(joints), False
        kernels.observe(model, self._filter, 0.0, self._angles, False)  # compile it now, not in a tick
        self._filter.x[:] = 0.0
        self.errors[joints + DELAY] = self._delay

    def reset(self) -> None:
        self._started = False

    def update(self, obs: Observation, last_u: float) -> int:
        """Returns the ticks since the last update, or 0 after a fresh start."""
        own, pending = self._filter, self._pending
        elapsed = max(1, round(obs.reading.dt / obs.period))
        self._angles[:] = obs.reading.angles
        if not self._started or elapsed > MAX_MISSED or not math.isfinite(own.s[0]):
            self._begin(obs, last_u)
            elapsed = 0
        for tick in range(1, elapsed + 1):
            pending.append(last_u)
            self._kernels.observe(self._model, own, pending.popleft(), self._angles, tick == elapsed)
        if pending:
            self.start[:] = own.s
            for u in pending:
                self._kernels.advance(self._model, self.start, u, self.errors, self.start, own.slopes[:0])
        return elapsed

    def _begin(self, obs: Observation, last_u: float) -> None:
        own, joints = self._filter, len(self._angles)
        own.s[:], own.x[:], own.covariance[:] = 0.0, 0.0, self._first_covariance
        own.s[:joints], own.s[joints : 2 * joints] = self._angles, obs.x[joints:]
        own.s[2 * joints : len(own.transition)] = last_u
        own.pushes[:] = 0.0
        self.errors[joints + DELAY] = self._delay
        for index in range(len(self._pending)):
            self._pending[index] = last_u
        self._started = True


def _predict(model: Model, own: Filter, u: float) -> None:
    """Move the state and its covariance on by a tick. The rates' process noise is still to be added."""
    s, x, covariance, slopes = own.s, own.x, own.covariance, own.slopes
    transposed = own.matrices[0]  # of the Jacobian, in which the errors stay as they are
    advance(model, s, u, x[LAST:], s, slopes)
    fill_transition(model, slopes, own.transition)
    for i in range(len(x)):
        for j in range(len(x)):
            transposed[i, j] = own.transition[j, i] if max(i, j) < LAST else (1.0 if i == j else 0.0)
    reach, excited = model.period * model.blend, False
    for joint in range(JOINTS):
        excited |= abs(s[JOINTS + joint]) > own.brisk[joint]
    for joint in range(JOINTS):
        rate = JOINTS + joint
        x[joint], x[rate], transposed[LAST + joint, rate] = s[joint], s[rate], model.period
        for i in range(LAST + JOINTS, len(x)):
            transposed[i, rate] = slopes[joint, SIZE + 1 + i - LAST - JOINTS] if excited else 0.0
        for i in range(LAST, len(x)):
            transposed[i, joint] = reach * transposed[i, rate]
    for i in range(0 if excited else LAST + JOINTS):  # nor may the other errors move through a correlation
        for j in range(LAST + JOINTS, len(x)):
            covariance[i, j] = covariance[j, i] = 0.0
    kalman.propagate(covariance, transposed, own.matrices[1])
    for i in range(LAST, len(x) if excited else LAST + JOINTS):
        covariance[i, i] += own.noise[i]


def observe(model: Model, own: Filter, u: float, angles: Array, measured: bool) -> None:
    """One tick of the filter. Unless `measured`, this tick's reading was missed."""
    s, x, covariance, period, reach = own.s, own.x, own.covariance, model.period, model.period * model.blend
    _predict(model, own, u)
    for joint in range(JOINTS):
        rate = JOINTS + joint
        by_rate, by_input = s[rate] / own.doubling[joint], u / own.doubling[JOINTS]
        noise = own.noise[rate] * (1 + by_rate * by_rate + by_input * by_input)
        if measured:  # a push is a jump in the rate, a tick ago. Allowing for it keeps it out of the errors
            innovation, expected = angles[joint] - x[joint], covariance[joint, joint] + own.variances[joint]
            expected = max(expected, LEAST_PUSH * own.variances[joint])
            if innovation * innovation > GATE * (expected + period * period * own.pushes[joint]):
                own.pushes[joint] = PUSH_SHARE * (innovation / period) ** 2
        push = own.pushes[joint]
        own.pushes[joint] *= own.calming
        covariance[joint, joint] += reach * reach * noise + period * period * push
        covariance[joint, rate] += reach * noise + period * push
        covariance[rate, joint] += reach * noise + period * push
        covariance[rate, rate] += noise + push
    for joint in range(JOINTS if measured else 0):
        kalman.take_in(x, covariance, joint, angles[joint], own.variances[joint], own.matrices[0, 0])
    for i in range(len(x)):
        x[i] = min(own.bounds[1, i], max(own.bounds[0, i], x[i]))
        if i < LAST:
            s[i] = x[i]
