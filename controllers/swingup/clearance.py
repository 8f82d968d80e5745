"""Turning the arm back just before the safety layer would have to stop the run."""

from qube_rt.models.physics.brake import ModelBrake
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.protocols import Setup

SPEED_SHARE = 0.75


class KeepClear:
    """A safety filter that keeps the arm clear of its limit, by the share `margin` of that limit."""

    def __init__(self, setup: Setup, margin: float = 0.05) -> None:
        self._brake, self._limits = ModelBrake(setup), setup.limits
        self._allowed = (1 - margin) * min(setup.limits.arm, self._brake.allowed)
        self._gain = SmoothModel(setup.plant.name, setup.parameters).drift_and_gain(setup.plant.rest)[1]

    def __call__(self, x: list[float], last_u: float, request: float) -> float:
        """`request`, or a braking voltage if the arm could not be halted in time after it."""
        rate, volts = x[len(x) // 2], self._limits.voltage
        if self._brake.reach(x, last_u, max(-volts, min(volts, request))) > self._allowed:
            return self._brake.voltage(x[0], rate)
        speeds_up = self._gain * request * rate > 0
        return 0.0 if abs(rate) > SPEED_SHARE * self._limits.speed and speeds_up else request
