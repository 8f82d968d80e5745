"""Making a controller with its settings."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from qube_rt.controllers.declarations import (
    constructor_arguments,
    own_settings,
    settable_attributes,
    split_settings,
    wrapped,
    wrapped_attribute,
)
from qube_rt.factory.lookup import ControllerSpec, find_controller
from qube_rt.factory.studies import TunedPrepare, given_settings, unpack
from qube_rt.rt_core.errors import InputError, QubeError, brief, number, unknown
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.protocols import Controller


def make_controller(
    spec: ControllerSpec, settings: Mapping[str, Any] | None = None, balance: ControllerSpec | None = None
) -> Controller:
    """Make a controller, ready to be given to `run` or `evaluate`.

    Args:
        spec: A name, a trained or tuned file, `FILE.py:Class`, a class or an instance. An instance that is given
            `settings` is copied first, and so stays as it is.
        settings: Each is an argument of the constructor, or else an attribute. A wrapper such as `swingup` passes
            those that it lacks, and those that start with `balance.`, to the controller that it holds.
        balance: The controller that a wrapper hands over to, in any form that `spec` takes.

    Returns:
        The controller, not yet prepared for a rig.

    Raises:
        InputError: If the controller cannot be found or made, or a setting is unknown.
    """
    return borrow_controller(None, spec, settings, balance)


def borrow_controller(
    job: ExitStack | None,
    spec: ControllerSpec,
    settings: Mapping[str, Any] | None = None,
    balance: ControllerSpec | None = None,
) -> Controller:
    """As `make_controller`, but an instance is changed in place, and restored when `job` closes.

    With no `job`, an instance that gets settings is copied.
    """
    request = unpack(spec, settings, balance)
    controller = _assemble(job, request.spec, dict(request.settings), request.balance)
    old_prepare = getattr(controller, "prepare", None)
    if request.studies:
        if not hasattr(controller, "__dict__"):
            raise InputError("a class with __slots__ cannot take a study. Give it the values with --set")
    elif isinstance(old_prepare, TunedPrepare):  # an instance that was made from a study
        request = old_prepare.request._replace(settings=old_prepare.request.settings | request.settings)
    else:
        return controller
    attributes = vars(controller)
    if job and "prepare" in attributes:
        job.callback(attributes.update, prepare=old_prepare)
    elif job:
        job.callback(attributes.pop, "prepare")
    attributes["prepare"] = TunedPrepare(controller, request)
    return controller


def own_copy(spec: ControllerSpec) -> ControllerSpec:
    """A copy, if it is an instance. Any other spec makes a new controller each time anyway."""
    try:
        return copy.deepcopy(spec) if hasattr(spec, "step") else spec
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(f"this needs a copy of the controller ({error}). Give its class") from None


def _assemble(
    job: ExitStack | None,
    spec: ControllerSpec,
    settings: dict[str, Any],
    balance: ControllerSpec | None = None,
    also_valid: Iterable[str] = (),
) -> Controller:
    """Make a controller and any that it wraps. `also_valid` are outer wrappers' settings, for error messages."""
    if isinstance(settings.get("trained"), str):
        raise InputError("give a trained file in place of the controller's name, as in: qube run FILE")
    found, arguments = find_controller(spec)
    if not (attribute := wrapped_attribute(found)):
        if balance is not None:
            raise InputError(
                "--balance goes with swingup or another controller that declares `wraps`, "
                "as in: qube run swingup --balance lqr"
            )
        return _build(job, found, settings | arguments, also_valid)
    own, passed_on = split_settings(found, settings)
    also_valid = {*also_valid, *own_settings(found)}
    if balance is not None:
        own[attribute] = _assemble(job, balance, passed_on, None, also_valid)
    elif passed_on:  # to a copy of the controller that it holds by default
        found, own, arguments = _build(job, found, own | arguments), {}, {}
        own[attribute] = _assemble(None, wrapped(found), passed_on, None, also_valid)
    return _build(job, found, own | arguments)


def _build(
    job: ExitStack | None, found: Any, settings: dict[str, Any], also_valid: Iterable[str] = ()
) -> Controller:
    arguments = constructor_arguments(found) if isinstance(found, type) else set()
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
    attributes = settable_attributes(controller)
    for name, value in settings.items():
        if name not in attributes:
            raise unknown("setting", name, sorted({*attributes, *arguments, *also_valid}))
        old = _set_attribute(controller, name, value)
        if job and controller is found:
            job.callback(setattr, controller, name, old)
    return controller


def _set_attribute(controller: Controller, name: str, value: Any) -> Any:
    """Set it, as an array if it was one. Returns the old value."""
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
    if (inner := wrapped(controller)) is not None:
        settings, passed_on = split_settings(controller, settings)
        check_settings_held(inner, passed_on)
    arguments = constructor_arguments(type(controller))
    for name, value in settings.items():
        if {name, "**"} & arguments or (held := getattr(controller, name)) is value:
            continue
        if np.array(held, dtype=object).ravel().tolist() != np.array(value, dtype=object).ravel().tolist():
            raise InputError(f"reset() overwrites the setting {name}. Give it its value in __init__ instead")
