"""Users' own plants: their names, their outlines in logs and stored files, and their way to other processes.

One is named as `cartpole.CartPole`, by its file and its class. It may be loaded again after an edit, so a name may
have several versions. A `Rig` remembers its own, and the one that was used last stands in `PLANTS`.
"""

import base64
import hashlib
import math
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache, partial
from typing import Any, NoReturn

import cloudpickle
import msgspec

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.user_code import MODULE_PREFIX
from qube_rt.rt_core.mechanism.checks import check_outline
from qube_rt.rt_core.plant import Outline, Plant
from qube_rt.rt_core.registry import PLANTS

_VERSIONS: dict[str, Plant] = {}
_CURRENT: dict[str, str] = {}  # the version of each name that was used last


def is_own(name: str) -> bool:
    """Whether a plant or a driver is a user's class, as `board.Board` is."""
    return "." in name


def enter(plant: Plant) -> None:
    """Make this the plant that its name stands for."""
    version = hashlib.sha256(repr([plant.digest, plant.source, _as_data(plant)]).encode()).hexdigest()
    _VERSIONS.setdefault(version, plant)
    select(version)


def select(version: str) -> None:
    """Let its name stand for this version again. An empty one is a built-in plant's."""
    if plant := _VERSIONS.get(version):
        _CURRENT[plant.name] = version
        PLANTS.put(plant.name, plant)


def version_of(name: str) -> str:
    return _CURRENT.get(name, "")


def needs_code(name: str, *arguments: object) -> NoReturn:
    """Stands in for the equations of a plant that is known only by its outline."""
    file, _, kind = name.rpartition(".")
    raise InputError(
        f"this needs the equations of the plant {name}, and logs and stored files never load code. "
        f"Name it too, as in --rig {file}.py:{kind}"
    )


def outline_of(name: str) -> dict[str, Any] | None:
    """What a log or a stored file keeps of a user's plant, so that it opens without the code."""
    return _as_data(PLANTS[name]) if is_own(name) else None


def _as_data(plant: Plant) -> dict[str, Any]:
    data = {each.name: getattr(plant, each.name) for each in fields(Outline)}
    finite = {key: value for key, value in data.items() if value != math.inf}  # JSON has no infinity
    return dict(
        msgspec.to_builtins(finite, enc_hook=lambda value: getattr(value, "tolist", value.__repr__)())
    )


def recorded_plant(name: str, outline: Mapping[str, Any] | None) -> Plant | None:
    """The plant of a log, a stored file or a live run, or None if that makes no sense. No code is loaded."""
    if not is_own(name) or outline is None:
        return PLANTS.get(name)
    try:
        check_outline(known := msgspec.convert(outline, Outline))
    except (msgspec.ValidationError, InputError):
        return None
    if known.name != name or not re.fullmatch(r"[\w.]{1,200}", name):
        return None
    plant = Plant(**vars(known), accelerations=partial(needs_code, name))
    if not version_of(name):
        PLANTS.put(name, plant)
    return plant


@cache
def packed(version: str) -> str:
    """A plant with its code, for `unpack` in a process that this one starts. Never for a file, or the bus."""
    if not version:
        return ""
    for module in [module for key, module in sys.modules.items() if key.startswith(MODULE_PREFIX)]:
        cloudpickle.register_pickle_by_value(module)
    return base64.b64encode(cloudpickle.dumps((version, _VERSIONS[version]))).decode()


def unpack(text: str) -> None:
    if text:
        select(_unpacked(text))


@cache
def _unpacked(text: str) -> str:
    version, plant = cloudpickle.loads(base64.b64decode(text))
    _VERSIONS.setdefault(version, plant)
    return str(version)


def reduced(version: str, make: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """For the `__reduce__` of an object that `make` builds from a plant's name: the plant travels with it."""
    return _rebuild, (packed(version), make, *arguments)


def _rebuild(plant: str, make: Callable[..., Any], *arguments: Any) -> Any:
    unpack(plant)
    return make(*arguments)
