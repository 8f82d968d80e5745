"""The Qube with its inertia disk."""

from typing import Any

from qube_rt.models.plants.motor import motor_current, with_dry_friction
from qube_rt.rt_core.plant import Joints


class Disk:
    joints = ("q",)
    input_unit, input_limit = "V", 8.0
    speed_limit = 150.0
    units, scales, time_scale = ("rad",), (1.0,), 0.1
    # The Servo 2's datasheet, with typical friction and dead band. J is rotor, hub and disk together.
    parameters = {"Rm": 8.4, "km": 0.042, "dead_band": 0.1, "coulomb": 1e-4, "J": 2.09e-5, "b": 0.0}
    spread = {"Rm": 0.2, "J": 0.2, "b": (0.5, 2.0), "coulomb": (0.5, 2.0), "dead_band": (0.5, 2.0)}
    current = staticmethod(motor_current)

    @staticmethod
    def accelerations(q: Joints, v: Joints, u: float, p: Any, push: Joints) -> Joints:
        torque = p.km * motor_current(u, v[0], p) - p.b * v[0] + push[0]
        return (with_dry_friction(torque, p.J, v[0], p.coulomb) / p.J,)

    @staticmethod
    def fastest_rate(p: Any) -> float:
        return float((p.km**2 / p.Rm + p.b) / p.J)

    defaults: dict[str, Any] = {
        # Controllers
        "lqr.Q": (5.0, 0.01),
        "pid.saturating_error": 2.0,
        "gp-fl.rate": 15.0,
        "koopman-mpc.linear": {"horizon": 20, "Q": (30.0, 0.02), "S": 3.0},
        "et-irl.Q": (25.0, 0.02),
        "et-irl.start": (2.0, 0.05),
        "et-irl.scales": (0.5, 10.0),
        "et-irl.fence_sigmas": 4.0,
        "et-irl.bandwidth": 80.0,
        "et-irl.min_change": 0.03,
        "et-irl.probe": 2.5,
        "et-irl.probe_holds": (0.1, 0.6),
        "et-irl.integral": 20.0,
        "et-irl.decay": 1.0,
        "et-irl.timeout": 10.0,
        # Trials and models
        "push.nudge": 0.01,
        "push.strongest": 0.02,
        "fit.held": ("km", "Rm"),
        "coverage.spans": {"q_dot": 100.0},
        "coverage.planes": (("q_dot", "u"),),
        "gp.smoothing": 0.05,
        # Observers
        "koopman-mpc.rate_errors": (0.1, 0.02),
        "et-irl.input_parameters": ("Rm", "km", "J"),
    }
