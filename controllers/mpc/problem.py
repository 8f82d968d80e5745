"""What the solver is given: a cost with its limits, a plan to improve, and room to work in.

A state `s` is the positions, the rates, the past inputs (newest first), and then any that a model keeps for itself.
"""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.models.compiled import inlined
from qube_rt.rt_core.plant import Array

RESERVE_TICKS = 5


class Objective(NamedTuple):
    """The cost and the limits.

    The positions, the rates and then the input are measured from `goal + slope × reference`. `weights` are on the
    positions and rates, `effort` on the input, and `smoothness` on its change. For the last state the matrix
    `terminal` replaces `weights`. That suits small errors, so beyond `knee` its cost grows only as a logarithm.
    `wall` penalises the first joint's position, predicted `lead` seconds ahead, beyond `arm_limit`, and `walls` each
    state's error beyond its `limits`. The estimated disturbances decay by the factor `fade` each step.

    With `surplus`, a plan keeps the inputs that it wanted before they were cut to the limits. Its feedback then takes
    an input off its limit only when the state calls for that.
    """

    weights: Array
    effort: float
    smoothness: float
    terminal: Array
    goal: Array
    slope: Array
    voltage: float
    voltage_step: float
    reserve: float
    wall: float
    arm_limit: float
    lead: float
    walls: Array
    limits: Array
    fade: float = 1.0
    surplus: bool = False
    knee: float = math.inf


class Rollout(NamedTuple):
    """States `s[step]`, inputs `u[step]`, and the feedback about them."""

    s: Array
    u: Array
    gains: Array

    @classmethod
    def blank(cls, horizon: int, size: int, hidden: int = 0) -> "Rollout":
        return cls(np.zeros((horizon + 1, size + hidden)), np.zeros(horizon), np.zeros((horizon, size)))

    def take(self, other: "Rollout") -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine[:] = theirs


class Workspace(NamedTuple):
    """The solver allocates nothing. `s`, `u` and `slopes` are the plan's before it was improved."""

    s: Array
    u: Array
    slopes: Array
    steps: Array
    errors: Array
    vectors: Array
    matrices: Array
    transition: Array

    @classmethod
    def like(cls, plan: Rollout, joints: int, errors: int) -> "Workspace":
        horizon, size = plan.gains.shape
        slopes, span = (horizon, joints, size + 1 + errors - joints), size + 1
        shapes = plan.s.shape, horizon, slopes, horizon, errors, (4, span), (3, span, span), (size, span)
        return cls(*map(np.zeros, shapes))


@inlined
def input_limits(voltage: float, voltage_step: float, reserve: float, tick: int) -> tuple[float, float]:
    """The largest input and change. Later ticks leave a reserve, for feedback against model errors."""
    share = 1 - reserve * min(tick / RESERVE_TICKS, 1.0)
    return share * voltage, share**2 * voltage_step
