"""`qube_rt.replay`: rebuilding a log's controllers, and feeding the log through them."""

import inspect
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from qube_rt.controllers.declarations import BALANCE_PREFIX, class_of, split_settings, wrapped
from qube_rt.controllers.excitation import AMPLITUDES, Excitation
from qube_rt.controllers.shipped import is_shipped
from qube_rt.factory.controllers import borrow_controller, check_settings_held, make_controller
from qube_rt.factory.lookup import ControllerSpec, find_controller, registered_name
from qube_rt.factory.offers import OfferSpec, controllers_on_offer
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.bus.switch import ControllerSwitch
from qube_rt.rt_core.control.contract import prepare, warm_up
from qube_rt.rt_core.control.preview import WithoutPreview
from qube_rt.rt_core.control.reference import ReferenceSpec, make_reference, recorded_reference
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.rig_file import logged_rig
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.log import replay as core
from qube_rt.rt_core.log.reader import load
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.protocols import Controller, Setup
from qube_rt.rt_core.registry import CONTROLLERS
from qube_rt.sessions.seeding import seeded


def replay(
    log: PathLike | Run,
    controller: ControllerSpec | None = None,
    *,
    rig: RigSpec | None = None,
    settings: Mapping[str, Any] | None = None,
    balance: ControllerSpec | None = None,
    offer: OfferSpec = (),
    reference: "ReferenceSpec | None" = None,
) -> core.Replay:
    """Feed a run's readings and commands through its controller, or through another in its place.

    Code in a log is never run, so name your own again, as `controller`, `rig`, `balance`, `offer` or `reference`.

    Args:
        log: A log's path, or a run that kept its ticks.
        controller: By default the logged one, with its logged settings.
        rig: The plant, if it is your own. Its parameters and limits still come from the log.
        settings: Applied on top of the logged ones.
        balance: The controller that a wrapper such as `swingup` hands over to, in place of the logged one.
        offer: Your own controllers that the run switched to.
        reference: In place of the logged one.

    Returns:
        The comparison of the replayed requests with the logged ones.

    Raises:
        InputError: If the run has no ticks, or a controller of your own is not named.
    """
    run = log if isinstance(log, Run) else load(log)
    header, ticks, first = run.header, run.all_ticks, str(run.header.controller.get("name"))
    if run.summary.ticks and not len(ticks["t"]):
        raise InputError("this run kept no ticks. Replay its log instead")
    if not run.summary.ticks:
        raise InputError("no controller had authority in this run, so there is nothing to replay")
    if rig is not None and (named := make_rig(rig).plant) != header.plant:
        raise InputError(f"this is a run of the {header.plant}, not of the {named}")
    setup = homed = Setup.of(logged_rig(header.rig), header.period)
    if setup.plant.joints != run.plant.joints:
        raise InputError(f"in this run the {header.plant} had other joints: {', '.join(run.plant.joints)}")
    if original_limits := header.narrowed_from:  # homing narrowed them after the first `prepare`
        arm, hard_stop = original_limits
        setup = replace(homed, limits=msgspec.structs.replace(homed.limits, arm=arm, hard_stop=hard_stop))
    trajectory = (
        recorded_reference(header.reference, ticks["t"], ticks["reference"])
        if reference is None
        else make_reference(reference, setup.plant)
    )
    with seeded(header.seed), tempfile.TemporaryDirectory() as folder, ExitStack() as job:
        logged = _LoggedController(header.controller, header.files.get("controller"), Path(folder), job)
        law = logged.build(controller, dict(settings or {}), balance)
        prepare(law, setup)
        check_settings_held(law, settings)
        if not header.reference.get("preview", True):
            law = WithoutPreview(law)
        offered = {first: law} | controllers_on_offer(offer, first, setup)
        for event in run.events:
            name = (event.command or {}).get("controller", first)
            if name not in offered and name in header.offered:
                trained = header.files.get(f"offered {name}")
                logged = _LoggedController(header.offered[name], trained, Path(folder), job)
                offered[name] = logged.build(None, {}, None, remedy="--offer FILE.py:{}")
                prepare(offered[name], setup)
        if header.clock != "virtual":  # as the run did, in case it drew random numbers
            try:
                for each in offered.values():
                    warm_up(each, setup, trajectory)
            except Exception as error:
                raise InputError(f"the controller failed in its warm-up: {describe(error)}") from error
        for each in offered.values() if original_limits else ():
            prepare(each, homed)
        with closing(ControllerSwitch(offered)) as switch:
            return core.replay(run, switch, homed, trajectory)


class _LoggedController:
    """A controller as a log records it, with the content of its trained file."""

    def __init__(self, record: dict[str, Any], trained: bytes | None, folder: Path, job: ExitStack) -> None:
        self._record, self._trained, self._folder = record, trained, folder
        self._make = partial(borrow_controller, job)

    def build(
        self,
        spec: ControllerSpec | None,
        settings: dict[str, Any],
        balance: ControllerSpec | None,
        remedy: str = "qube replay LOG FILE.py:{}",
    ) -> Controller:
        """The logged settings carry over to a controller of the same name, and `settings` go on top."""
        record, inner = self._record, self._record.get("balance")
        if self._is_logged(spec, record):
            spec = None
        if spec is None:
            if "settings" not in record:
                raise InputError(
                    f"this is a log of {record.get('name')}, which it holds too little of to rebuild. "
                    "Name a controller to feed the log through"
                )
            if record["name"] == Excitation.__name__ and not record.get("source"):
                return self._make(Excitation, _excitation_arguments(record["settings"]) | settings, balance)
            logged = _arguments(record, remedy)
            spec = record["name"] if inner else self._spec(record)
        elif isinstance(spec, str | os.PathLike | type) and _is_users(spec, record):
            logged = record["given"]
            if inner:  # the wrapped controller's settings follow below
                logged = split_settings(find_controller(spec)[0], logged)[0]
        else:
            return self._make(spec, settings, balance)
        if not inner:
            return self._make(spec, logged | settings, balance)
        if self._is_logged(balance, inner):
            balance = None
        if inner.get("source") and _is_users(balance or wrapped(make_controller(spec)), inner):
            logged |= record["given"]
        elif balance is None:
            passed_on, balance = _arguments(inner, "--balance FILE.py:{}"), self._spec(inner)
            logged |= {
                BALANCE_PREFIX + name: value
                for name, value in passed_on.items()
                if name not in settings or name in logged
            }
        return self._make(spec, logged | settings, balance)

    def _is_logged(self, spec: ControllerSpec | None, record: dict[str, Any]) -> bool:
        """Whether it is the logged built-in's name, or its trained file."""
        if not isinstance(spec, str | os.PathLike) or record.get("source"):
            return False
        path = as_path(spec)
        is_its_file = "balance" not in record and path.is_file() and path.read_bytes() == self._trained
        return is_its_file or str(spec).lower() == record["name"]

    def _spec(self, record: dict[str, Any]) -> str | Path:
        if self._trained is None or is_shipped(self._trained):
            return str(record["name"])
        path = self._folder / "the-logged-controller.npz"
        path.write_bytes(self._trained)
        return path


def _is_users(spec: ControllerSpec, record: dict[str, Any]) -> bool:
    """Whether the record is of a user's own class, and `spec` is a class of the same name."""
    if not record.get("source"):
        return False
    kind = class_of(find_controller(spec)[0])
    return bool(kind.__name__ == record["name"] and not registered_name(kind))


def _excitation_arguments(logged: dict[str, Any]) -> dict[str, Any]:
    """The logged arguments of `collect`. A user's amplitude also caps the voltage, and a default one does not."""
    capped = logged.get("capped", logged["amplitude"] != AMPLITUDES.get(logged["signal"]))
    amplitude = logged["amplitude"] if capped else None
    return {"signal": logged["signal"], "amplitude": amplitude, "seed": logged["seed"]}


def _arguments(record: dict[str, Any], remedy: str) -> dict[str, Any]:
    """The logged arguments of a registered controller's constructor."""
    name = str(record.get("name"))
    if name not in CONTROLLERS or record.get("source"):
        raise InputError(
            f"the log's controller, {name}, is not built in, and code in a log is never run. "
            f"Name its file, as in: {remedy.format(name)}"
        )
    taken = inspect.signature(CONTROLLERS[name]).parameters
    return {key: value for key, value in record["settings"].items() if key in taken}
