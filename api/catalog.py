"""Turning a controller's name and settings into a controller."""

import inspect
import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qube_rt.controllers.swingup import SwingUp
from qube_rt.rt_core.errors import InputError, QubeError, number, unknown
from qube_rt.rt_core.files import as_path
from qube_rt.rt_core.protocols import Controller
from qube_rt.rt_core.store import load_stored
from qube_rt.rt_core.user_code import describe, is_code_spec, load_object, source_of

ControllerSpec: TypeAlias = Any  # a name, a file, a class, an instance, or the result of training

BUILT_IN = {
    "swingup": "qube_rt.controllers.swingup:SwingUp",
    "lqr": "qube_rt.controllers.lqr:Lqr",
    "pid": "qube_rt.controllers.pid:Pid",
    "koopman-mpc": "qube_rt.controllers.koopman_mpc.controller:KoopmanMpc",
    "ddpg": "qube_rt.controllers.ddpg.policy:Ddpg",
    "gp-fl": "qube_rt.controllers.gp_fl.controller:GpFl",
}
# What `qube train` makes for a controller. It is that controller's argument `trained`.
TRAINED = {
    "koopman-mpc": "qube_rt.controllers.koopman_mpc.trained:TrainedMpc",
    "ddpg": "qube_rt.controllers.ddpg.policy:TrainedPolicy",
    "gp-fl": "qube_rt.controllers.gp_fl.controller:TrainedGp",
}
BALANCE_PREFIX = "balance."
MAX_RECORDED_NUMBERS = 10_000


def default_controller(plant: str) -> str:
    return "swingup" if plant == "furuta" else "pid"


def make_controller(
    spec: ControllerSpec, settings: Mapping[str, Any] | None = None, balance: ControllerSpec | None = None
) -> Controller:
    """From a name, `FILE.py:Class`, a class or an instance.

    A setting is an argument of the constructor, or else an attribute. Those that `swingup` lacks,
    and those that start with `balance.`, go to the controller that it hands over to.
    """
    settings = dict(settings or {})
    if isinstance(settings.get("trained", settings.get("balance.trained")), str):
        raise InputError("give a trained file in place of the controller's name, as in: qube run FILE")
    found, arguments = _find(spec)
    if found is SwingUp:
        own = {name: settings.pop(name) for name in _arguments(SwingUp) - {"balance"} if name in settings}
        passed_on = {name.removeprefix(BALANCE_PREFIX): value for name, value in settings.items()}
        found, arguments = _find("lqr" if balance is None else balance)
        balancer = _build(found, passed_on | arguments, _arguments(SwingUp))
        return _build(SwingUp, {**own, "balance": balancer})
    if balance is not None:
        raise InputError("--balance goes with swingup, as in: qube run swingup --balance lqr")
    return _build(found, settings | arguments)


def record_of(thing: object, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a log keeps of a controller or an estimator: name, source, public numbers and `given` settings."""
    name = next((name for name, home in BUILT_IN.items() if home == _home(thing)), type(thing).__name__)
    slots = {name: getattr(thing, name, None) for name in getattr(thing, "__slots__", ())}
    attributes = {**vars(type(thing)), **slots, **getattr(thing, "__dict__", {})}
    plain = {
        key: _plain(value)
        for key, value in attributes.items()
        if key[0] != "_" and key not in ("signals", "is_balancing")
    }
    settings = {key: value for key, value in plain.items() if value is not None}
    asked = {
        key: repr(value) if _plain(value) is None else _plain(value) for key, value in (given or {}).items()
    }
    record = {"name": name, "given": asked, "settings": settings, "source": source_of(thing)}
    return record | {"balance": record_of(thing.balance)} if isinstance(thing, SwingUp) else record


def _plain(value: object) -> object:
    if type(value) is str:
        return value
    if isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            return None
        if array.dtype.kind in "biuf" and array.size <= MAX_RECORDED_NUMBERS:
            return array.tolist()
    return None


def trained_files(controller: Controller) -> dict[str, bytes]:
    """The files that a prepared controller was made from, for its log."""
    inner = controller.balance if isinstance(controller, SwingUp) else controller
    file = getattr(getattr(inner, "trained", None), "file", None)
    return {"controller": file.read_bytes()} if isinstance(file, Path) else {}


def _find(spec: ControllerSpec) -> tuple[Any, dict[str, Any]]:
    """A class or an instance, and the arguments that come with it."""
    if not isinstance(spec, str | os.PathLike):
        kind = next((kind for kind, home in TRAINED.items() if home == _home(spec)), None)
        return (pkgutil.resolve_name(BUILT_IN[kind]), {"trained": spec}) if kind else (spec, {})
    name = os.fspath(spec)
    if is_code_spec(name):
        return load_object(name), {}
    if name.lower() in BUILT_IN:
        return pkgutil.resolve_name(BUILT_IN[name.lower()]), {}
    if not (path := as_path(name)).exists() and not path.suffix:
        raise unknown("controller", name, [*BUILT_IN, "FILE.py:Class", "a file from `qube train`"])
    stored = load_stored(path)
    if stored.about.kind not in TRAINED:
        raise InputError(
            f"{path} holds a {stored.about.kind}, not a controller. `qube train` makes controllers"
        )
    return _find(pkgutil.resolve_name(TRAINED[stored.about.kind]).from_stored(stored, path))


def _home(thing: object) -> str:
    return f"{type(thing).__module__}:{type(thing).__qualname__}"


def _arguments(kind: type) -> set[str]:
    """The constructor's names. With **kwargs, "**" is among them."""
    if kind.__init__ is object.__init__:  # type: ignore[misc]
        return set()
    parameters = inspect.signature(kind).parameters.values()
    return {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters if p.kind is not p.VAR_POSITIONAL}


def _build(found: Any, settings: dict[str, Any], also_valid: set[str] | None = None) -> Controller:
    arguments = _arguments(found) if isinstance(found, type) else set()
    controller: Controller = found
    if isinstance(found, type):
        taken = {name: settings.pop(name) for name in list(settings) if {name, "**"} & arguments}
        try:
            controller = found(**taken)
        except QubeError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot make {found.__name__}: {describe(error)}") from error
    public = {
        name: inspect.getattr_static(controller, name, None) for name in dir(controller) if name[0] != "_"
    }
    attributes = {name for name, value in public.items() if not callable(value)}
    for name, value in settings.items():
        if name not in attributes:
            raise unknown("setting", name, sorted(attributes | arguments | (also_valid or set())))
        _set_attribute(controller, name, value)
    return controller


def _set_attribute(controller: Controller, name: str, value: Any) -> None:
    """The new value takes the old one's kind."""
    try:
        old = getattr(controller, name)
        if isinstance(old, np.ndarray):
            value = np.array(value, dtype=np.float64).reshape(old.shape)
        elif isinstance(old, int | float) and not isinstance(old, bool):
            number(name, value)
        setattr(controller, name, value)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot set {name} to {value!r}: {error}") from None


def check_settings_held(controller: Controller, settings: Mapping[str, Any] | None) -> None:
    """Refuse an attribute's setting that `prepare` or `reset` has since overwritten."""
    if isinstance(controller, SwingUp):
        own = _arguments(SwingUp)
        passed_on = {k.removeprefix(BALANCE_PREFIX): v for k, v in (settings or {}).items() if k not in own}
        check_settings_held(controller.balance, passed_on)
        return
    arguments = _arguments(type(controller))
    for name, value in (settings or {}).items():
        if (
            not {name, "**"} & arguments
            and np.ravel(getattr(controller, name)).tolist() != np.ravel(value).tolist()
        ):
            raise InputError(f"reset() overwrites the setting {name}. Give it its value in __init__ instead")
