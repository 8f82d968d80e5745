"""A single link under gravity, driven by a torque. It hangs at q = 0, and exists only in simulation."""

from math import pi, sin
from typing import Any

from qube_rt.rt_core.plant import GRAVITY, Joints


class Link:
    joints = ("q",)
    input_unit, input_limit = "N m", 8.0
    speed_limit = 10.0
    parameters = {"J": 1.0, "M": 1.0, "l": 0.5, "D": 2.0}

    @staticmethod
    def accelerations(q: Joints, v: Joints, u: float, p: Any, push: Joints) -> Joints:
        return ((u + push[0] - p.M * GRAVITY * p.l * sin(q[0]) - p.D * v[0]) / p.J,)

    @staticmethod
    def fastest_rate(p: Any) -> float:
        return float(max(p.D / p.J, (10 * p.M * p.l / p.J) ** 0.5))

    defaults: dict[str, Any] = {
        # Controllers
        #
        # Trials and models
        "push.nudge": 20.0,
        "push.strongest": 40.0,
        "fit.held": ("l",),
        "gp.smoothing": 0.12,
        "koopman.slowness": 5,
        "linearize.up": (pi, 0.0),
        # Observers
        "koopman-mpc.rate_errors": (0.003, 0.0005),
        "et-irl.input_parameters": ("J",),
    }
