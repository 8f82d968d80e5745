"""Turning a rig's name, or its file, into a rig."""

import os
import re
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from qube_rt.drivers.kind import OWN_DRIVERS, DriverKind, driver_kind, is_own
from qube_rt.drivers.own import OwnDriver
from qube_rt.models.loading import load_learned
from qube_rt.models.physics.parameters import check_parameters, default_rig, fold_extras
from qube_rt.rt_core.errors import InputError, brief, number, unknown, whole_number
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.rig_file import amend, read_rig_file
from qube_rt.rt_core.io.store import is_stored
from qube_rt.rt_core.io.user_code import UsersCode, describe, place_of
from qube_rt.rt_core.log.reader import is_log
from qube_rt.rt_core.registry import DRIVERS, PLANTS
from qube_rt.rt_core.rig import MAX_TRAVEL, Rig
from qube_rt.sim.variation import varied

RigSpec: TypeAlias = Rig | PathLike | type

MAX_SEED = 2**32 - 1
DEFAULT_PLANT, DATASHEET = "furuta", "datasheet"
MAX_SPEED = 320.0  # rad/s: the motor's rating
ENTRY_POINTS = "qube_rt.drivers"
_CODE = re.compile(r"(.*?\.py(?::\w*|$))(?::(.*))?", re.IGNORECASE)  # FILE.py:Class, and what follows it


def make_rig(spec: RigSpec = "sim:furuta", *, vary: int | None = None, **settings: Any) -> Rig:
    """Describe a rig. Nothing is opened.

    Args:
        spec: A name such as "sim:disk" or "qube2", a rig file, a model file, or `DRIVER:FILE` for that file's rig
            on another driver. docs/rigs.md lists the names. A driver of your own is `FILE.py:Class`, or the class.
        vary: A seed, for a simulated rig whose true values differ from its parameters.
        settings: Changes, shaped like a rig file, as in `limits={"voltage": 6}`. With a rig file as `spec`,
            `driver=Class` puts that file's rig on a driver of your own.

    Raises:
        InputError: If the name is unknown, or no such rig is possible.
    """
    if isinstance(settings.get("driver"), type) and isinstance(spec, str | os.PathLike):
        spec = _from_file(as_path(spec), _from_code(UsersCode(settings.pop("driver"))))
    if fixed := {"driver", "plant"} & {name.lower() for name in settings}:
        raise InputError(f"the {fixed.pop()} is chosen by the rig's name or file, as in qube2:FILE.toml")
    rig = fold_extras(amend(spec if isinstance(spec, Rig) else _resolve(spec), settings))
    _check(rig)
    if vary is None:
        return rig
    rig = varied(rig, whole_number("vary", vary, 0, MAX_SEED))
    _check(rig)
    return rig


def rig_names() -> list[str]:
    """Every driver's names for `--rig`. This imports all the drivers."""
    kinds = map(driver_kind, DRIVERS)
    return [name + ":PORT" * kind.card_in_name for kind in kinds for name in kind.rig_names()]


def _driver_of(name: str) -> DriverKind | None:
    """The driver that has this rig name. Only drivers whose name is a prefix of it are imported."""
    if name in OWN_DRIVERS:
        return OWN_DRIVERS[name]
    kinds = (driver_kind(driver) for driver in DRIVERS if name.lower().startswith(driver))
    return next((kind for kind in kinds if name.lower() in kind.rig_names()), None)


def _from_code(code: UsersCode) -> str:
    """Load a class that the user has named as the rig, and return its name as a driver. Nothing else loads one."""
    if not isinstance(declared := code.load(), type):
        raise InputError(f"a rig's code must be a class, and {brief(declared)} is not one")
    if hasattr(declared, "accelerations"):  # here a user's own plant parts ways with a driver
        raise InputError(
            f"{declared.__name__}{place_of(declared)} is a plant, and only a driver can be your own. "
            f"The plants are: {', '.join(PLANTS)}"
        )
    return OwnDriver(code, declared).name


def _installed(name: str) -> UsersCode | None:
    """The class that an installed package offers under this name. This imports it."""
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        try:
            return UsersCode(entry.load())
        except (Exception, SystemExit) as error:
            raise InputError(f"the installed driver {name} fails to load: {describe(error)}") from error
    return None


def _resolve(spec: PathLike | type) -> Rig:
    if isinstance(spec, type):
        return _built_in(_from_code(UsersCode(spec)), None)
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"a rig is a name, a rig file or a driver's class, not {brief(spec)}")
    text = os.fspath(spec)
    if named := _CODE.fullmatch(text):
        return _on_port(_from_code(UsersCode.read(named[1])), named[2] or "")
    if _driver_of(text):
        return _built_in(text, None)
    if text.lower() == DATASHEET:
        return default_rig(DATASHEET)
    if is_stored(path := as_path(text)):
        return amend(load_learned(path).rig, {"simulation": {"model": str(path.resolve())}})
    name, _, rest = text.partition(":")
    if (kind := _driver_of(name)) and kind.card_in_name:
        return _on_port(name, rest)
    if kind and _looks_like_file(rest):
        return _from_file(as_path(rest), name)
    if not kind and not path.is_file() and (code := _installed(name)):
        return _on_port(_from_code(code), rest)
    if _looks_like_file(text):
        return _from_file(path, None)
    names = [*rig_names(), *sorted(entry_points(group=ENTRY_POINTS).names), DATASHEET]
    raise unknown("rig", text, [*names, "a rig file", "a model file", "FILE.py:Class"])


def _on_port(driver: str, text: str) -> Rig:
    """The rig for a `text` of PORT, PORT:FILE or FILE. Both a port and a file name may contain colons."""
    if not text.lower().endswith(".toml"):
        return _built_in(f"{driver}:{text}", None)
    splits = [("", text), *((text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":")]
    port, file = next((split for split in splits if as_path(split[1]).is_file()), splits[-1])
    rig = _from_file(as_path(file), driver)
    return amend(rig, {"card": port}) if port else rig


def _looks_like_file(text: str) -> bool:
    return text.lower().endswith((".toml", ".npz")) or as_path(text).is_file()


def _built_in(name: str, plant: object) -> Rig:
    """The default rig of a name, on `plant` if the name leaves that open."""
    key, _, port = name.partition(":")
    if not ((kind := _driver_of(key)) and kind.card_in_name):
        key, kind = name, _driver_of(name)
    if not kind:
        raise unknown("driver", name, rig_names())
    own_plant = kind.rig_names()[key.lower()]
    plant = str(plant or own_plant or DEFAULT_PLANT).lower()
    if plant not in PLANTS:
        raise unknown("plant", plant, PLANTS)
    if own_plant not in (None, plant):
        raise InputError(f"{name} is a {own_plant}, not a {plant}")
    if not kind.suits(PLANTS[plant]):
        raise InputError(f"the {plant} exists only in simulation, not on {name}")
    rig = default_rig(plant)
    card = (kind.card_in_name and port.strip()) or kind.default_card(PLANTS[plant])
    parameters = {**rig.parameters, **kind.parameters}
    return replace(rig, driver=kind.name, card=card, latency=kind.latency, parameters=parameters)


def _from_file(path: Path, driver: str | None) -> Rig:
    if is_log(path) or is_stored(path):
        what = "a log" if is_log(path) else "a trained file or a data set"
        raise InputError(f"{path} is {what}, where a rig file is needed. `qube fit physics` makes one")
    settings = read_rig_file(path)
    named = set(settings)
    own_driver, plant = str(settings.pop("driver", "sim")), settings.pop("plant", None)
    try:
        if (users := _is_users(own_driver)) and not driver:
            raise InputError(
                f"its driver, {own_driver}, is not built in, and a rig file never loads code. Name the driver "
                f"too, as in FILE.py:Class:{path}, or use sim:{path} to simulate it"
            )
        if driver and is_own(driver) and (users or "driver" not in named):
            own_driver = driver  # so the file's card is kept
        elif users:
            own_driver = "sim"
        rig = _built_in(own_driver, plant)
        if driver and (moved := _built_in(driver, rig.plant)).driver != rig.driver:
            # Hardware has defaults of its own. A simulation keeps those of the hardware in the file.
            rig = amend(rig, {"driver": "sim", "card": "0"}) if moved.simulated else moved
            # A fitted file names no driver, and keeps the card of the rig that its data came from.
            if "driver" in named or not driver_kind(rig.driver).accepts_card(str(settings.get("card", ""))):
                settings.pop("card", None)
        rig = amend(rig, settings)
        if rig.reversed and not (driver or named & {"driver", "parameters"}):
            raise InputError(
                '`reversed` is for hardware, and no driver is named. Add a line such as driver = "qube2", '
                f"or use qube2:{path}, or sim:{path} to simulate it"
            )
        model = rig.simulation.model and str(path.parent / as_path(rig.simulation.model))
        return amend(rig, {"simulation": {"model": model}})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _is_users(driver: str) -> bool:
    """Whether a rig file's `driver` is a user's class or an installed one. This loads neither."""
    name = driver.partition(":")[0]
    if name not in OWN_DRIVERS and _driver_of(name):
        return False
    return is_own(driver) or name in entry_points(group=ENTRY_POINTS).names


def _check(rig: Rig) -> None:
    plant = PLANTS[rig.plant]
    if rig.driver not in DRIVERS and not is_own(rig.driver):
        raise unknown("driver", rig.driver, DRIVERS)
    driver_kind(rig.driver).check_rig(rig)
    if not rig.simulated:
        name, most = ("hard_stop", MAX_TRAVEL) if plant.has_pendulum else ("speed", MAX_SPEED)
        number(f"on hardware, limits.{name}", getattr(rig.limits, name), 0, most)
    elif rig.simulation.model and (
        rig.simulation.pushes or rig.simulation.parameters or rig.simulation.changes
    ):
        raise InputError(
            "a learned model takes no pushes or true parameters: it knows only what it was shown"
        )
    check_parameters(rig.plant, rig.parameters)
    check_parameters(rig.plant, rig.true_parameters)
    for _, changed in rig.changed_parameters:
        for name in changed.keys() - rig.parameters.keys():
            raise unknown("parameter in a change:", name, rig.parameters)
        check_parameters(rig.plant, changed)
    compatible = [
        name
        for name in PLANTS
        if PLANTS[name].joints == plant.joints and PLANTS[name].input_unit == plant.input_unit
    ]
    if rig.simulation.equations not in ("own", *compatible):
        raise unknown(f"equations for the {rig.plant}:", rig.simulation.equations, ["own", *compatible])
    for fault in rig.simulation.faults:
        if not plant.has_pendulum and fault.kind in ("frozen_pendulum", "reversed_pendulum", "off_centre"):
            raise InputError(f"the fault {fault.kind} is for the pendulum, not the {rig.plant}")
        if fault.at is None and (not plant.has_motor or rig.simulation.model):
            raise InputError(
                f"give the fault {fault.kind} a time `at`. Only the equations of a Qube have a start-up to fail"
            )
