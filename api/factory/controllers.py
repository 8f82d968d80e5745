"""Making a controller with its settings."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.controllers.tuner.entries import BALANCE_PREFIX
from qube_rt.factory.lookup import (
    NOT_SETTINGS,
    ControllerSpec,
    find_controller,
)
from qube_rt.factory.studies import TunedPrepare, given_settings, unpack
from qube_rt.rt_core.errors import InputError, QubeError, brief, number, unknown
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.protocols import Controller


def make_controller(
    spec: ControllerSpec, settings: Mapping[str, Any] | None = None, balance: ControllerSpec | None = None
) -> Controller:
    """Make a controller, ready to be given to `run` or `evaluate`.

    `spec` is a name, a trained or tuned file, `FILE.py:Class`, a class or an instance. An instance that is given
    `settings` is copied first, and so stays as it is. `balance` is what `swingup` hands over to.

    A setting is an argument of the constructor, or else an attribute. Those that `swingup` lacks,
    and those that start with `balance.`, go to the controller that it hands over to.
    """
    return borrow_controller(None, spec, settings, balance)


def borrow_controller(
    job: ExitStack | None,
    spec: ControllerSpec,
    settings: Mapping[str, Any] | None = None,
    balance: ControllerSpec | None = None,
) -> Controller:
    """As `make_controller`, but a caller's instance is used itself, and has the settings until `job` closes.

    With no job to give them back, an instance that gets settings is copied.
    """
    recipe = unpack(spec, settings, balance)
    controller = _assemble(job, recipe.spec, dict(recipe.settings), recipe.balance)
    earlier = getattr(controller, "prepare", None)
    if recipe.studies:
        if not hasattr(controller, "__dict__"):
            raise InputError("a class with __slots__ cannot take a study. Give it the values with --set")
    elif isinstance(earlier, TunedPrepare):  # an instance that was made from a study
        recipe = earlier.recipe._replace(settings=earlier.recipe.settings | recipe.settings)
    else:
        return controller
    attributes = vars(controller)
    if job and "prepare" in attributes:
        job.callback(attributes.update, prepare=earlier)
    elif job:
        job.callback(attributes.pop, "prepare")
    attributes["prepare"] = TunedPrepare(controller, recipe)
    return controller


def own_copy(spec: ControllerSpec) -> ControllerSpec:
    """Of an instance. Any other spec makes a new controller each time anyway."""
    try:
        return copy.deepcopy(spec) if hasattr(spec, "step") else spec
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(f"this needs a copy of the controller ({error}). Give its class") from None


def _assemble(
    job: ExitStack | None, spec: ControllerSpec, settings: dict[str, Any], balance: ControllerSpec | None
) -> Controller:
    if isinstance(settings.get("trained", settings.get("balance.trained")), str):
        raise InputError("give a trained file in place of the controller's name, as in: qube run FILE")
    found, arguments = find_controller(spec)
    if found is SwingUp:
        own = {name: settings.pop(name) for name in _arguments(SwingUp) - {"balance"} if name in settings}
        passed_on = {name.removeprefix(BALANCE_PREFIX): value for name, value in settings.items()}
        found, arguments = find_controller("lqr" if balance is None else balance)
        balancer = _build(job, found, passed_on | arguments, _arguments(SwingUp))
        return _build(job, SwingUp, {**own, "balance": balancer})
    if balance is not None:
        raise InputError("--balance goes with swingup, as in: qube run swingup --balance lqr")
    return _build(job, found, settings | arguments)


def _arguments(kind: type) -> set[str]:
    """The constructor's names. With **kwargs, "**" is among them."""
    if kind.__init__ is object.__init__:  # type: ignore[misc]
        return set()
    parameters = inspect.signature(kind).parameters.values()
    return {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters if p.kind is not p.VAR_POSITIONAL}


def _build(
    job: ExitStack | None, found: Any, settings: dict[str, Any], also_valid: set[str] | None = None
) -> Controller:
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
    elif settings and not job:
        controller = own_copy(found)
    public = {
        name: inspect.getattr_static(controller, name, None) for name in dir(controller) if name[0] != "_"
    }
    attributes = {name for name, value in public.items() if not callable(value)} - set(NOT_SETTINGS)
    for name, value in settings.items():
        if name not in attributes:
            raise unknown("setting", name, sorted(attributes | arguments | (also_valid or set())))
        old = _set_attribute(controller, name, value)
        if job and controller is found:
            job.callback(setattr, controller, name, old)
    return controller


def _set_attribute(controller: Controller, name: str, value: Any) -> Any:
    """Returns the old value, whose kind the new one takes."""
    try:
        old = getattr(controller, name)
        if isinstance(old, np.ndarray):
            value = np.array(value, dtype=np.float64).reshape(old.shape)
        elif isinstance(old, int | float) and not isinstance(old, bool):
            number(name, value)
        setattr(controller, name, value)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"cannot set {name} to {brief(value)}: {error}") from None
    return old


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
        if {name, "**"} & arguments or (held := getattr(controller, name)) is value:
            continue
        if np.array(held, dtype=object).ravel().tolist() != np.array(value, dtype=object).ravel().tolist():
            raise InputError(f"reset() overwrites the setting {name}. Give it its value in __init__ instead")
