"""A plant: a mechanism with one input, as the rest of the program sees it."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError

Array: TypeAlias = NDArray[np.float64]
# Code written for a Value works on a float (one rig in the loop) and on an array (a batch in training).
Value = TypeVar("Value", float, Array)
Joints: TypeAlias = tuple[float, ...]  # one number for each joint

PERIODS = (1e-4, 0.5)  # s: the shortest and the longest that any loop has
COUNTS_PER_TURN = 2048
GRAVITY = 9.81


@dataclass(frozen=True, repr=False)
class Plant:
    """A plant's equations, limits and defaults. The state is positions, then rates. The input drives the first joint.

    It is made from a plain class, which declares the attributes below. Only the first three are required.

    Attributes:
        joints: The joints' names.
        parameters: The nominal value of each parameter, in SI units.
        accelerations: A function of the positions `q`, the rates `v`, the input `u` and the parameters `p` (read as
            `p.name`). It may also take `push`, an external torque on each joint. It is compiled by numba.
        wraps: The joints whose angles are wrapped to ±π.
        rest, target: Where the plant starts, and where it should be held. They are declared as positions.
        input_unit, input_limit: The unit of `u`, and its largest magnitude.
        travel, hard_stop: The first joint must stay within ±`travel`, and meets a stop at ±`hard_stop`.
        speed_limit: The first joint's largest speed.
        current: The motor current, as a function of `u`, the first joint's rate and `p`.
        fastest_rate: The fastest mode, in 1/s, as a function of `p`. It raises InputError if `p` is not physical.
        extras, with_extras: Names that a rig file may give among the parameters, though the equations have no such
            parameter; and a function of `p` and of those that are given, which returns the parameters that they change.
        defaults: Settings that suit this plant, by keys such as "lqr.Q". A method derives whatever is left out.
    """

    name: str
    joints: tuple[str, ...]
    parameters: Mapping[str, float]
    accelerations: Callable[..., Joints]
    rest: tuple[float, ...]
    target: tuple[float, ...]
    wraps: tuple[str, ...] = ()
    input_unit: str = "N m"
    input_limit: float = 8.0
    travel: float = math.inf
    hard_stop: float = math.inf
    speed_limit: float = math.inf
    current: Callable[[float, float, Any], float] | None = None
    fastest_rate: Callable[[Any], float] | None = None
    extras: tuple[str, ...] = ()
    with_extras: Callable[..., Mapping[str, float]] = lambda p: {}
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, declared: type) -> "Plant":
        given = {key: getattr(declared, key) for key in cls.__dataclass_fields__ if hasattr(declared, key)}
        for key in ("joints", "parameters", "accelerations"):
            if key not in given:
                raise InputError(f"the plant {name} does not declare `{key}`")
        still = (0.0,) * len(given["joints"])
        given |= {key: (*map(float, given.get(key, still)), *still) for key in ("rest", "target")}
        given["name"] = name
        return cls(**given)

    def __repr__(self) -> str:
        return f"<Plant {self.name}>"

    def __hash__(self) -> int:
        return hash(self.name)

    def default(self, key: str, derived: Any = None) -> Any:
        """What the plant declares for a method's setting, or else the value that the method has `derived`."""
        return self.defaults.get(key, derived)

    @property
    def has_pendulum(self) -> bool:
        """Whether there is a second joint, which swings freely and is upright at 0."""
        return len(self.joints) == 2 and self.joints[1] in self.wraps

    @property
    def has_motor(self) -> bool:
        """Whether the input is the voltage of a Qube's motor, with the parameters Rm, km, dead_band and coulomb."""
        return self.current is not None

    @property
    def takes_pushes(self) -> bool:
        return "push" in inspect.signature(self.accelerations).parameters

    @cached_property
    def is_rotor(self) -> bool:
        """Whether it has one joint, whose angle has no effect on its motion."""
        if len(self.joints) > 1:
            return False
        others = (0.0,), 0.0, SimpleNamespace(**self.parameters), *[(0.0,)] * self.takes_pushes
        return self.accelerations((0.0,), *others) == self.accelerations((1.0,), *others)

    @cached_property
    def states(self) -> tuple[str, ...]:
        return (*self.joints, *(f"{joint}_dot" for joint in self.joints))

    @property
    def units(self) -> dict[str, str]:
        """The unit of each log column that has one."""
        angles = (*self.joints, *(f"{joint}_raw" for joint in self.joints), "reference")
        units = dict.fromkeys(self.states, "rad/s") | dict.fromkeys(angles, "rad") | {"current": "A"}
        return (
            units
            | dict.fromkeys(("u", "u_request"), self.input_unit)
            | dict.fromkeys(("dt", "lateness", "busy"), "s")
        )


def wrap(angle: Value) -> Value:
    """The same angle within ±π."""
    return (angle + math.pi) % math.tau - math.pi
