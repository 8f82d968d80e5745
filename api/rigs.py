"""Turning a rig's name, or its file, into a rig."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from qube_rt.drivers.kind import OWN_DRIVERS, DriverKind, driver_kind
from qube_rt.drivers.own import OwnDriver
from qube_rt.models.loading import load_learned
from qube_rt.models.physics.dynamics import check_compiles
from qube_rt.models.physics.parameters import check_parameters, default_rig, fold_extras
from qube_rt.rt_core.errors import InputError, brief, number, unknown, whole_number
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.rig_file import amend, read_rig_file
from qube_rt.rt_core.io.store import is_stored
from qube_rt.rt_core.io.user_code import UsersCode, installed, installed_names, source_of
from qube_rt.rt_core.log.reader import is_log
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.mechanism.declaration import plant_from
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.registry import DRIVERS, PLANTS
from qube_rt.rt_core.rig import MAX_TRAVEL, Rig
from qube_rt.sim.variation import varied

RigSpec: TypeAlias = Rig | PathLike | type

MAX_SEED = 2**32 - 1
DEFAULT_PLANT, DATASHEET = "furuta", "datasheet"
MAX_SPEED = 320.0  # rad/s: the motor's rating
_CODE = re.compile(r"(.*?\.py(?::\w*|$))(?::(.*))?", re.IGNORECASE)  # FILE.py:Class, and what follows it


def make_rig(spec: RigSpec = "sim:furuta", *, vary: int | None = None, **settings: Any) -> Rig:
    """Describe a rig. Nothing is opened.

    Args:
        spec: A name such as "sim:disk" or "qube2", a rig file, a model file, or `DRIVER:FILE` for that file's rig
            on another driver. docs/rigs.md lists the names. A plant or a driver of your own is `FILE.py:Class`,
            or the class.
        vary: A seed, for a simulated rig whose true values differ from its parameters.
        settings: Changes, shaped like a rig file, as in `limits={"voltage": 6}`. With a rig file as `spec`,
            `plant=Class` and `driver=Class` name the plant and the driver of your own that it is for.

    Raises:
        InputError: If the name is unknown, or no such rig is possible.
    """
    plant = _own_plant(UsersCode(settings.pop("plant"))) if isinstance(settings.get("plant"), type) else None
    if isinstance(settings.get("driver"), type) and isinstance(spec, str | os.PathLike):
        spec = _from_file(as_path(spec), _own_driver(UsersCode(settings.pop("driver"))), plant)
    if fixed := {"driver", "plant"} & {name.lower() for name in settings}:
        raise InputError(f"the {fixed.pop()} is chosen by the rig's name or file, as in qube2:FILE.toml")
    rig = spec if isinstance(spec, Rig) else _resolve(spec, plant)
    if plant not in (None, rig.plant):
        raise InputError(f"this rig is a {rig.plant}, not a {plant}")
    rig = fold_extras(amend(replace(rig, version=rig.version or own.version_of(rig.plant)), settings))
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


def _loaded(code: UsersCode, declared: object = None) -> type:
    if not isinstance(declared := declared or code.load(), type):
        raise InputError(f"a rig's code must be a class, and {brief(declared)} is not one")
    return declared


def _own_plant(code: UsersCode, declared: type | None = None) -> str:
    """Check and compile a plant that the user has named, and return its name. Nothing else loads one."""
    plant = plant_from(code.name, _loaded(code, declared))
    own.enter(dataclasses.replace(plant, source=source_of(plant.accelerations) or ""))
    check_compiles(plant)
    return plant.name


def _own_driver(code: UsersCode, declared: type | None = None) -> str:
    """The same for a driver, and for the plant that it says it drives."""
    declared = _loaded(code, declared)
    if isinstance(plant := getattr(declared, "plant", None), type):
        plant = _own_plant(UsersCode(plant))
    return OwnDriver(code, declared, plant).name


def _from_code(code: UsersCode, rest: str, plant: str | None) -> Rig:
    """The rig of a user's class. A plant may be followed by any other name of a rig, and a driver by its port."""
    declared = _loaded(code)
    if hasattr(declared, "read") or not any(hasattr(declared, key) for key in ("joints", "accelerations")):
        return _on_port(_own_driver(code, declared), rest, plant)
    if plant:
        raise InputError(f"a rig has one plant, and both {plant} and {code.name} are named")
    return _resolve(rest or "sim", _own_plant(code, declared))


def _resolve(spec: PathLike | type, plant: str | None) -> Rig:
    """`plant` is one of the user's own, if that has been named before `spec`."""
    if isinstance(spec, type):
        return _from_code(UsersCode(spec), "", plant)
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"a rig is a name, a rig file, or a plant's or a driver's class, not {brief(spec)}")
    text = os.fspath(spec)
    name, _, rest = text.partition(":")
    if name.lower() == "sim" and _CODE.fullmatch(rest):
        if not (rig := _resolve(rest, plant)).simulated:
            raise InputError(f"{rest} is a real rig. To simulate it, name its plant without a driver")
        return rig
    if named := _CODE.fullmatch(text):
        return _from_code(UsersCode.read(named[1]), named[2] or "", plant)
    if _driver_of(text):
        return _built_in(text, plant)
    if text.lower() == DATASHEET:
        return default_rig(DATASHEET)
    if is_stored(path := as_path(text)):
        rig = load_learned(path).rig
        if is_own(rig.plant) and not own.version_of(rig.plant):
            raise _unnamed_plant(rig.plant, path)
        return amend(rig, {"simulation": {"model": str(path.resolve())}})
    if (kind := _driver_of(name)) and kind.card_in_name:
        return _on_port(name, rest, plant)
    if kind and _looks_like_file(rest):
        return _from_file(as_path(rest), name, plant)
    if not kind and not path.is_file() and (offered := installed("plant", name) or installed("driver", name)):
        return _from_code(UsersCode(offered), rest, plant)
    if _looks_like_file(text):
        return _from_file(path, None, plant)
    names = [*rig_names(), *installed_names("plant"), *installed_names("driver"), DATASHEET]
    raise unknown("rig", text, [*names, "a rig file", "a model file", "FILE.py:Class"])


def _unnamed_plant(plant: str, path: Path) -> InputError:
    file, _, kind = plant.rpartition(".")
    return InputError(
        f"its plant, {plant}, is not built in, and {path.name} loads no code. Name the plant first, as in "
        f"{file}.py:{kind}:{path}"
    )


def _on_port(driver: str, text: str, plant: str | None) -> Rig:
    """The rig for a `text` of PORT, PORT:FILE or FILE. Both a port and a file name may contain colons."""
    if not text.lower().endswith(".toml"):
        return _built_in(f"{driver}:{text}", plant)
    splits = [("", text), *((text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":")]
    port, file = next((split for split in splits if as_path(split[1]).is_file()), splits[-1])
    rig = _from_file(as_path(file), driver, plant)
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
    plant = str(plant or own_plant or DEFAULT_PLANT)
    if (plant := plant if plant in PLANTS else plant.lower()) not in PLANTS:
        raise unknown("plant", plant, PLANTS)
    # A user's plant may be a changed Qube, with the joints of the one that the driver has.
    if (
        own_plant
        and own_plant != plant
        and not (is_own(plant) and PLANTS[plant].joints == PLANTS[own_plant].joints)
    ):
        raise InputError(f"{name} is a {own_plant}, not a {plant}")
    if not kind.suits(PLANTS[plant]):
        raise InputError(f"the {plant} exists only in simulation, not on {name}")
    rig = default_rig(plant)
    card = (kind.card_in_name and port.strip()) or kind.default_card(PLANTS[plant])
    parameters = {**rig.parameters, **kind.parameters}
    return replace(rig, driver=kind.name, card=card, latency=kind.latency, parameters=parameters)


def _from_file(path: Path, driver: str | None, own_plant: str | None) -> Rig:
    if is_log(path) or is_stored(path):
        what = "a log" if is_log(path) else "a trained file or a data set"
        raise InputError(f"{path} is {what}, where a rig file is needed. `qube fit physics` makes one")
    settings = read_rig_file(path)
    named = set(settings)
    own_driver, plant = str(settings.pop("driver", "sim")), settings.pop("plant", None)
    try:
        own_plant = (
            own_plant
            or (driver and is_own(driver) and OWN_DRIVERS[driver].rig_names()[driver.lower()])
            or None
        )
        if is_own(str(plant)) and not own_plant:
            raise _unnamed_plant(str(plant), path)
        if own_plant and str(plant := plant or own_plant).lower() != own_plant.lower():
            raise InputError(
                f"it is for the {plant}, not the {own_plant}. If they are alike, change its line `plant`"
            )
        plant = own_plant or plant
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
    return is_own(driver) or name in installed_names("driver")


def _check(rig: Rig) -> None:
    plant = PLANTS[rig.plant]
    if rig.driver not in DRIVERS and not is_own(rig.driver):
        raise unknown("driver", rig.driver, DRIVERS)
    driver_kind(rig.driver).check_rig(rig)
    if not plant.digest:
        own.needs_code(rig.plant)
    for push in rig.simulation.pushes:
        number("a push's torque", push.torque, -plant.hardest_push, plant.hardest_push)
    if not rig.simulated and plant.has_motor:
        name, most = ("hard_stop", MAX_TRAVEL) if plant.has_pendulum else ("speed", MAX_SPEED)
        number(f"on hardware, limits.{name}", getattr(rig.limits, name), 0, most)
    if (
        rig.simulated
        and rig.simulation.model
        and (rig.simulation.pushes or rig.simulation.parameters or rig.simulation.changes)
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
    if (equations := rig.simulation.equations) != "own":
        ports = plant.joints, plant.input_unit
        compatible = [name for name in PLANTS if (PLANTS[name].joints, PLANTS[name].input_unit) == ports]
        if equations not in compatible:
            raise unknown(f"equations for the {rig.plant}:", equations, ["own", *compatible])
    for fault in rig.simulation.faults:
        if len(plant.joints) == 1 and fault.kind in ("frozen_pendulum", "reversed_pendulum", "off_centre"):
            raise InputError(f"the fault {fault.kind} is for the pendulum, not the {rig.plant}")
        if fault.at is None and (not plant.has_motor or rig.simulation.model):
            raise InputError(
                f"give the fault {fault.kind} a time `at`. Only the equations of a Qube have a start-up to fail"
            )
