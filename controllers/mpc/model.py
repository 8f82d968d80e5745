"""A model as the solver takes it. Each kind has a module whose `change` gives the change in the rates over a step.

`change(model, x, out)` reads `x`: the positions, the rates, the past inputs, the input, and any hidden states.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qube_rt.models.physics.friction import Friction
from qube_rt.rt_core.plant import Array

# The errors that the observer estimates: a steady acceleration of each joint, then these, then a relative error in
# the acceleration of each joint but the first. They act as an extra input: a stronger motor, a first joint with less
# inertia, and an input that comes this share of a tick late.
STRENGTH, LIGHTNESS, DELAY = range(3)


def error_count(joints: int) -> int:
    return 2 * joints + 2


@dataclass(frozen=True)
class Source:
    """What a kind of model declares.

    Attributes:
        modules: The modules of its compiled code. The last defines `change`.
        data: What `change` finds as `model.data`.
        memory: How many past inputs it needs.
        latency: In s. A model that has learned the latency gives 0.
        friction: What the controller makes up for, because the model leaves it out.
        continuous: Whether it can take steps of any length.
        blend: The share of a step's change in a rate that moves the position in the same step.
        difference: The finite difference for its slopes, relative to each state's scale.
        decay: How much of the first joint's motion each hidden state remembers after a tick.
        work: The multiplications in one `change`, if they are many.
    """

    modules: tuple[str, ...]
    data: Any
    memory: int = 1
    latency: float = 0.0
    friction: Friction = field(default_factory=Friction)
    continuous: bool = False
    blend: float = 0.5
    difference: float = 1e-6
    decay: Array = field(default_factory=lambda: np.zeros(0))
    work: int = 0


class Model(NamedTuple):
    """A `Source` for steps of `period` s. `gain` is the first joint's acceleration for a unit of input."""

    data: Any
    period: float
    tick: float
    substeps: int
    blend: float
    gain: float
    differences: Array
    decay: Array
    x: Array  # scratch, like `changes`
    changes: Array
