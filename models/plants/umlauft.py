"""The example plant of Umlauft and Hirche's paper on feedback linearisation with Gaussian processes."""

from math import exp, sin
from typing import Any

from qube_rt.rt_core.plant import Joints


class Umlauft:
    joints = ("q",)
    input_unit, input_limit, speed_limit = "N m", 50.0, 50.0
    units, scales, time_scale = ("rad",), (1.0,), 0.1
    parameters = {"bias": 1.0, "ripple": 0.5}  # of the drift f, and of the input's gain g
    spread: dict[str, float] = {}

    @staticmethod
    def accelerations(q: Joints, v: Joints, u: float, p: Any, push: Joints) -> Joints:
        drift = p.bias - sin(q[0]) + 0.5 / (1 + exp(-v[0] / 10))
        return (drift + (1 + p.ripple * sin(v[0] / 2)) * u + push[0],)
