"""The Qube's DC motor and its dry friction, which the pendulum and the disk share."""

from math import copysign
from typing import Any

STICKING_TIME = 0.004  # dry friction halts a slow joint within about this long, and then holds it


def motor_current(u: float, rate: float, p: Any) -> float:
    return float((copysign(max(abs(u) - p.dead_band, 0.0), u) - p.km * rate) / p.Rm)


def with_dry_friction(torque: float, inertia: float, rate: float, coulomb: float) -> float:
    return torque - min(coulomb, max(-coulomb, torque + inertia * rate / STICKING_TIME))
