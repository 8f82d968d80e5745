"""Turning the arm back just before the safety layer would have to stop the run."""

from qube_rt.models.brake import ModelBrake
from qube_rt.rt_core.protocols import Setup

MARGIN = 0.05  # share of the arm's limit


class KeepClear:
    def __init__(self, setup: Setup) -> None:
        self._brake, self._limit = ModelBrake(setup), setup.limits.voltage
        self._allowed = (1 - MARGIN) * min(setup.limits.arm, self._brake.allowed)

    def __call__(self, x: list[float], last_u: float, request: float) -> float:
        """`request`, or a braking voltage if the arm could not be halted in time after it."""
        if self._brake.reach(x, last_u, max(-self._limit, min(self._limit, request))) > self._allowed:
            return self._brake.voltage(x[0], x[len(x) // 2])
        return request
