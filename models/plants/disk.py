"""The Qube with its inertia disk."""

from typing import Any

from qube_rt.models.plants.motor import motor_current, with_dry_friction
from qube_rt.rt_core.plant import Joints


class Disk:
    joints = ("q",)
    input_unit, input_limit = "V", 8.0
    speed_limit = 150.0
    # The Servo 2's datasheet, with typical friction and dead band. J is rotor, hub and disk together.
    parameters = {"Rm": 8.4, "km": 0.042, "dead_band": 0.1, "coulomb": 1e-4, "J": 2.09e-5, "b": 0.0}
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
        #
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
