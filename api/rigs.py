"""Turning a rig's name, or its file, into a rig."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from qube_rt.models.parameters import check_parameters, default_rig
from qube_rt.rt_core.errors import InputError, unknown, whole_number
from qube_rt.rt_core.files import PathLike
from qube_rt.rt_core.plant import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.rig_file import amend, read_rig_file
from qube_rt.sim.variation import varied

RigSpec: TypeAlias = Rig | PathLike

MAX_SEED = 2**32 - 1
USB_LATENCY = 0.001  # assumed, not measured
QLABS_HOST = "0@tcpip://localhost:"
QLABS_PORTS = {"furuta": 18921, "disk": 18920}
# Each name's driver and, where the name fixes it, its plant.
NAMES: dict[str, tuple[str, str | None]] = {
    **{f"sim:{plant}": ("sim", plant) for plant in PLANTS},
    "qube2-disk": ("qube2", "disk"),
    **{driver: (driver, None) for driver in ("sim", "qube2", "qube3", "qlabs")},
}
SERVO3_MOTOR = {"Rm": 7.5, "km": 0.0422}


def make_rig(spec: RigSpec = "sim:furuta", *, vary: int | None = None, **settings: Any) -> Rig:
    """A rig from a name, a rig file, or `DRIVER:FILE` for that file's rig on another driver.

    `settings` are laid over it, shaped like a rig file. `vary` is a seed for a simulated rig whose true
    values differ from its parameters.
    """
    rig = amend(spec if isinstance(spec, Rig) else _resolve(spec), settings)
    _check(rig)
    if vary is None:
        return rig
    if not rig.simulated:
        raise InputError("only a simulated rig can be varied")
    rig = varied(rig, whole_number("vary", vary, 0, MAX_SEED))
    _check(rig)
    return rig


def _resolve(spec: PathLike) -> Rig:
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"a rig is a name or a rig file, not {spec!r}")
    text = os.fspath(spec)
    if text.lower() in NAMES:
        return _built_in(text, None)
    driver, _, file = text.partition(":")
    if driver.lower() in NAMES and _looks_like_file(file):
        return _from_file(Path(file), driver)
    if _looks_like_file(text):
        return _from_file(Path(text), None)
    raise unknown("rig", text, [*NAMES, "FILE.toml"])


def _looks_like_file(text: str) -> bool:
    return text.lower().endswith(".toml") or Path(text).is_file()


def _built_in(name: object, plant: object) -> Rig:
    if str(name).lower() not in NAMES:
        raise unknown("driver", name, NAMES)
    driver, own_plant = NAMES[str(name).lower()]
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
    elif driver == "qlabs":
        settings["card"] = f"{QLABS_HOST}{QLABS_PORTS[plant]}?nagle='off'"
    return amend(default_rig(plant), settings)


def _from_file(path: Path, driver: str | None) -> Rig:
    settings = read_rig_file(path)
    own_driver, plant = str(settings.pop("driver", "sim")), settings.pop("plant", None)
    try:
        rig = _built_in(own_driver, plant)
        if driver and (moved := _built_in(driver, rig.plant)).driver != rig.driver:
            rig = moved
            settings.pop("card", None)
        return amend(rig, settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check(rig: Rig) -> None:
    if (rig.driver, None) not in NAMES.values():
        raise unknown("driver", rig.driver, NAMES)
    # QLabs runs with no guard or watchdog, so that name must never reach a real card.
    if rig.driver == "qlabs" and not rig.card.startswith(QLABS_HOST):
        raise InputError(f"a qlabs card starts with {QLABS_HOST}, unlike {rig.card!r}")
    check_parameters(rig.plant, rig.parameters)
    check_parameters(rig.plant, rig.true_parameters)
