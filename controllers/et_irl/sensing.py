"""All that et-irl knows of a rig: how the input acts on it, and what the encoders show."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from qube_rt.models import kalman
from qube_rt.models.compiled import compiled
from qube_rt.models.data.smoothing import margin, triangle
from qube_rt.models.physics.friction import FADE_RATE
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array, Plant
from qube_rt.rt_core.protocols import Setup

# Standard deviations at the start: of a rate in rad/s on the Qube, and of f as a share of what the input can do.
INITIAL_RATE_STD, INITIAL_LOAD_STD = 10.0, 0.1
SIGN_VOLTS = 0.15  # V over which the sign of the input is smoothed: about a dead band's width
SMALL_LOAD = 0.03  # of the input's limit: a smaller load at the target is left to the feedback


class InputPath:
    """The gain g from the input to the joints' accelerations, and the latency on the way.

    Angles are taken from the target, and inputs from the one that is `holding` the plant there.
    A plant may list the parameters that g depends on. The others belong to f, and are then never read.
    """

    def __init__(self, setup: Setup) -> None:
        known = setup.plant.default("et-irl.input_parameters", setup.parameters)
        parameters = dict.fromkeys(setup.parameters, 0.0) | {name: setup.parameters[name] for name in known}
        self._model, self._pendulum = SmoothModel(setup.plant.name, parameters), setup.plant.has_pendulum
        self._whole, self._part = divmod(setup.latency / setup.period, 1.0)
        self._target, limit = setup.plant.target, setup.plant.input_limit
        self._probe = 1.0 if setup.plant.has_motor else limit / 2
        self._fixed = [] if self._pendulum else [self._model.drift_and_gain(self._target)[1]]
        self.at_zero = np.array(self.gain([0.0, 0.0]))
        holding = self._model.holding_input(self._target)
        self.holding = holding if abs(holding) > SMALL_LOAD * limit else 0.0

    def gain(self, angles: Sequence[float]) -> list[float]:
        """g at these angles. It varies with a pendulum's angle, and is taken to be constant for a single joint."""
        if not self._pendulum:
            return self._fixed
        x = [self._target[0], self._target[1] + angles[1], 0.0, 0.0]
        on, off = self._model.derivative(x, self._probe), self._model.derivative(x, 0.0)
        return [(on[2] - off[2]) / self._probe, (on[3] - off[3]) / self._probe]

    def reset(self, u: float) -> None:
        self._inputs = deque([u] * (int(self._whole) + 2), maxlen=int(self._whole) + 2)

    def arrived(self, last_u: float) -> float:
        """The mean input over the period that has just ended."""
        self._inputs.append(last_u)
        return self._part * self._inputs[0] + (1 - self._part) * self._inputs[1] - self.holding


class DriftObserver:
    """A Kalman filter for each joint's q'' = f + g u, in which f is an unknown that drifts.

    One count in 10 ms is 0.3 rad/s. A plain difference would hide a bound on a rate, and trigger on noise.
    The gains do not depend on the data, so they are computed ahead, for the few time constants in which they settle.
    """

    def __init__(self, plant: Plant, bandwidth: float, period: float, largest_acceleration: float) -> None:
        # The filter is designed for the first joint, in units in which one of its counts is as large as the Qube's.
        units = [count / (math.tau / COUNTS_PER_TURN) for count in plant.resolution]
        transposed = np.array([[1, period, period**2 / 2], [0, 1, period], [0, 0, 1]]).T.copy()
        jerk = np.array([period**2 / 6, period / 2, 1])
        process_noise = kalman.COUNT_NOISE * period**2 * bandwidth**6 * np.outer(jerk, jerk)
        load_std = INITIAL_LOAD_STD * largest_acceleration / units[0]
        rate_std = INITIAL_RATE_STD * plant.scales[0] / plant.slowness / units[0]
        covariance = np.diag([kalman.COUNT_NOISE, rate_std**2, load_std**2])
        gains, rate_stds = np.zeros((math.ceil(6 / (bandwidth * period)) + 3, 3)), []
        for gain in gains:
            kalman.predict(covariance, transposed, process_noise)
            kalman.correct(gain, covariance, np.ones(1))  # from zero, an innovation of 1 leaves the gain
            rate_stds.append(math.sqrt(covariance[1, 1]))
        self._gains: list[list[float]] = gains.tolist()
        self.spread = rate_stds[-1] * units[0]  # the standard deviation of the first rate, once settled
        self._excess_stds = np.outer([0.0] + [std - rate_stds[-1] for std in rate_stds], units).tolist()

    def reset(self, x: list[float]) -> None:
        joints = len(x) // 2
        self.x, self.f, self._ticks = list(x), [0.0] * joints, 0

    def modest(self) -> list[float]:
        """The state, with each rate shrunk towards zero by the uncertainty that has yet to settle."""
        joints = len(self.f)
        rates = zip(self.x[joints:], self._excess_stds[self._ticks], strict=True)
        return self.x[:joints] + [rate - max(-excess, min(excess, rate)) for rate, excess in rates]

    def update(self, angles: Sequence[float], g: Sequence[float], u: float, dt: float) -> None:
        self._ticks = min(self._ticks + 1, len(self._gains))
        on_angle, on_rate, on_f = self._gains[self._ticks - 1]
        x, f, joints = self.x, self.f, len(g)
        for joint in range(joints):
            change = (f[joint] + g[joint] * u) * dt
            predicted = x[joint] + (x[joints + joint] + change / 2) * dt
            innovation = angles[joint] - predicted
            x[joint] = predicted + on_angle * innovation
            x[joints + joint] += change + on_rate * innovation
            f[joint] += on_f * innovation


@compiled
def _slide(window: Array, weights: Array, before: Array, now: Array, period: float, has_motor: bool) -> Array:
    """Add a row to the window and return its weighted mean. `now` is angles, g and u; `before` keeps the angles."""
    joints, width = len(now) // 2, window.shape[1]
    newest, smooth = np.zeros(width), np.zeros(width)
    for j in range(joints):
        newest[j], newest[joints + j] = (now[j] + before[j]) / 2, (now[j] - before[j]) / period
        newest[2 * joints + j], before[j] = now[joints + j], now[j]
    newest[-3] = now[-1]
    if has_motor:
        newest[-2] = max(-1.0, min(1.0, now[-1] / SIGN_VOLTS))
        newest[-1] = max(-1.0, min(1.0, newest[joints] / FADE_RATE))
    for age in range(len(window)):
        for i in range(width):
            window[age, i] = window[age + 1, i] if age + 1 < len(window) else newest[i]
            smooth[i] += weights[age] * window[age, i]
    return smooth


class Smoother:
    """Filters the data for learning. States, g and the input share one centred filter, so none lags another."""

    def __init__(self, plant: Plant, period: float, reach: float) -> None:
        joints = len(plant.joints)
        self._weights, self._period = triangle(margin(period, reach)), period
        self._window, self._before = np.zeros((len(self._weights), 3 * joints + 3)), np.zeros(joints)
        self._has_motor = plant.has_motor
        self.reset()
        self.update([0.0] * joints, [0.0] * joints, 0.0)  # loads the compiled code before the first tick
        self.reset()

    def reset(self) -> None:
        self._missing = len(self._window) + 1

    def update(self, angles: list[float], g: list[float], u: float) -> Array | None:
        """The state, g, u and the signs of u and of the first rate, as they were `reach` seconds ago."""
        now = np.array([*angles, *g, u])
        smooth = _slide(self._window, self._weights, self._before, now, self._period, self._has_motor)
        self._missing = max(0, self._missing - 1)
        return None if self._missing else smooth
