"""Finding a controller from its name or file, and choosing one for a plant."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from qube_rt.controllers.declarations import balances_only, drops_pendulum, suits, wrapped_attribute
from qube_rt.registry import CLASSICAL
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.files import as_path
from qube_rt.rt_core.io.store import Storable, load_stored
from qube_rt.rt_core.io.user_code import installed, installed_names, is_code_spec, load_object
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import CONTROLLERS, PLANTS

ControllerSpec: TypeAlias = Any  # a name, a file, a class, an instance, or the result of training or tuning


def default_controller(plant: str) -> str:
    """`mpc` for a user's plant that must be raised. Else the first classical one that suits, and at last a balancer."""
    if PLANTS[plant].needs_raising and not PLANTS[plant].has_motor:
        return "mpc"
    return min(_classical_for(PLANTS[plant]), key=lambda name: balances_only(CONTROLLERS[name]))


def raising_controller(plant: Plant) -> str | None:
    """The name of the wrapper that raises this plant's pendulum for a balancer, if there is one."""
    return next((name for name in _classical_for(plant) if wrapped_attribute(CONTROLLERS[name])), None)


def _classical_for(plant: Plant) -> list[str]:
    kinds = {name: CONTROLLERS[name] for name in CLASSICAL}
    return [name for name, kind in kinds.items() if suits(kind, plant) and not drops_pendulum(kind, plant)]


def is_name(text: str) -> bool:
    return is_code_spec(text) or text.lower() in CONTROLLERS or text in installed_names("controller")


def registered_name(kind: type) -> str | None:
    """The name registered for exactly this class, not for a base class. It imports nothing."""
    return next((name for name, home in CONTROLLERS.homes.items() if home == import_path(kind)), None)


def import_path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def find_controller(spec: ControllerSpec) -> tuple[Any, dict[str, Any]]:
    """The controller's class or instance, and the constructor arguments that `spec` implies, such as `trained`."""
    if not isinstance(spec, str | os.PathLike):
        kind = spec.stored().about.kind if isinstance(spec, Storable) and not hasattr(spec, "step") else ""
        return (CONTROLLERS[kind], {"trained": spec}) if kind in CONTROLLERS else (spec, {})
    name = os.fspath(spec)
    if is_code_spec(name):
        return load_object(name), {}
    if name.lower() in CONTROLLERS:
        return CONTROLLERS[name.lower()], {}
    if not (path := as_path(name)).exists() and not path.suffix:
        if offered := installed("controller", name):
            return offered, {}
        names = [*CONTROLLERS, *installed_names("controller"), "FILE.py:Class"]
        raise unknown("controller", name, [*names, "a file from `qube train` or `qube tune`"])
    return find_controller(load_trained(path))


def load_trained(path: Path) -> Any:
    stored = load_stored(path)
    if not (trained_type := getattr(CONTROLLERS.get(stored.about.kind), "trained_type", None)):
        raise InputError(
            f"{path} holds a {stored.about.kind}, not a controller. `qube train` makes controllers"
        )
    return trained_type.from_stored(stored, path)
