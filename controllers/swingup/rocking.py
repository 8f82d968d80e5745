"""Raising a single joint, whose input may be too weak to lift it in one go."""

import math
from collections.abc import Callable

import numpy as np

from qube_rt.rt_core.protocols import Setup

POINTS = 65  # at which the potential energy is kept, over a turn
FULL_INPUT = 0.05  # the missing share of the energy from which the input is at its limit
CATCH, CATCHABLE, RELEASE = (
    1.0,
    0.5,
    2.0,
)  # in the joint's scale: its angle, its unstable mode, and its angle again


def needs_rocking(setup: Setup) -> bool:
    plant = setup.plant
    return plant.needs_raising and plant.wraps == plant.joints[:1] == plant.joints and not setup.handed_over


class Rocking:
    """Pumps in the energy of the target. `drift_and_gain` gives f and g in q'' = f + g u, for a state."""

    raised_by = "energy law"

    def __init__(self, setup: Setup, drift_and_gain: Callable[[list[float]], tuple[float, float]]) -> None:
        self._plant, top = setup.plant, setup.plant.target[0]
        self._angles, step = np.linspace(-math.pi, math.pi, POINTS, retstep=True)
        drifts = [drift_and_gain([top + angle + step / 2, 0.0])[0] for angle in self._angles[:-1]]
        work = np.cumsum([0.0, *drifts]) * step
        self._potential = work[POINTS // 2] - work
        self._full = FULL_INPUT * float(np.ptp(self._potential))
        self._strongest = math.copysign(setup.limits.voltage, drift_and_gain([top, 0.0])[1])
        self.reset()

    def reset(self) -> None:
        self.is_balancing = False

    def __call__(self, x: list[float]) -> float | None:
        """The input that raises it, or None while a balancer should have it."""
        angle, rate, scale = x[0] - self._plant.target[0], x[1], self._plant.scales[0]
        if self.is_balancing:
            self.is_balancing = abs(angle) < RELEASE * scale
        else:
            mode = angle + rate * self._plant.time_scale
            self.is_balancing = abs(angle) < CATCH * scale and abs(mode) < CATCHABLE * scale
        if self.is_balancing:
            return None
        energy = rate**2 / 2 + float(np.interp(angle, self._angles, self._potential))
        return self._strongest * math.copysign(1.0, rate) * max(-1.0, min(1.0, -energy / self._full))
