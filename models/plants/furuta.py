"""The Qube with its pendulum. docs/rigs.md has the equations and the meaning of each parameter."""

from math import cos, pi, sin
from typing import Any

from qube_rt.models.plants.motor import motor_current, with_dry_friction
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.plant import GRAVITY, Joints

MAX_TIP_MASS = 0.2  # kg: far more than the motor can raise, and less than any figure in grams


class Furuta:
    joints, wraps = ("theta", "alpha"), ("alpha",)
    rest, target = (0, pi), (0, 0)
    input_unit, input_limit = "V", 8.0
    travel, hard_stop, homed = 1.92, 2.4, True
    units, scales, time_scale = ("rad", "rad"), (1.0, 1.0), 0.1
    # A real Servo 2: the `train` recordings of van Esch, Bonassi and Schön (arXiv:2408.12266, MIT licence).
    # docs/twin.md has the commands that fit these. km, mp and l set the scale, and bp was held too.
    parameters = {
        "Rm": 9.7862,
        "km": 0.042,
        "dead_band": 0.11045,
        "coulomb": 0.00022676,
        "Jr": 0.00027751,
        "br": 0.00018045,
        "Jp": 0.00012557,
        "mp": 0.024,
        "r": 0.084852,
        "l": 0.0645,
        "bp": 1e-06,
        "ks": 0.001744,
        "theta0": 0.0016357,
    }
    extras = ("tip_mass", "tip_distance")
    signed = ("theta0",)
    spread: dict[str, Any] = {"Rm": 0.2, "Jr": 0.2, "Jp": 0.05, "theta0": 0.5}
    spread |= dict.fromkeys(("br", "bp", "coulomb", "ks", "dead_band"), (0.5, 2.0))
    current = staticmethod(motor_current)

    @staticmethod
    def with_extras(p: Any, tip_mass: float = 0.0, tip_distance: float | None = None) -> dict[str, float]:
        """A point mass on the pendulum. A uniform rod's tip is twice as far out as its centre of mass."""
        mass = number("tip_mass, in kg,", tip_mass, 0, MAX_TIP_MASS)
        distance = 2 * p.l if tip_distance is None else number("tip_distance, in m,", tip_distance, 0, 1)
        return {
            "mp": p.mp + mass,
            "l": p.l + (distance - p.l) * mass / (p.mp + mass),
            "Jp": p.Jp + mass * distance**2,
            "Jr": p.Jr + mass * p.r**2,
        }

    @staticmethod
    def accelerations(q: Joints, v: Joints, u: float, p: Any, push: Joints) -> Joints:
        s, c, m = sin(q[1]), cos(q[1]), p.mp * p.r * p.l
        torque = p.km * motor_current(u, v[0], p) - p.br * v[0] + push[0]
        on_arm = torque - 2 * p.Jp * s * c * v[0] * v[1] - m * s * v[1] * v[1] - p.ks * (q[0] - p.theta0)
        on_pendulum = p.Jp * s * c * v[0] * v[0] + p.mp * GRAVITY * p.l * s - p.bp * v[1] + push[1]
        # Eliminate α'' from the two equations.
        lever = m * c / p.Jp
        inertia = p.Jr + (p.Jp * s * s - m * c * lever)
        arm = with_dry_friction(on_arm + lever * on_pendulum, inertia, v[0], p.coulomb) / inertia
        return arm, on_pendulum / p.Jp + lever * arm

    @staticmethod
    def fastest_rate(p: Any) -> float:
        least = (p.mp * p.r * p.l) ** 2 / p.Jp
        if (inertia := p.Jr - least) <= 0:
            raise InputError(
                f"Jr must be above (mp r l)²/Jp = {least:.3g}. It is the arm's inertia including mp r², "
                "and Jp is taken about the pivot"
            )
        return float(max((p.km**2 / p.Rm + p.br) / inertia, (p.ks / inertia) ** 0.5, p.bp / p.Jp))

    defaults: dict[str, Any] = {
        # Controllers
        "lqr.Q": (5.0, 30.0, 0.1, 0.1),
        "pid.saturating_error": 2.0,
        "koopman-mpc.bilinear": {
            "horizon": 60,
            "Q": (25.0, 25.0, 0.25, 0.1),
            "R": 0.2,
            "S": 0.5,
            "wall": 2000.0,
            "reserve": 0.1,
        },
        "koopman-mpc.linear": {"horizon": 40, "Q": (30.0, 30.0, 0.3, 0.3), "S": 3.0, "reserve": 0.4},
        "et-irl.start": (-2.0, 35.0, -1.5, 3.0),  # Quanser's
        "et-irl.scales": (0.5, 0.1, 2.0, 2.0),
        "et-irl.edges": (0.6, 0.6, 0.2, 0.2),  # a steep barrier on the arm's rate would topple the pendulum
        "et-irl.bandwidth": 67.0,
        "et-irl.min_change": 0.11,
        "et-irl.max_interval": 0.05,
        "et-irl.probe_holds": (0.1, 1.2),
        "et-irl.slow_share": 0.4,
        "et-irl.integral": -0.5,
        "et-irl.decay": 1.0,
        # Trials and models
        "push.nudge": 0.003,  # N m: plain to see in a live run
        "push.strongest": 0.012,  # N m, for 50 ms of the push trial
        "fit.held": ("km", "mp", "l"),
        "coverage.spans": {"theta": 1.5, "alpha": pi, "theta_dot": 10.0, "alpha_dot": 22.0},  # a swing-up's
        "coverage.planes": (("theta", "theta_dot"), ("alpha", "alpha_dot"), ("alpha", "u")),
        "gp.smoothing": 0.02,
        # Observers
        "koopman-mpc.rate_errors": (0.06, 0.004),
        "et-irl.input_parameters": ("Rm", "km", "Jr", "Jp", "mp", "r", "l"),
    }
