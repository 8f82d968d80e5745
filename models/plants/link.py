"""A single link under gravity, driven by a torque. It hangs at q = 0, and exists only in simulation."""

from math import pi, sin
from typing import Any

from qube_rt.rt_core.plant import GRAVITY, Joints


class Link:
    joints = ("q",)
    input_unit, input_limit = "N m", 8.0
    speed_limit = 10.0
    parameters = {"J": 1.0, "M": 1.0, "l": 0.5, "D": 2.0}
    spread = {"J": 0.2, "D": (0.5, 2.0)}
    units, scales, time_scale = ("rad",), (1.0,), 0.1  # it is slower, but gets the same trials as the Qube

    @staticmethod
    def accelerations(q: Joints, v: Joints, u: float, p: Any, push: Joints) -> Joints:
        return ((u + push[0] - p.M * GRAVITY * p.l * sin(q[0]) - p.D * v[0]) / p.J,)

    @staticmethod
    def fastest_rate(p: Any) -> float:
        return float(max(p.D / p.J, (10 * p.M * p.l / p.J) ** 0.5))

    defaults: dict[str, Any] = {
        # Controllers
        "lqr.Q": (400.0, 10.0),
        "pid.saturating_error": 0.25,
        "collect.longest_hold": 1.0,  # s: it is too slow to respond to noise that changes every tick
        "koopman-mpc.linear": {"horizon": 50, "Q": (100.0, 2.0), "S": 0.1},
        "et-irl.Q": (0.2, 0.2),  # Q, R and the bounds are the paper's
        "et-irl.R": 10.0,
        "et-irl.bounds": (1.0, 1.0),
        "et-irl.start": (0.0, 0.1),
        "et-irl.scales": (1.0, 1.0),
        "et-irl.edges": (0.98, 0.98),
        # These bring the critic to eight features, and shape V where the link is about to fall too fast.
        "et-irl.shaping": ((0, 1, 3, 0), (0, 0, 3, 1), (0, 0, 6, 2), (0, 0, 5, 3), (0, 0, 2, 6)),
        "et-irl.fence_sigmas": 1.5,
        "et-irl.bandwidth": 18.0,
        "et-irl.smoothing": 0.06,
        "et-irl.min_change": 0.02,
        "et-irl.max_interval": 0.5,
        "et-irl.probe": 1.5,
        "et-irl.probe_holds": (0.5, 2.0),
        "et-irl.slow_share": 3.5,
        "et-irl.integral": 2.5,
        "et-irl.duration": 300.0,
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
