"""A plant: a mechanism with one input, as the rest of the program sees it. docs/plants.md says how to declare one."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
# Code written for a Value works on a float (one rig in the loop) and on an array (a batch in training).
Value = TypeVar("Value", float, Array)
Joints: TypeAlias = tuple[float, ...]  # one number for each joint
Shape: TypeAlias = Literal["slide", "dial", "rod", "elbow"]

PERIODS = (1e-4, 0.5)  # s: the shortest and the longest that any loop has
USUAL_PERIODS = (0.01, 0.005, 0.002, 0.001)
COUNTS_PER_TURN = 2048
GRAVITY = 9.81
QUBE_TIME_SCALE = 0.1  # s


@dataclass(frozen=True, repr=False, kw_only=True)
class Outline:
    """All that is known of a plant apart from its code. The state is the joints' positions, then their rates.

    Attributes:
        joints: The joints' names. The reference and the limits are for the first.
        parameters: The nominal value of each parameter.
        signed: The parameters that may have either sign.
        spread: How far each parameter of a varied rig is off: a share, or the least and the largest factor.
            For a signed one it is an amount.
        wraps: The joints that turn freely. In a state they are within ±π of their target.
        rest, target: The states in which the plant starts, and in which it should be held.
        joint_units, input_unit: Empty if they are not known.
        input_limit, speed_limit: The largest input, and the first joint's largest speed.
        travel, hard_stop: The first joint must stay within ±`travel`, and meets a stop at ±`hard_stop`.
        homed: Whether a real rig's centre is found by touching the stops.
        resolution: One count of each joint's encoder.
        scales: A move of each joint that is as large as a radian is on the Qube.
        time_scale: The time in which the plant falls from its target, or else is moved by its scale, in s.
        upright: The indices of the joints that would fall from the target.
        cyclic: The indices of the joints whose positions have no effect on the motion.
        follows: How far each joint's steady position moves when the first joint's moves by 1. All are 0 if
            the plant can be held only at its target.
        has_motor: Whether the input is the voltage of a Qube's motor, with Rm, km, dead_band and coulomb.
        drawing: The shape that the monitor draws for each joint.
        defaults: Settings that suit this plant, by keys such as "lqr.Q". A method derives whatever is left out.
    """

    name: str
    joints: tuple[str, ...]
    parameters: Mapping[str, float]
    signed: tuple[str, ...]
    spread: Mapping[str, float | tuple[float, float]]
    wraps: tuple[str, ...]
    rest: tuple[float, ...]
    target: tuple[float, ...]
    joint_units: tuple[str, ...]
    input_unit: str
    input_limit: float
    speed_limit: float = math.inf
    travel: float = math.inf
    hard_stop: float = math.inf
    homed: bool
    resolution: Joints
    scales: Joints
    time_scale: float
    upright: tuple[int, ...]
    cyclic: tuple[int, ...]
    follows: Joints
    has_motor: bool
    drawing: tuple[Shape, ...]
    defaults: Mapping[str, Any]


@dataclass(frozen=True, repr=False, kw_only=True)
class Plant(Outline):
    """A plant's equations, limits and defaults. `Outline` lists the attributes that are plain data.

    Attributes:
        accelerations: A function of the positions `q`, the rates `v`, the input `u` and the parameters `p` (read as
            `p.name`). It may also take `push`, an external torque on each joint. It is compiled by numba.
        current: The motor current, as a function of `u`, the first joint's rate and `p`.
        fastest_rate: The fastest mode, in 1/s, as a function of `p`. It raises InputError if `p` is not physical.
        extras, with_extras: The names of what a rig file may add, such as a mass at the tip, and a function of `p`
            and of those that are given, which returns the parameters that they change.
        digest: A hash of the equations. It is empty for a plant that is known only from a log or a stored file.
        source: The code of a user's plant, for its logs.
    """

    accelerations: Callable[..., Any]
    current: Callable[[float, float, Any], float] | None = None
    fastest_rate: Callable[[Any], float] | None = None
    extras: tuple[str, ...] = ()
    with_extras: Callable[..., Mapping[str, float]] = field(default=lambda p: {})
    digest: str = ""
    source: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return f"<Plant {self.name}>"

    def __hash__(self) -> int:
        return hash(self.name)

    def default(self, key: str, derived: Any = None) -> Any:
        """What the plant declares for a method's setting, or else the value that the method has `derived`."""
        return self.defaults.get(key, derived)

    def call(self, x: Sequence[float], u: float, parameters: Mapping[str, float], push: float = 0.0) -> Any:
        """Call `accelerations`, uncompiled. A `push` is on the second joint, if there is one."""
        count, state = len(self.joints), tuple(map(float, x))
        pushes = [tuple(push * (joint == min(1, count - 1)) for joint in range(count))] * self.takes_pushes
        return self.accelerations(
            state[:count], state[count:], float(u), SimpleNamespace(**parameters), *pushes
        )

    def evaluate(
        self, x: Sequence[float], u: float, parameters: Mapping[str, float], push: float = 0.0
    ) -> Array:
        """What `call` returns, as an array."""
        return np.array(self.call(x, u, parameters, push), dtype=np.float64, ndmin=1)

    @property
    def slowness(self) -> float:
        """The factor on a time that was chosen for the Qube."""
        return self.time_scale / QUBE_TIME_SCALE

    @property
    def period(self) -> float:
        """The default sample period, in s."""
        return next((each for each in USUAL_PERIODS if 5 * each <= self.time_scale), USUAL_PERIODS[-1])

    @cached_property
    def needs_raising(self) -> bool:
        """Whether it starts far below its target."""
        return bool(self.lean(self.rest[: len(self.joints)], self.target[0]) > 1)

    @cached_property
    def has_pendulum(self) -> bool:
        """Whether it has two joints, of which the second hangs at rest and is to be held upright."""
        return len(self.joints) == 2 and self.upright == (1,) and self.needs_raising

    @property
    def hardest_push(self) -> float:
        """The largest push that the simulator takes."""
        return max(100.0, 10 * self.input_limit)

    @property
    def is_rotor(self) -> bool:
        """Whether it has one joint, whose position has no effect on its motion."""
        return len(self.joints) == len(self.cyclic) == 1

    @cached_property
    def takes_pushes(self) -> bool:
        return "push" in inspect.signature(self.accelerations).parameters

    @cached_property
    def wrapping(self) -> tuple[tuple[int, float], ...]:
        """The index and the target of each joint that wraps."""
        return tuple((i, self.target[i]) for i, joint in enumerate(self.joints) if joint in self.wraps)

    @cached_property
    def state_scales(self) -> Array:
        """For each state, what counts as 1 rad or 1 rad/s does on the Qube. An angle that wraps stays in rad."""
        sizes = [
            1.0 if joint in self.wraps else size for joint, size in zip(self.joints, self.scales, strict=True)
        ]
        return np.array([*sizes, *(size / self.slowness for size in sizes)])

    def labelled(self, label: str, column: str) -> str:
        """Such as "error (rad)", with the unit of a log's column if that is known."""
        return f"{label} ({unit})" if (unit := self.units.get(column)) else label

    def pose(self, reference: float) -> list[float]:
        """The state in which the plant rests, with its first joint at `reference`."""
        moved = reference - self.target[0]
        others = (self.target[i] + self.follows[i] * moved for i in range(1, len(self.joints)))
        return [reference, *others, *self.target[len(self.joints) :]]

    def errors(self, positions: ArrayLike, reference: Array | float) -> Array:
        """How far each joint is from its `pose`, the short way round. The joints are along the last axis."""
        count, moved = len(self.joints), np.asarray(reference)[..., None] - self.target[0]
        offsets = np.where(self.follows, moved * self.follows, 0.0)  # a stopped run has no reference
        errors: Array = np.asarray(positions)[..., :count] - self.target[:count] - offsets
        for index, _ in self.wrapping:
            errors[..., index] = wrap(errors[..., index])
        return errors

    def lean(self, positions: ArrayLike, reference: Array | float) -> Array:
        """The largest of the `upright` joints' `errors`, in rad. It is 0 if there are none."""
        return np.asarray(np.abs(self.errors(positions, reference)[..., self.upright]).max(-1, initial=0.0))

    def fall(self, positions: ArrayLike, reference: Array | float) -> Array:
        """Like `lean`, but a first joint that is still on its way to a new reference has not fallen for that."""
        reach = np.abs(np.subtract(reference, self.target[0]))
        return self.lean(
            positions, np.clip(np.asarray(positions)[..., 0], self.target[0] - reach, self.target[0] + reach)
        )

    @cached_property
    def states(self) -> tuple[str, ...]:
        return (*self.joints, *(f"{joint}_dot" for joint in self.joints))

    @cached_property
    def units(self) -> dict[str, str]:
        """The unit of each log column whose unit is known."""
        units = {"reference": self.joint_units[0], "current": "A"}
        for joint, unit in zip(self.joints, self.joint_units, strict=True):
            units |= {joint: unit, f"{joint}_raw": unit, f"{joint}_dot": unit and f"{unit}/s"}
        units |= dict.fromkeys(("u", "u_request"), self.input_unit)
        units |= dict.fromkeys(("dt", "lateness", "busy"), "s")
        return {column: unit for column, unit in units.items() if unit}


def wrap(angle: Value) -> Value:
    """The same angle within ±π."""
    return (angle + math.pi) % math.tau - math.pi
