"""A plant's motion in the Qube's units, in which the learning methods' numbers were chosen."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from qube_rt.rt_core.errors import number
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.plant import Array, Joints, Plant

QUBE_VOLTS, QUBE_PERIOD = 8.0, 0.01  # its usual limit, and its usual period in s
MAX_GAIN = 50.0  # rad/s² for a volt, where the Qube has 32. A stronger input gets a smaller volt


@dataclass(frozen=True)
class Units:
    """What stands for zero, a radian, a second and a volt on a plant. On a built-in one they change nothing.

    A trained file keeps its own, since an edit to a user's plant changes the plant's.
    """

    zeros: Joints
    radians: Joints
    second: float = 1.0
    volt: float = 1.0

    def __post_init__(self) -> None:
        for zero, _ in zip(self.zeros, self.radians, strict=True):
            number("a joint's zero", zero)
        for size in (*self.radians, self.second, self.volt):
            number("a unit's size", size, 1e-15)

    @classmethod
    def plain(cls, joints: int) -> "Units":
        return cls((0.0,) * joints, (1.0,) * joints)

    @classmethod
    def of(cls, plant: Plant) -> "Units":
        """A joint that wraps stays in rad. The first joint's limits are about 0, so unless it wraps, so is it."""
        if not is_own(plant.name):
            return cls.plain(len(plant.joints))
        wraps = [joint in plant.wraps for joint in plant.joints]
        zeros = tuple(plant.target[i] if i or wraps[i] else 0.0 for i in range(len(wraps)))
        radians = tuple(1.0 if wraps[i] else plant.scales[i] for i in range(len(wraps)))
        return cls(zeros, radians, plant.slowness, 1.0 if plant.has_motor else plant.input_limit / QUBE_VOLTS)

    @classmethod
    def from_stored(cls, entries: dict[str, object] | None, joints: int) -> "Units":
        """A file with no entries is a built-in plant's."""
        units = cls.plain(joints) if entries is None else msgspec.convert(entries, cls)
        if len(units.zeros) != joints:
            raise ValueError("its units do not fit its plant")
        return units

    @cached_property
    def centre(self) -> Array:
        return np.concatenate([self.zeros, np.zeros(len(self.zeros))])

    @cached_property
    def sizes(self) -> Array:
        """Of each entry of the state."""
        return np.concatenate([self.radians, np.divide(self.radians, self.second)])

    def scaled(self, x: Array) -> Array:
        """The plant's states, in these units."""
        return (x - self.centre) / self.sizes

    def unscaled(self, x: Array) -> Array:
        return x * self.sizes + self.centre


def stride(plant: Plant, period: float) -> int:
    """How many ticks are to this plant what one usual tick is to the Qube."""
    return max(1, round(plant.slowness * QUBE_PERIOD / period)) if is_own(plant.name) else 1


def turning(plant: Plant) -> list[int]:
    """The joints that turn freely, and whose angles affect the motion."""
    return [index for index, _ in plant.wrapping if index not in plant.cyclic]
