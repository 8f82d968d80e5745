"""The controllers to which a live run can be switched, and its monitor page."""

import itertools
import logging
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeAlias

from qube_rt.controllers.declarations import drops_pendulum
from qube_rt.factory.controllers import make_controller
from qube_rt.factory.lookup import ControllerSpec, is_name
from qube_rt.factory.records import record_of
from qube_rt.registry import CLASSICAL
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.process.helper import HelperProcess, python_command
from qube_rt.rt_core.protocols import Controller, Setup
from qube_rt.rt_core.registry import CONTROLLERS

logger = logging.getLogger("qube_rt")

OfferSpec: TypeAlias = ControllerSpec | Iterable[ControllerSpec]

MAX_OFFERED = 32


def controllers_on_offer(offer: OfferSpec, first: str, setup: Setup) -> dict[str, Controller]:
    """The prepared controllers, by the names that a switch uses. `first` names the one that the run starts with."""
    specs = list(offer) if isinstance(offer, list | tuple) else [offer]
    if len(specs) > MAX_OFFERED:
        raise InputError(f"a run offers at most {MAX_OFFERED} controllers")
    groups = {"all": tuple(CONTROLLERS), "classical": CLASSICAL, "none": ()}
    words = [spec.lower() if isinstance(spec, str) else None for spec in specs]
    offered: dict[str, Controller] = {}
    for spec, word in zip(specs, words, strict=True):
        if word in groups or (word in CONTROLLERS and word in (first, *offered)):
            continue
        controller = make_controller(spec)
        prepare(controller, setup)
        stem = offer_name(spec, controller)
        names = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
        offered[next(name for name in names if name not in (first, *offered))] = controller
    for name in (name for word in words for name in groups.get(word or "", ())):
        # One that would drop the pendulum is offered only by name.
        if name not in (first, *offered) and not drops_pendulum(CONTROLLERS[name], setup.plant):
            with suppress(InputError):  # it is not for this plant, period or limit
                prepare(controller := make_controller(name), setup)
                offered[name] = controller
    return offered


def offer_name(spec: ControllerSpec, controller: Controller) -> str:
    """The name to switch by: the stem of a trained or tuned file, or else the controller's own name."""
    if isinstance(spec, str | os.PathLike) and not is_name(os.fspath(spec)):
        return as_path(spec).stem[:90]
    return str(record_of(controller)["name"])[:90]


@contextmanager
def monitor_beside(address: str) -> Iterator[None]:
    """Serve the monitor page for one run. It is up before the motor is on, and ends with this process."""
    with closing(HelperProcess("monitor", "qube_rt.scripts.monitor.server", {"source": address})) as page:
        logger.warning("Monitor at %s", page.ask(b"?").decode().strip())
        yield


def monitor(
    source: PathLike | None = None,
    *,
    key: PathLike | None = None,
    port: int | None = None,
    browser: bool = True,
) -> "subprocess.Popen[bytes]":
    """Start `qube monitor` in a process of its own.

    Args:
        source: A bus address or a log. By default, every run on this machine.
        key: The key file, for a run on another machine.
        port: The page's port.
        browser: Open the page in a browser.

    Returns:
        The process. `terminate()` ends it.
    """
    options = [f"--{name}={value}" for name, value in (("key", key), ("port", port)) if value is not None]
    options += [] if browser else ["--no-browser"]
    sources = [] if source is None else ["--", str(source)]
    return subprocess.Popen([*python_command("qube_rt.scripts.main"), "monitor", *options, *sources])
