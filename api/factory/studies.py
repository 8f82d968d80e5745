"""Using a tuning study as a controller: it is replaced by the controller that it tuned, with the best settings."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from qube_rt.controllers.declarations import BALANCE_PREFIX, class_of, split_settings
from qube_rt.controllers.tuner.search.space import with_values
from qube_rt.controllers.tuner.storage.record import Part, Subject, is_study, read_record
from qube_rt.factory.lookup import (
    ControllerSpec,
    find_controller,
    import_path,
    is_name,
    load_trained,
    registered_name,
)
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.files import as_path
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.rt_core.io.store import check_fits
from qube_rt.rt_core.protocols import Controller, Setup
from qube_rt.rt_core.registry import CONTROLLERS

STUDY = "qube_rt.controllers.tuner.study:Study"
TUNED = "tuned"  # the setting that gives a study to a user's own controller


class ControllerRequest(NamedTuple):
    """`make_controller`'s arguments, with each study replaced by what it holds. `studies` has them by name."""

    spec: ControllerSpec
    settings: dict[str, Any]
    balance: ControllerSpec | None
    studies: dict[str, Subject]


@dataclass
class TunedPrepare:
    """Replaces `prepare` in a controller that was made from a study, to check the study's plant and period first."""

    controller: Controller
    request: ControllerRequest

    def __call__(self, setup: Setup) -> None:
        for name, subject in self.request.studies.items():
            check_fits(name, (subject.plant, subject.period), setup.plant.name, setup.period)
        if own := getattr(type(self.controller), "prepare", None):
            own(self.controller, setup)


def unpack(
    spec: ControllerSpec, settings: Mapping[str, Any] | None, balance: ControllerSpec | None
) -> ControllerRequest:
    """Replace each study with its controller and best settings. A study never loads code: the user must name that."""
    settings, studies = dict(settings or {}), {}
    tuned: dict[str, Any] = {}
    if found := _study(spec):
        name, studies[name], tuned = found
        spec = _spec_of(studies[name].controller, name, f"FILE.py:Class --set {TUNED}={shell_words(name)}")
        part = studies[name].balance
        if part and balance is None:
            balance = _spec_of(part, name, f"{shell_words(name)} --balance FILE.py:Class")
    if found := _study(balance):
        name, subject, values = found
        usage = f"swingup --balance FILE.py:Class --set {TUNED}={shell_words(name)}"
        studies[name], balance = subject, _spec_of(subject.balance or subject.controller, name, usage)
        if subject.balance:  # leave out the settings of the wrapper that it was tuned under
            outer = subject.controller
            wrapper = find_controller(spec)[0] if outer.own else CONTROLLERS.get(outer.name)
            values = split_settings(wrapper, values)[1]
        tuned |= {BALANCE_PREFIX + key.removeprefix(BALANCE_PREFIX): value for key, value in values.items()}
    if isinstance(settings.get(TUNED), str | os.PathLike) or import_path(type(settings.get(TUNED))) == STUDY:
        if not (found := _study(file := settings.pop(TUNED))):
            raise InputError(f"{TUNED} must name a file from `qube tune`, and {file} is not one")
        name, studies[name], values = found
        tuned |= values
        if balance is None and studies[name].controller.own and (part := studies[name].balance):
            balance = _spec_of(
                part, name, f"FILE.py:Class --balance FILE.py:Class --set {TUNED}={shell_words(name)}"
            )
    return ControllerRequest(spec, tuned | settings, balance, studies)


def load_once(spec: ControllerSpec) -> tuple[ControllerSpec, Part]:
    """Read any file that `spec` names. Returns what was loaded, and its description for a study's file."""
    found, arguments = find_controller(spec)
    if not (name := isinstance(found, type) and registered_name(found)):
        return found, Part(class_of(found).__name__, own=True)
    if not (trained := arguments.get("trained")):
        return found, Part(name)
    if not (file := getattr(trained, "file", None)):
        return trained, Part(name, own=True)
    return trained, Part(name, trained=str(file.resolve()), checksum=zlib.crc32(file.read_bytes()))


def _study(spec: ControllerSpec) -> tuple[str, Subject, dict[str, Any]] | None:
    """Its name, what it tuned and the best settings, if `spec` is a study or the file of one."""
    if import_path(type(spec)) == STUDY:
        name, subject, best = str(spec.path or "this study"), spec.record.subject, spec.best.values
    elif (
        isinstance(spec, str | os.PathLike)
        and not is_name(name := os.fspath(spec))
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
    if part.name not in CONTROLLERS:
        raise unknown(f"controller in {study}:", part.name, CONTROLLERS)
    if not part.trained:
        return part.name
    if not (path := Path(part.trained)).is_file():
        raise InputError(f"{study} needs the trained file {path}, which is missing")
    trained = load_trained(path)
    if zlib.crc32(path.read_bytes()) != part.checksum:
        raise InputError(f"{path} has changed since {study} was tuned on it. Tune it again")
    return trained


def given_settings(thing: object, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """The `given` settings, together with those that came from studies."""
    prepare = getattr(thing, "prepare", None)
    return prepare.request.settings if isinstance(prepare, TunedPrepare) else given or {}
