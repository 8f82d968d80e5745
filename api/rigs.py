"""Turning a rig's name, or its file, into a rig."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from qube_rt.drivers.bridge.driver import MAX_VOLTS
from qube_rt.drivers.bridge.port import ports_found
from qube_rt.models.loading import load_learned
from qube_rt.models.physics.parameters import check_parameters, default_rig
from qube_rt.rt_core.errors import InputError, number, unknown, whole_number
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.rig_file import amend, read_rig_file
from qube_rt.rt_core.io.store import is_stored
from qube_rt.rt_core.log.reader import is_log
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import MAX_TRAVEL, Rig
from qube_rt.sim.variation import varied

RigSpec: TypeAlias = Rig | PathLike

MAX_SEED = 2**32 - 1
USB_LATENCY, SERIAL_LATENCY = 0.001, 0.003  # assumed, not measured
QLABS_HOST = "0@tcpip://localhost:"
QLABS_PORTS = {"furuta": 18921, "disk": 18920}
# Each name's driver and, where the name fixes it, its plant.
NAMES: dict[str, tuple[str, str | None]] = {
    **{f"sim:{plant}": ("sim", plant) for plant in PLANTS},
    "qube2-disk": ("qube2", "disk"),
    **{driver: (driver, None) for driver in ("sim", "qube2", "qube3", "qlabs")},
}
SERIAL_NAMES: dict[str, tuple[str, str | None]] = {
    "serial": ("serial", None),
    "serial-disk": ("serial", "disk"),
}
DRIVERS = NAMES | SERIAL_NAMES
DATASHEET = "datasheet"
MAX_SPEED = 320.0  # rad/s: the motor's rating
SERVO3_MOTOR = {"Rm": 7.5, "km": 0.0422}


def make_rig(spec: RigSpec = "sim:furuta", *, vary: int | None = None, **settings: Any) -> Rig:
    """A rig from a name, a rig file, or `DRIVER:FILE` for that file's rig on another driver.

    `settings` are laid over it, shaped like a rig file. `vary` is a seed for a simulated rig whose true
    values differ from its parameters.
    """
    if fixed := {"driver", "plant"} & {name.lower() for name in settings}:
        raise InputError(f"the {fixed.pop()} is chosen by the rig's name or file, as in qube2:FILE.toml")
    rig = amend(spec if isinstance(spec, Rig) else _resolve(spec), settings)
    _check(rig)
    if vary is None:
        return rig
    rig = varied(rig, whole_number("vary", vary, 0, MAX_SEED))
    _check(rig)
    return rig


def _resolve(spec: PathLike) -> Rig:
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"a rig is a name or a rig file, not {spec!r}")
    text = os.fspath(spec)
    if text.lower() in NAMES:
        return _built_in(text, None)
    if text.lower() == DATASHEET:
        return default_rig(DATASHEET)
    if is_stored(path := as_path(text)):
        return amend(load_learned(path).rig, {"simulation": {"model": str(path.resolve())}})
    driver, _, file = text.partition(":")
    if driver.lower() in SERIAL_NAMES:
        return _on_port(driver, file)
    if driver.lower() in NAMES and _looks_like_file(file):
        return _from_file(as_path(file), driver)
    if _looks_like_file(text):
        return _from_file(path, None)
    raise unknown("rig", text, [*NAMES, "serial:PORT", DATASHEET, "a rig file", "a model file"])


def _on_port(driver: str, text: str) -> Rig:
    """From PORT, PORT:FILE or FILE. Either may hold colons of its own."""
    if not text.lower().endswith(".toml"):
        return _built_in(f"{driver}:{text}", None)
    splits = [("", text), *((text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":")]
    port, file = next((split for split in splits if as_path(split[1]).is_file()), splits[-1])
    rig = _from_file(as_path(file), driver)
    return amend(rig, {"card": port}) if port else rig


def _looks_like_file(text: str) -> bool:
    return text.lower().endswith((".toml", ".npz")) or as_path(text).is_file()


def _built_in(name: object, plant: object) -> Rig:
    prefix, _, port = str(name).partition(":")
    if (key := prefix.lower()) not in SERIAL_NAMES and (key := str(name).lower()) not in NAMES:
        raise unknown("driver", name, DRIVERS)
    driver, own_plant = DRIVERS[key]
    plant = str(plant or own_plant or "furuta").lower()
    if plant not in PLANTS:
        raise unknown("plant", plant, PLANTS)
    if own_plant not in (None, plant):
        raise InputError(f"{name} is a {own_plant}, not a {plant}")
    if driver == "sim":
        return default_rig(plant)
    if plant not in QLABS_PORTS:
        raise InputError(f"the {plant} exists only in simulation, not on {name}")
    settings: dict[str, Any] = {"driver": driver, "latency": USB_LATENCY}
    if driver == "qube3":
        settings["parameters"] = SERVO3_MOTOR
    elif driver == "serial":
        settings |= {"card": port.strip(), "latency": SERIAL_LATENCY}
    elif driver == "qlabs":
        settings["card"] = f"{QLABS_HOST}{QLABS_PORTS[plant]}?nagle='off'"
    return amend(default_rig(plant), settings)


def _from_file(path: Path, driver: str | None) -> Rig:
    if is_log(path) or is_stored(path):
        what = "a log" if is_log(path) else "a trained file or a data set"
        raise InputError(f"{path} is {what}, where a rig file is needed. `qube fit physics` makes one")
    settings = read_rig_file(path)
    named = set(settings)
    own_driver, plant = str(settings.pop("driver", "sim")), settings.pop("plant", None)
    try:
        rig = _built_in(own_driver, plant)
        if driver and (moved := _built_in(driver, rig.plant)).driver != rig.driver:
            # Hardware has defaults of its own. A twin keeps those of the hardware that it stands in for.
            rig = amend(rig, {"driver": "sim", "card": "0"}) if moved.simulated else moved
            # A fitted file names no driver, and keeps the card of the rig that its data came from.
            if "driver" in named or not _suits(rig.driver, str(settings.get("card", ""))):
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


def _suits(driver: str, card: str) -> bool:
    """A Qube's card is a number, and a bridge's is a port."""
    if driver == "serial":
        return bool(card) and not card.isdigit() and not card.startswith(QLABS_HOST)
    return card.isdigit() and driver.startswith("qube")


def _check(rig: Rig) -> None:
    plant = PLANTS[rig.plant]
    if (rig.driver, None) not in DRIVERS.values():
        raise unknown("driver", rig.driver, DRIVERS)
    if rig.driver == "serial":
        if not rig.card:
            raise InputError(
                f"name the bridge's port, as in serial:COM3 or serial:/dev/ttyACM0. {ports_found()}"
            )
        number("over the serial bridge, limits.voltage", rig.limits.voltage, 0.1, MAX_VOLTS)
    # QLabs runs with no guard or watchdog, so that name must never reach a real card.
    if rig.driver == "qlabs" and not rig.card.startswith(QLABS_HOST):
        raise InputError(f"a qlabs card starts with {QLABS_HOST}, unlike {rig.card!r}")
    if not rig.simulated:
        name, most = ("hard_stop", MAX_TRAVEL) if rig.plant == "furuta" else ("speed", MAX_SPEED)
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
    alike = [
        name
        for name in PLANTS
        if PLANTS[name].joints == plant.joints and PLANTS[name].input_unit == plant.input_unit
    ]
    if rig.simulation.equations not in ("own", *alike):
        raise unknown(f"equations for the {rig.plant}:", rig.simulation.equations, ["own", *alike])
    for fault in rig.simulation.faults:
        if rig.plant != "furuta" and fault.kind in ("frozen_pendulum", "reversed_pendulum", "off_centre"):
            raise InputError(f"the fault {fault.kind} is for the pendulum, not the {rig.plant}")
        if fault.at is None and (rig.plant == "link" or rig.simulation.model):
            raise InputError(
                f"give the fault {fault.kind} a time `at`. Only the equations of a Qube have a start-up to fail"
            )
