"""Making a controller with its settings."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from qube_rt.catalog import (
    NOT_SETTINGS,
    ControllerSpec,
    find_controller,
)
from qube_rt.controllers.swingup import SwingUp
from qube_rt.controllers.tuner.entries import BALANCE_PREFIX
from qube_rt.recipes import TunedPrepare, given_settings, unpack
from qube_rt.rt_core.errors import InputError, QubeError, number, unknown
from qube_rt.rt_core.protocols import Controller
from qube_rt.rt_core.user_code import describe


def make_controller(
    spec: ControllerSpec, settings: Mapping[str, Any] | None = None, balance: ControllerSpec | None = None
) -> Controller:
    """From a name, a trained or tuned file, `FILE.py:Class`, a class or an instance.

    A setting is an argument of the constructor, or else an attribute. Those that `swingup` lacks,
    and those that start with `balance.`, go to the controller that it hands over to.
    """
    recipe = unpack(spec, settings, balance)
    controller = _assemble(recipe.spec, dict(recipe.settings), recipe.balance)
    if recipe.studies:
        if not hasattr(controller, "__dict__"):
            raise InputError("a class with __slots__ cannot take a study. Give it the values with --set")
        vars(controller)["prepare"] = TunedPrepare(controller, recipe)
    elif isinstance(getattr(controller, "prepare", None), TunedPrepare):  # an instance, used again
        del vars(controller)["prepare"]
    return controller


def _assemble(spec: ControllerSpec, settings: dict[str, Any], balance: ControllerSpec | None) -> Controller:
    if isinstance(settings.get("trained", settings.get("balance.trained")), str):
        raise InputError("give a trained file in place of the controller's name, as in: qube run FILE")
    found, arguments = find_controller(spec)
    if found is SwingUp:
        own = {name: settings.pop(name) for name in _arguments(SwingUp) - {"balance"} if name in settings}
        passed_on = {name.removeprefix(BALANCE_PREFIX): value for name, value in settings.items()}
        found, arguments = find_controller("lqr" if balance is None else balance)
        balancer = _build(found, passed_on | arguments, _arguments(SwingUp))
        return _build(SwingUp, {**own, "balance": balancer})
    if balance is not None:
        raise InputError("--balance goes with swingup, as in: qube run swingup --balance lqr")
    return _build(found, settings | arguments)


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
    attributes = {name for name, value in public.items() if not callable(value)} - set(NOT_SETTINGS)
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
    settings = given_settings(controller, settings)
    if isinstance(controller, SwingUp):
        own = _arguments(SwingUp)
        passed_on = {k.removeprefix(BALANCE_PREFIX): v for k, v in settings.items() if k not in own}
        check_settings_held(controller.balance, passed_on)
        return
    arguments = _arguments(type(controller))
    for name, value in settings.items():
        if (
            not {name, "**"} & arguments
            and np.ravel(getattr(controller, name)).tolist() != np.ravel(value).tolist()
        ):
            raise InputError(f"reset() overwrites the setting {name}. Give it its value in __init__ instead")
