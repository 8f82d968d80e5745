"""The kinds of plant and their state conventions."""

import math
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
# Arithmetic on a Value serves one rig in the loop and a whole batch in training.
Value = TypeVar("Value", float, Array)

PERIODS = (1e-4, 0.5)  # s: the shortest and the longest that any loop has
COUNTS_PER_TURN = 2048


@dataclass(frozen=True)
class Plant:
    """A state is the joints' angles, then their rates. The motor drives the first joint."""

    name: str
    joints: tuple[str, ...]
    rest: tuple[float, ...]
    input_unit: str

    @property
    def states(self) -> tuple[str, ...]:
        return (*self.joints, *(f"{joint}_dot" for joint in self.joints))

    @property
    def units(self) -> dict[str, str]:
        """Of a tick's columns, where they have one."""
        angles = (*self.joints, *(f"{joint}_raw" for joint in self.joints), "reference")
        units = dict.fromkeys(self.states, "rad/s") | dict.fromkeys(angles, "rad") | {"current": "A"}
        return (
            units
            | dict.fromkeys(("u", "u_request"), self.input_unit)
            | dict.fromkeys(("dt", "lateness", "busy"), "s")
        )


FURUTA = Plant("furuta", ("theta", "alpha"), (0.0, math.pi, 0.0, 0.0), "V")
DISK = Plant("disk", ("q",), (0.0, 0.0), "V")
LINK = Plant("link", ("q",), (0.0, 0.0), "N m")
PLANTS = {plant.name: plant for plant in (FURUTA, DISK, LINK)}


def wrap(angle: Value) -> Value:
    """The same angle within ±π."""
    return (angle + math.pi) % math.tau - math.pi
