"""Checks of the single entries of a plant. Each returns the value in its usual form, or raises InputError."""

import keyword
import math
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any, get_args

import numpy as np

from qube_rt.rt_core.errors import InputError, brief, number, unknown, vector
from qube_rt.rt_core.plant import Outline, Shape

MAX_JOINTS, MAX_PARAMETERS = 4, 64
# The other columns of logs and data sets, and arguments of numpy.savez.
TAKEN = (
    "t u u_request reference current dt status mode heat missed lateness busy seq episode file allow_pickle"
)
QUBE_PARAMETERS = (
    {"J", "b"},
    {"Jr", "br", "Jp", "bp", "mp", "r", "l", "ks", "theta0"},
)  # with one joint, and two


def check_outline(plant: Outline) -> None:
    """For one that comes from a file or the bus. Its names and units go into tables, plots and pages."""
    count = len(check_joint_names(plant.joints))
    check_subset(plant.wraps, plant.joints, "joint")
    check_parameters(plant.parameters)
    for unit in (*plant.joint_units, plant.input_unit):
        check_unit(unit)
    for size in (*plant.resolution, *plant.scales, plant.time_scale, plant.input_limit):
        check_size(size)
    for limit in (plant.travel, plant.hard_stop, plant.speed_limit):
        check_limit(limit)
    lengths = [
        len(each)
        for each in (plant.joint_units, plant.resolution, plant.scales, plant.follows, plant.drawing)
    ]
    indices = {*plant.upright, *plant.cyclic}
    if {*lengths, len(plant.rest) / 2, len(plant.target) / 2} != {count} or not indices <= set(range(count)):
        raise InputError("its entries do not match its joints")


def check_names(given: Any) -> tuple[str, ...]:
    """One name may stand alone, since ("alpha") is easily written for ("alpha",)."""
    if not isinstance(given, str | tuple | list | Mapping):
        raise InputError(f"it must be a tuple of names, not {brief(given)}")
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"[^\W\d_]\w{0,39}", name)) or keyword.iskeyword(name):
            raise InputError(
                f"{brief(name)} is no name. Use letters, digits and _, and no word of Python's own"
            )
        if names.count(name) > 1:
            raise InputError(f"{name!r} is there twice")
    return names


def check_joint_names(given: Any) -> tuple[str, ...]:
    if not 1 <= len(names := check_names(given)) <= MAX_JOINTS:
        raise InputError(f"a plant has from 1 to {MAX_JOINTS} joints, not {len(names)}")
    for name in names:
        if name in TAKEN.split() or name.endswith(("_dot", "_raw")) or not name.isascii():
            raise InputError(f"a log cannot name a joint {name!r}. Choose another name, in ASCII")
    return names


def check_parameters(given: Any) -> dict[str, float]:
    if not isinstance(given, Mapping) or len(given) > MAX_PARAMETERS:
        raise InputError(f"it must be a dict of at most {MAX_PARAMETERS} numbers, by name")
    if taken := {"latency", "alpha_offset"} & given.keys():
        raise InputError(f"the name {taken.pop()!r} is taken by the rig's own setting. Choose another")
    return {name: number(name, given[name]) for name in check_names(given)}


def check_subset(given: Any, choices: Any, what: str) -> tuple[str, ...]:
    for name in (names := check_names(given)):
        if name not in choices:
            raise unknown(what, name, choices)
    return names


def for_each_joint(given: Any, joints: tuple[str, ...], check: Any) -> tuple[Any, ...]:
    if isinstance(given, Mapping):
        given = [given[joint] for joint in joints if joint in check_subset(given, joints, "joint")]
    values = list(given) if isinstance(given, tuple | list | np.ndarray) else [given]
    if len(values) != len(joints):
        raise InputError(f"it needs one entry for each of {', '.join(joints)}, not {brief(given)}")
    return tuple(map(check, values))


def check_positions(given: Any, joints: tuple[str, ...], travel: float) -> tuple[float, ...]:
    positions = for_each_joint(given, joints, lambda value: number("a position", value))
    if abs(positions[0]) >= travel:
        raise InputError(f"{joints[0]} = {positions[0]:g} is outside the `travel` of ±{travel:g}")
    return positions


def check_size(given: Any) -> float:
    if not number("it", given) > 0:
        raise InputError(f"it must be above 0, not {given:g}")
    return number("it", given, 1e-12, 1e12)


def check_limit(given: Any) -> float:
    return math.inf if given == math.inf else check_size(given)


def check_unit(given: Any) -> str:
    if not (isinstance(given, str) and re.fullmatch(r"([\w°%][\w°% ·*/^.-]{0,15})?", given)):
        raise InputError(f'{brief(given)} is no unit, such as "m" or "N m"')
    return given


def check_shape(given: Any) -> Any:
    if given not in get_args(Shape):
        raise unknown("shape", given, get_args(Shape))
    return given


def check_homed(given: Any, travel: float) -> bool:
    if not isinstance(given, bool) or (given and travel == math.inf):
        raise InputError("it must be True or False, and homing needs a `travel`")
    return given


def check_spread(given: Any, parameters: Mapping[str, float]) -> dict[str, Any]:
    spread: dict[str, Any] = {}
    for name in check_subset(dict(given), parameters, "parameter"):
        if isinstance(value := given[name], tuple | list):
            spread[name] = tuple(vector(name, value, ("least factor", "largest factor"), 1e-3))
        else:
            spread[name] = number(f"{name}'s share", value, 0, 0.9)
    return spread


def check_function(given: Any) -> Any:
    if not isinstance(function := getattr(given, "py_func", given), FunctionType):  # numba's have a `py_func`
        raise InputError(f"it must be a plain function under @staticmethod, not {brief(given)}")
    return function


def is_qube(given: Any, joints: tuple[str, ...], parameters: Mapping[str, float]) -> bool:
    needed = {"Rm", "km", "dead_band", "coulomb", *QUBE_PARAMETERS[len(joints) > 1]}
    if len(joints) > 2 or not needed <= parameters.keys():
        raise InputError(f"it is for a changed Qube, which has the parameters {', '.join(sorted(needed))}")
    return True
