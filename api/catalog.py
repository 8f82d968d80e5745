"""Turning a controller's name and settings into a controller."""

import inspect
import io
import os
import pkgutil
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qube_rt.controllers.swingup import SwingUp
from qube_rt.controllers.tuner.entries import BALANCE_PREFIX, is_pumping, with_values
from qube_rt.controllers.tuner.record import Part, Subject, is_study, read_record
from qube_rt.rt_core.errors import InputError, QubeError, number, unknown
from qube_rt.rt_core.files import as_path
from qube_rt.rt_core.protocols import Controller, Setup
from qube_rt.rt_core.store import Storable, check_fits, load_stored
from qube_rt.rt_core.user_code import describe, is_code_spec, load_object, source_of

ControllerSpec: TypeAlias = Any  # a name, a file, a class, an instance, or the result of training or tuning

BUILT_IN = {
    "swingup": "qube_rt.controllers.swingup:SwingUp",
    "lqr": "qube_rt.controllers.lqr:Lqr",
    "pid": "qube_rt.controllers.pid:Pid",
    "koopman-mpc": "qube_rt.controllers.koopman_mpc.controller:KoopmanMpc",
    "ddpg": "qube_rt.controllers.ddpg.policy:Ddpg",
    "gp-fl": "qube_rt.controllers.gp_fl.controller:GpFl",
    "et-irl": "qube_rt.controllers.et_irl.controller:EtIrl",
}
# What `qube train` makes for a controller. It is that controller's argument `trained`.
TRAINED = {
    "koopman-mpc": "qube_rt.controllers.koopman_mpc.trained:TrainedMpc",
    "ddpg": "qube_rt.controllers.ddpg.policy:TrainedPolicy",
    "gp-fl": "qube_rt.controllers.gp_fl.controller:TrainedGp",
    "et-irl": "qube_rt.controllers.et_irl.trained:TrainedIrl",
}
STUDY = "qube_rt.controllers.tuner.study:Study"
TUNED = "tuned"  # the setting that gives a study to a user's own controller
NOT_SETTINGS = ("live",)
MAX_RECORDED_NUMBERS = 10_000


class Recipe(NamedTuple):
    """`make_controller`'s arguments, with each study replaced by what it holds. `studies` has them by name."""

    spec: ControllerSpec
    settings: dict[str, Any]
    balance: ControllerSpec | None
    studies: dict[str, Subject]


@dataclass
class _TunedPrepare:
    """Takes the place of `prepare` in a controller that was made from a study."""

    controller: Controller
    recipe: Recipe

    def __call__(self, setup: Setup) -> None:
        for name, subject in self.recipe.studies.items():
            check_fits(name, (subject.plant, subject.period), setup.plant.name, setup.period)
        if own := getattr(type(self.controller), "prepare", None):
            own(self.controller, setup)


def default_controller(plant: str) -> str:
    return "swingup" if plant == "furuta" else "pid"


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
        vars(controller)["prepare"] = _TunedPrepare(controller, recipe)
    elif isinstance(getattr(controller, "prepare", None), _TunedPrepare):  # an instance, used again
        del vars(controller)["prepare"]
    return controller


def unpack(
    spec: ControllerSpec, settings: Mapping[str, Any] | None, balance: ControllerSpec | None
) -> Recipe:
    """A study stands for a built-in or a trained file. It never brings code: the user must name that."""
    settings, studies = dict(settings or {}), {}
    tuned: dict[str, Any] = {}
    if found := _study(spec):
        name, studies[name], tuned = found
        spec = _spec_of(studies[name].controller, name, f"FILE.py:Class --set {TUNED}={name}")
        part = studies[name].balance
        if part and balance is None:
            balance = _spec_of(part, name, f"{name} --balance FILE.py:Class")
    if found := _study(balance):
        name, subject, values = found
        usage = f"swingup --balance FILE.py:Class --set {TUNED}={name}"
        studies[name], balance = subject, _spec_of(subject.balance or subject.controller, name, usage)
        tuned |= {
            BALANCE_PREFIX + key.removeprefix(BALANCE_PREFIX): value
            for key, value in values.items()
            if not (subject.balance and is_pumping(key))
        }
    if isinstance(settings.get(TUNED), str | os.PathLike) or _home(settings.get(TUNED)) == STUDY:
        if not (found := _study(file := settings.pop(TUNED))):
            raise InputError(f"{TUNED} must name a file from `qube tune`, and {file} is not one")
        name, studies[name], values = found
        tuned |= values
    return Recipe(spec, tuned | settings, balance, studies)


def load_once(spec: ControllerSpec) -> tuple[ControllerSpec, Part]:
    """A spec that no longer depends on any file, and how a study names it."""
    found, arguments = _find(spec)
    kind = found if isinstance(found, type) else type(found)
    name = next((name for name, home in BUILT_IN.items() if found is kind and home == _path(kind)), None)
    if not name:
        return found, Part(kind.__name__, own=True)
    if not (trained := arguments.get("trained")):
        return found, Part(name)
    if not (file := getattr(trained, "file", None)):
        return trained, Part(name, own=True)
    return trained, Part(name, trained=str(file.resolve()), checksum=zlib.crc32(file.read_bytes()))


def _study(spec: ControllerSpec) -> tuple[str, Subject, dict[str, Any]] | None:
    """Its name, what it tuned and the best settings, if `spec` is a study or the file of one."""
    if _home(spec) == STUDY:
        name, subject, best = str(spec.path or "this study"), spec.record.subject, spec.best.values
    elif (
        isinstance(spec, str | os.PathLike)
        and not _is_name(name := os.fspath(spec))
        and is_study(as_path(name))
    ):
        record = read_record(as_path(name))
        subject, best = record.subject, record.best
    else:
        return None
    if not subject:
        raise InputError(f"{name} was made with no controller. Give its best values with --set")
    if not best:
        raise InputError(f"{name} has no good trial yet. Repeat its `qube tune` command to go on")
    return name, subject, with_values(subject.settings, best)


def _spec_of(part: Part, study: str, usage: str) -> ControllerSpec:
    if part.own:
        raise InputError(
            f"{study} tunes a controller of your own, {part.name!r}, and a study never loads code. "
            f"Name it too: qube run {usage}"
        )
    if part.name not in BUILT_IN:
        raise unknown(f"controller in {study}:", part.name, BUILT_IN)
    if not part.trained:
        return part.name
    if not (path := Path(part.trained)).is_file():
        raise InputError(f"{study} needs the trained file {path}, which is missing")
    trained = _load_trained(path)
    if zlib.crc32(path.read_bytes()) != part.checksum:
        raise InputError(f"{path} has changed since {study} was tuned on it. Tune it again")
    return trained


def _is_name(text: str) -> bool:
    return is_code_spec(text) or text.lower() in BUILT_IN


def _assemble(spec: ControllerSpec, settings: dict[str, Any], balance: ControllerSpec | None) -> Controller:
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
        if key[0] != "_" and key not in ("signals", "is_balancing", *NOT_SETTINGS)
    }
    settings = {key: value for key, value in plain.items() if value is not None}
    asked = {
        key: repr(value) if _plain(value) is None else _plain(value)
        for key, value in _given(thing, given).items()
    }
    record = {"name": name, "given": asked, "settings": settings, "source": source_of(thing)}
    return record | {"balance": record_of(thing.balance)} if isinstance(thing, SwingUp) else record


def _given(thing: object, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """With the settings that came from studies."""
    prepare = getattr(thing, "prepare", None)
    return prepare.recipe.settings if isinstance(prepare, _TunedPrepare) else given or {}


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
    """What a prepared controller was trained into, as a file's content for its log."""
    inner = controller.balance if isinstance(controller, SwingUp) else controller
    if not isinstance(trained := getattr(inner, "trained", None), Storable):
        return {}
    if (file := getattr(trained, "file", None)) and file.is_file():
        return {"controller": file.read_bytes()}
    trained.stored().write(content := io.BytesIO())
    return {"controller": content.getvalue()}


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
        raise unknown(
            "controller", name, [*BUILT_IN, "FILE.py:Class", "a file from `qube train` or `qube tune`"]
        )
    return _find(_load_trained(path))


def _load_trained(path: Path) -> Any:
    stored = load_stored(path)
    if stored.about.kind not in TRAINED:
        raise InputError(
            f"{path} holds a {stored.about.kind}, not a controller. `qube train` makes controllers"
        )
    return pkgutil.resolve_name(TRAINED[stored.about.kind]).from_stored(stored, path)


def _home(thing: object) -> str:
    return _path(type(thing))


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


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
    settings = _given(controller, settings)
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
