"""`qube_rt.replay`: rebuilding a log's controllers, and feeding the log through them."""

import inspect
import os
import pkgutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from qube_rt.controllers.excitation import AMPLITUDES, Excitation
from qube_rt.controllers.shipped import is_shipped
from qube_rt.factory.controllers import borrow_controller, check_settings_held, make_controller
from qube_rt.factory.lookup import BUILT_IN, ControllerSpec
from qube_rt.factory.offers import OfferSpec, controllers_on_offer
from qube_rt.factory.records import record_of
from qube_rt.rt_core.bus.panel import Panel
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
from qube_rt.sessions.seeding import seeded


def replay(
    log: PathLike | Run,
    controller: ControllerSpec | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    balance: ControllerSpec | None = None,
    offer: OfferSpec = (),
    reference: "ReferenceSpec | None" = None,
) -> core.Replay:
    """Feed a run's readings and commands through its controller, or through another in its place.

    Code in a log is never run, so name your own again, as `controller`, `balance`, `offer` or `reference`.
    """
    run = log if isinstance(log, Run) else load(log)
    header, ticks, first = run.header, run.all_ticks, str(run.header.controller.get("name"))
    if run.summary.ticks and not len(ticks["t"]):
        raise InputError("this run kept no ticks. Replay its log instead")
    if not run.summary.ticks:
        raise InputError("no controller had authority in this run, so there is nothing to replay")
    setup = homed = Setup.of(logged_rig(header.rig), header.period)
    if asked := header.narrowed_from:
        setup = replace(homed, limits=msgspec.structs.replace(homed.limits, arm=asked[0], hard_stop=asked[1]))
    trajectory = (
        recorded_reference(header.reference, ticks["t"], ticks["reference"])
        if reference is None
        else make_reference(reference)
    )
    with seeded(header.seed), tempfile.TemporaryDirectory() as folder, ExitStack() as job:
        law = _Logged(header.controller, header.files.get("controller"), Path(folder), job).build(
            controller, dict(settings or {}), balance
        )
        prepare(law, setup)
        check_settings_held(law, settings)
        if not header.reference.get("preview", True):
            law = WithoutPreview(law)
        offered = {first: law} | controllers_on_offer(offer, first, setup)
        for event in run.events:
            name = (event.command or {}).get("controller", first)
            if name not in offered and name in header.offered:
                logged = _Logged(header.offered[name], header.files.get(f"offered {name}"), Path(folder), job)
                offered[name] = logged.build(None, {}, None, remedy="--offer FILE.py:{}")
                prepare(offered[name], setup)
        if header.clock != "virtual":  # as the run did, in case it drew random numbers
            try:
                for each in offered.values():
                    warm_up(each, setup, trajectory)
            except Exception as error:
                raise InputError(f"the controller failed in its warm-up: {describe(error)}") from error
        for each in offered.values() if asked else ():
            prepare(each, homed)
        with closing(Panel(offered)) as panel:
            return core.replay(run, panel, homed, trajectory)


class _Logged:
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
        if not inner and self._is_logged(spec, record):
            spec = None
        elif inner:
            spec = None if isinstance(spec, str) and spec.lower() == record["name"] else spec
            balance = None if spec is None and self._is_logged(balance, inner) else balance
        if spec is not None:
            named = isinstance(spec, str | os.PathLike | type)
            same = (
                named and record_of(make_controller(spec))["name"] == record["name"] and record.get("source")
            )
            return self._make(spec, (record["given"] if same else {}) | settings, balance)
        if "settings" not in record:
            raise InputError(
                f"this is a log of {record.get('name')}, which it holds too little of to rebuild. "
                "Name a controller to feed the log through"
            )
        if record["name"] == Excitation.__name__ and not record.get("source"):
            return self._make(Excitation, _excitation_arguments(record["settings"]) | settings, balance)
        logged = _arguments(record, remedy)
        if not inner:
            return self._make(self._spec(record), logged | settings, balance)
        if balance is None:
            passed_on, balance = _arguments(inner, "--balance FILE.py:{}"), self._spec(inner)
            logged |= {
                f"balance.{name}": value
                for name, value in passed_on.items()
                if name not in settings or name in logged
            }
        elif inner["source"] and record_of(make_controller(balance))["name"] == inner["name"]:
            logged |= record["given"]
        return self._make(record["name"], logged | settings, balance)

    def _is_logged(self, spec: ControllerSpec | None, record: dict[str, Any]) -> bool:
        """Whether it is the logged built-in's name, or its trained file."""
        if not isinstance(spec, str | os.PathLike) or record.get("source"):
            return False
        path = as_path(spec)
        return str(spec).lower() == record["name"] or (path.is_file() and path.read_bytes() == self._trained)

    def _spec(self, record: dict[str, Any]) -> str | Path:
        if self._trained is None or is_shipped(self._trained):
            return str(record["name"])
        path = self._folder / "the-logged-controller.npz"
        path.write_bytes(self._trained)
        return path


def _excitation_arguments(logged: dict[str, Any]) -> dict[str, Any]:
    """An amplitude that was asked for also caps the voltage, and the signal's usual one does not."""
    capped = logged.get("capped", logged["amplitude"] != AMPLITUDES.get(logged["signal"]))
    amplitude = logged["amplitude"] if capped else None
    return {"signal": logged["signal"], "amplitude": amplitude, "seed": logged["seed"]}


def _arguments(record: dict[str, Any], remedy: str) -> dict[str, Any]:
    """Those of a built-in controller's constructor."""
    name = record.get("name")
    if name not in BUILT_IN or record.get("source"):
        raise InputError(
            f"the log's controller, {name}, is not built in, and code in a log is never run. "
            f"Name its file, as in: {remedy.format(name)}"
        )
    taken = inspect.signature(pkgutil.resolve_name(BUILT_IN[name])).parameters
    return {key: value for key, value in record["settings"].items() if key in taken}
