"""Reading the class that declares a plant. A mistake in it is named with its line. docs/plants.md is the manual."""

import difflib
import hashlib
import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.user_code import describe, place_of
from qube_rt.rt_core.mechanism import scales
from qube_rt.rt_core.mechanism.checks import (
    check_function,
    check_homed,
    check_joint_names,
    check_limit,
    check_parameters,
    check_positions,
    check_shape,
    check_size,
    check_spread,
    check_subset,
    check_unit,
    for_each_joint,
    is_qube,
)
from qube_rt.rt_core.plant import COUNTS_PER_TURN, QUBE_TIME_SCALE, Plant

REQUIRED = {
    "joints": '("x", "alpha")',
    "parameters": '{"M": 1.0}',
    "input_limit": "20.0",
    "accelerations": "a function of q, v, u and p",
}
FUNCTIONS = ("accelerations", "current", "fastest_rate", "with_extras")
OPTIONAL = (
    *(
        "wraps",
        "rest",
        "target",
        "travel",
        "hard_stop",
        "speed_limit",
        "homed",
        "resolution",
        "units",
        "input_unit",
    ),
    *("scales", "time_scale", "signed", "spread", "drawing", "defaults", "extras", *FUNCTIONS[1:]),
)
BRAKED_WITHIN = 0.875  # of the hard stop's position: braking is planned to end within this
USUAL_SPREAD = 0.1
RUNAWAY = 10.0  # the first joint's speed limit, in the plant's own scales
OUT_OF_BALANCE = 0.02  # of a joint's usual acceleration, at the target or at rest


def plant_from(name: str, declared: type) -> Plant:
    """Check the class, and derive what it leaves out."""
    entries = _Entries(declared)
    plant = entries.read(name)
    with entries.about("accelerations"):
        _check_signature(plant)
        for x in (plant.rest, plant.target):
            _check_result(plant, list(x), 0.0)
        plant = _with_derived(plant, entries)
        results = [_check_result(plant, x, u) for *x, u in scales.sample_states(plant).tolist()]
    with entries.about("wraps"):
        for index, _ in plant.wrapping:
            if not scales.is_unchanged_by(plant, index, math.tau):
                raise InputError(
                    f"a turn of {plant.joints[index]} by 2π changes the equations. It must be in rad"
                )
    with entries.about("target"):
        _check_holdable(plant)
    code = [
        plant.joints,
        list(plant.parameters),
        *(_code_of(getattr(plant, key)) for key in FUNCTIONS[:2]),
        results,
    ]
    return replace(plant, digest=hashlib.sha256(repr(code).encode()).hexdigest())


class _Entries:
    """The attributes of the class."""

    def __init__(self, declared: type) -> None:
        self._declared = declared
        known = [*REQUIRED, *OPTIONAL]
        for key in (key for key in dir(declared) if key not in known and not key.startswith("_")):
            if close := difflib.get_close_matches(key.lower(), known, 1, 0.8):
                with self.about(key):
                    raise InputError(
                        f"a plant has no such entry. Did you mean `{close[0]}`? If not, begin it with _"
                    )
        for key, example in REQUIRED.items():
            if not hasattr(declared, key):
                raise InputError(f"{declared.__name__}{place_of(declared)} needs `{key}`, such as {example}")

    def __contains__(self, key: str) -> bool:
        return getattr(self._declared, key, None) is not None

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        """Errors in the block are said to be about this entry."""
        try:
            yield
        except InputError as error:
            raise InputError(
                f"{self._declared.__name__}.{key}{place_of(self._declared, key)}: {error}"
            ) from None
        except Exception as error:
            raise InputError(f"{self._declared.__name__}.{key} fails with {describe(error)}") from error

    def take(self, key: str, default: Any, check: Any, *arguments: Any) -> Any:
        if key not in self and key not in REQUIRED:
            return default
        with self.about(key):
            return check(getattr(self._declared, key), *arguments)

    def read(self, name: str) -> Plant:
        """The plant, with placeholders for what has to be derived from its equations."""
        take = self.take
        joints, parameters = (
            take("joints", None, check_joint_names),
            take("parameters", None, check_parameters),
        )
        wraps, still = take("wraps", (), check_subset, joints, "joint"), (0.0,) * len(joints)
        travel, signed = (
            take("travel", math.inf, check_limit),
            take("signed", (), check_subset, parameters, "parameter"),
        )
        hard_stop = take("hard_stop", travel / BRAKED_WITHIN, check_limit)
        with self.about("travel" if "travel" in self else "hard_stop"):
            if joints[0] in wraps and hard_stop < math.inf:
                raise InputError(f"{joints[0]} is in `wraps`, so it turns freely and has no limit")
            if travel >= hard_stop < math.inf:
                raise InputError("`travel` must be given, and must be less than `hard_stop`")
        rest = take("rest", still, check_positions, joints, travel)
        constant = {"g", "gravity", *signed}
        usual_spread = {key: USUAL_SPREAD for key in parameters if key not in constant}
        return Plant(
            name=name,
            joints=joints,
            parameters=parameters,
            signed=signed,
            spread=take("spread", usual_spread, check_spread, parameters),
            wraps=wraps,
            rest=rest + still,
            target=take("target", still, check_positions, joints, travel) + still,
            joint_units=take(
                "units",
                tuple("rad" * (joint in wraps) for joint in joints),
                for_each_joint,
                joints,
                check_unit,
            ),
            input_unit=take("input_unit", "", check_unit),
            input_limit=take("input_limit", None, check_size),
            speed_limit=take("speed_limit", math.inf, check_limit),
            travel=travel,
            hard_stop=hard_stop,
            homed=take("homed", False, check_homed, travel),
            resolution=take(
                "resolution", (math.tau / COUNTS_PER_TURN,) * len(joints), for_each_joint, joints, check_size
            ),
            scales=take(
                "scales", (min(1.0, travel / 2), *[1.0] * len(joints[1:])), for_each_joint, joints, check_size
            ),
            time_scale=take("time_scale", QUBE_TIME_SCALE, check_size),
            upright=(),
            cyclic=(),
            follows=still,
            has_motor=take("current", False, is_qube, joints, parameters),
            drawing=take("drawing", (), for_each_joint, joints, check_shape),
            defaults=take("defaults", {}, dict),
            extras=take("extras", (), tuple),
            **{key: take(key, None, check_function) for key in FUNCTIONS if key in self or key in REQUIRED},
        )


def _with_derived(plant: Plant, entries: _Entries) -> Plant:
    indices = range(len(plant.joints))
    cyclic = tuple(i for i in indices if scales.is_unchanged_by(plant, i, plant.scales[i] / 2))
    if "units" not in entries:  # a joint is an angle too if the equations repeat with each turn of it
        turns = [i not in cyclic and scales.is_unchanged_by(plant, i, math.tau) for i in indices]
        plant = replace(plant, joint_units=tuple(plant.joint_units[i] or "rad" * turns[i] for i in indices))
    if not scales.slopes(plant, plant.parameters, plant.target)[1].any():
        raise InputError("at the target, the input `u` has no effect")
    derived = scales.scales_of(plant, plant.parameters, plant.input_limit, plant.travel)
    if not derived.positions[0] > 0:
        raise InputError(f"near the target, the input `u` cannot move {plant.joints[0]}")
    sizes = plant.scales if "scales" in entries else tuple(derived.positions.tolist())
    angles = [unit == "rad" for unit in plant.joint_units]
    counts = tuple((1.0 if angles[i] else sizes[i]) * plant.resolution[i] for i in indices)
    shapes = ("rod" if angles[i] and i not in cyclic else "dial" if angles[i] else "slide" for i in indices)
    plant = replace(
        plant,
        cyclic=cyclic,
        scales=sizes,
        time_scale=plant.time_scale if "time_scale" in entries else 1 / derived.frequency,
        resolution=plant.resolution if "resolution" in entries else counts,
        upright=tuple(i for i, _ in plant.wrapping if derived.falls and i not in cyclic),
        drawing=plant.drawing or tuple(shapes),  # type: ignore[arg-type]
    )
    plant = replace(plant, follows=scales.steady_slopes(plant))
    if "scales" not in entries:  # a move of the first joint should not need more than 1 rad of another
        most = [1 / abs(plant.follows[i]) for i, _ in plant.wrapping if i and plant.follows[i]]
        plant = replace(plant, scales=(min([sizes[0], *most]), *sizes[1:]))
    if "speed_limit" not in entries and plant.travel == math.inf:  # or nothing would stop a runaway
        plant = replace(plant, speed_limit=RUNAWAY * max(sizes[0], angles[0]) / plant.time_scale)
    push = scales.strongest_push(plant)
    defaults = {"push.strongest": push, "push.nudge": push / 4, **plant.defaults}
    return replace(plant, defaults=defaults)


def _check_signature(plant: Plant) -> None:
    arguments = inspect.signature(plant.accelerations).parameters
    needed = [name for name, each in arguments.items() if each.default is each.empty or name == "push"]
    if len(needed) != 4 + plant.takes_pushes or "self" in needed:
        raise InputError(
            "write it as `def accelerations(q, v, u, p)`, under @staticmethod and with no `self`"
        )


def _check_result(plant: Plant, x: list[float], u: float) -> list[str]:
    """The accelerations, as text for a hash. So it notices a constant that changes in another file."""
    found, where = plant.evaluate(x, u, plant.parameters), f"at {np.round(x, 3).tolist()}"
    if found.shape != (len(plant.joints),):
        raise InputError(f"it must return one number for each of {', '.join(plant.joints)}, not {found.size}")
    if not np.isfinite(found).all():
        raise InputError(f"{where} it returns {found.tolist()}, where finite numbers are needed")
    return [f"{value:.12e}" for value in found]


def _check_holdable(plant: Plant) -> None:
    """Some input within the limit must leave the target at rest."""
    usual, p = np.divide(plant.scales, plant.time_scale**2), scales.smooth(plant.parameters)
    gains, u = scales.slopes(plant, p, plant.target)[1][len(plant.joints) :] / usual, 0.0
    for _ in range(20):
        left = plant.evaluate(plant.target, u, p) / usual
        u = float(np.clip(u - left @ gains / (gains @ gains), -plant.input_limit, plant.input_limit))
    if np.abs(left).max() > OUT_OF_BALANCE:
        joint = plant.joints[int(np.abs(left).argmax())]
        raise InputError(f"no input within `input_limit` holds the plant there: {joint} still accelerates")


def _code_of(function: Any, seen: tuple[Any, ...] = ()) -> list[Any]:
    """What decides a function's behaviour: its code, and the functions and constants that it uses."""
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType) or function in seen:
        return []

    def plain(value: Any) -> Any:
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, *map(plain, value.co_consts)]
        if isinstance(value, int | float | str | tuple | np.ndarray):
            return np.asarray(value, dtype=object).tolist()
        return _code_of(value, (*seen, function))

    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    return [plain(value) for value in (function.__code__, *used, *(function.__defaults__ or ()))]
