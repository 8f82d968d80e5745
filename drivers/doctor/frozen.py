"""Telling an arm that is held from one whose encoder has stopped. Neither gives a count."""

from collections.abc import Mapping

import numpy as np

from qube_rt.drivers.doctor.shake import GRAVITY, LOWEST_CURRENT
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Observation

WINDOW = 0.12  # s
ACCELERATION = 4.0  # rad/s²: several times what the pendulum's counts can feign
SPEED_GAIN, CURRENT_TIME = 2.5, 0.05  # rad/s of back-EMF; s over which the current is smoothed
RESISTANCE_ERROR = 0.15


class FrozenWatch:
    """`fitted` are the rig's parameters and its `current_scale`, as the shaking showed them."""

    def __init__(self, fitted: Mapping[str, float]) -> None:
        self._p, self._angle = fitted, np.nan
        self._swing: list[tuple[float, float]] = []  # time and α, since the last count
        self._drive: list[tuple[float, float]] = []  # volts past the dead band, and current, since then

    def moves_unseen(self, now: Observation) -> bool:
        angle, alpha = now.reading.angles
        if angle != self._angle:
            self._angle, self._swing, self._drive = angle, [], []
        self._swing = [*self._swing[-round(WINDOW / now.period) :], (now.t, alpha)]
        self._drive.append((max(abs(now.last_u) - self._p["dead_band"], 0.0), abs(now.reading.current)))
        return self._pendulum_is_driven(now.period) or self._back_emf_grows(now.period)

    def _pendulum_is_driven(self, period: float) -> bool:
        """The pendulum's equation, integrated twice, gives the arm's angle."""
        if len(self._swing) <= round(WINDOW / period):
            return False
        p, (t, alpha) = self._p, np.transpose(self._swing)
        t, swing = t - t[0], np.unwrap(alpha)

        def integral(y: Array) -> Array:
            return np.append(0.0, np.cumsum(np.diff(t) * (y[1:] + y[:-1]) / 2))

        weight = p["mp"] * GRAVITY * p["l"] * np.sin(swing)
        moment = p["Jp"] * swing + integral(p["bp"] * swing - integral(weight))
        return bool(abs(2 * np.polyfit(t, moment, 2)[0]) > ACCELERATION * p["mp"] * p["r"] * p["l"])

    def _back_emf_grows(self, period: float) -> bool:
        """A held motor's current follows its voltage. That of one gaining speed falls behind."""
        p, count = self._p, round(CURRENT_TIME / period)
        if len(self._drive) < 2 * count or p["current_scale"] < LOWEST_CURRENT:
            return False
        volts, current = np.median(self._drive[-count:], axis=0) - np.median(self._drive[:count], axis=0)
        back_emf = volts - p["Rm"] * current / p["current_scale"]
        return bool(back_emf > SPEED_GAIN * p["km"] + RESISTANCE_ERROR * abs(volts))
