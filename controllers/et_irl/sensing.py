"""All that et-irl knows of a rig: how the input acts on it, and what the encoders show."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from qube_rt.models.compiled import compiled
from qube_rt.models.data.smoothing import margin, triangle
from qube_rt.models.physics.friction import FADE_RATE
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array, Plant
from qube_rt.rt_core.protocols import Setup

# The parameters that g depends on. The others belong to f, and are never read.
INPUT_PARAMETERS = {
    "furuta": ("Rm", "km", "Jr", "Jp", "mp", "r", "l"),
    "disk": ("Rm", "km", "J"),
    "link": ("J",),
}
UNKNOWN_RATE, UNKNOWN_LOAD = 10.0, 0.1  # at the start: rad/s, and f as a share of what the input can do
SIGN_VOLTS = 0.15  # about a dead band's width
COUNT_VARIANCE = (math.tau / COUNTS_PER_TURN) ** 2 / 12


class InputPath:
    """The gain g from the input to the joints' accelerations, and the latency on the way."""

    def __init__(self, setup: Setup) -> None:
        known = INPUT_PARAMETERS[setup.plant.name]
        blank = dict.fromkeys(setup.parameters, 0.0) | {name: setup.parameters[name] for name in known}
        self._model, self._pendulum = SmoothModel(setup.plant.name, blank), setup.plant.name == "furuta"
        self._whole, self._part = divmod(setup.latency / setup.period, 1.0)
        self._fixed = [] if self._pendulum else self._model.derivative([0.0, 0.0], 1.0)[1:]
        self.at_zero = np.array(self.gain([0.0, 0.0]))

    def gain(self, angles: Sequence[float]) -> list[float]:
        if not self._pendulum:
            return self._fixed
        x = [0.0, angles[1], 0.0, 0.0]
        on, off = self._model.derivative(x, 1.0), self._model.derivative(x, 0.0)
        return [on[2] - off[2], on[3] - off[3]]

    def reset(self, u: float) -> None:
        self._inputs = deque([u] * (int(self._whole) + 2), maxlen=int(self._whole) + 2)

    def arrived(self, last_u: float) -> float:
        """The mean input over the period that has just ended."""
        self._inputs.append(last_u)
        return self._part * self._inputs[0] + (1 - self._part) * self._inputs[1]


class Observer:
    """A Kalman filter for each joint's q'' = f + g u, in which f is an unknown that drifts.

    One count in 10 ms is 0.3 rad/s. A plain difference would hide a bound on a rate, and trigger on noise.
    """

    def __init__(self, bandwidth: float, period: float, largest_acceleration: float) -> None:
        motion = np.array([[1, period, period**2 / 2], [0, 1, period], [0, 0, 1]])
        jerk = np.array([period**2 / 6, period / 2, 1])
        drift = COUNT_VARIANCE * period**2 * bandwidth**6 * np.outer(jerk, jerk)
        covariance = np.diag([COUNT_VARIANCE, UNKNOWN_RATE**2, (UNKNOWN_LOAD * largest_acceleration) ** 2])
        spreads = []
        self._gains: list[
            list[float]
        ] = []  # they do not depend on the data, and settle within a few time constants
        for _ in range(math.ceil(6 / (bandwidth * period)) + 3):
            covariance = motion @ covariance @ motion.T + drift
            gain = covariance[0] / (covariance[0, 0] + COUNT_VARIANCE)
            covariance -= np.outer(gain, covariance[0])
            self._gains.append(gain.tolist())
            spreads.append(covariance[1, 1] ** 0.5)
        self.spread = float(spreads[-1])  # of a rate, once they have
        self._doubts = [0.0] + [spread - self.spread for spread in spreads]

    def reset(self, x: list[float]) -> None:
        joints = len(x) // 2
        self.x, self.f, self._ticks = list(x), [0.0] * joints, 0

    def modest(self) -> list[float]:
        """The state, with rates taken towards zero by as much as the first few ticks leave in doubt."""
        joints, doubt = len(self.f), self._doubts[self._ticks]
        return self.x[:joints] + [rate - max(-doubt, min(doubt, rate)) for rate in self.x[joints:]]

    def update(self, angles: Sequence[float], g: Sequence[float], u: float, dt: float) -> None:
        self._ticks = min(self._ticks + 1, len(self._gains))
        on_angle, on_rate, on_f = self._gains[self._ticks - 1]
        x, f, joints = self.x, self.f, len(g)
        for joint in range(joints):
            change = (f[joint] + g[joint] * u) * dt
            expected = x[joint] + (x[joints + joint] + change / 2) * dt
            surprise = angles[joint] - expected
            x[joint] = expected + on_angle * surprise
            x[joints + joint] += change + on_rate * surprise
            f[joint] += on_f * surprise


@compiled
def _slide(window: Array, weights: Array, before: Array, now: Array, period: float, has_motor: bool) -> Array:
    """`now` is the angles, g and u. It becomes `before`."""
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
    """The recent past for learning. States, g and the input pass through the same centred filter, so none lags."""

    def __init__(self, plant: Plant, period: float, reach: float) -> None:
        joints = len(plant.joints)
        self._weights, self._period = triangle(margin(period, reach)), period
        self._window, self._before = np.zeros((len(self._weights), 3 * joints + 3)), np.zeros(joints)
        self._has_motor = plant.input_unit == "V"  # the link is driven by a torque
        self.reset()
        self.update([0.0] * joints, [0.0] * joints, 0.0)  # loads the compiled code before the first tick
        self.reset()

    def reset(self) -> None:
        self._missing = len(self._window) + 1

    def update(self, angles: list[float], g: list[float], u: float) -> Array | None:
        """The state, g, u and the signs of u and of the first rate, as they were a reach ago."""
        now = np.array([*angles, *g, u])
        smooth = _slide(self._window, self._weights, self._before, now, self._period, self._has_motor)
        self._missing = max(0, self._missing - 1)
        return None if self._missing else smooth
