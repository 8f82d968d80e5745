"""`qube_rt.run`: check everything, then wire a controller to a rig for one episode."""

import datetime
import logging
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import qube_rt
from qube_rt.factory.controllers import borrow_controller, check_settings_held
from qube_rt.factory.lookup import ControllerSpec, default_controller
from qube_rt.factory.offers import OfferSpec, controllers_on_offer, monitor_beside
from qube_rt.factory.records import record_of, trained_files
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.bus.addresses import ANY_PORT, loopback_address, shared_addresses
from qube_rt.rt_core.bus.keys import load_key
from qube_rt.rt_core.bus.panel import Panel
from qube_rt.rt_core.bus.publisher import Bus
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.control.estimator import make_estimator
from qube_rt.rt_core.control.reference import ReferenceSpec, check_reach, make_reference
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.io.destinations import kept_apart
from qube_rt.rt_core.io.files import PathLike, as_path, check_writable
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.log.recorder import Header, tick_columns
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.protocols import Estimator, Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.sessions.opening import check_start, check_timing, connect
from qube_rt.sim.variation import start_state

logger = logging.getLogger("qube_rt")

MAX_KEPT_TICKS = 20_000_000
MAX_VIRTUAL_TICKS = 1_000_000_000


def run(
    controller: ControllerSpec | None = None,
    rig: RigSpec = "sim:furuta",
    *,
    duration: float = 10.0,
    period: float = 0.01,
    fast: bool = False,
    seed: int | None = None,
    x0: Sequence[float] | None = None,
    reference: ReferenceSpec = 0.0,
    settings: Mapping[str, Any] | None = None,
    balance: ControllerSpec | None = None,
    offer: OfferSpec | None = None,
    estimator: str | Estimator = "default",
    log: PathLike | bool | None = None,
    overwrite: bool = False,
    bus: str | int | bool | None = None,
    key: PathLike | None = None,
    monitor: bool = False,
    keep: bool = True,
    resume: bool = False,
    watcher: Callable[[str], AbstractContextManager[object]] | None = None,
) -> Run:
    """Run `controller` on `rig` for `duration` seconds, then brake and turn the motor off.

    In real time the run is logged under ./runs and published on the bus; with `fast` neither happens
    unless `log` or `bus` asks. A safety stop returns normally: see `Run.ok` and `Run.summary`.
    An interrupt raises `Interrupted` once the motor is off. docs/python.md explains each argument.
    """
    results = {"the log": log}
    with kept_apart(results):
        rig, trajectory = make_rig(rig), make_reference(reference)
        secret = None if key is None else load_key(key, "rig")
    period = check_timing(rig, period, fast)
    _check_duration(duration, period, fast, keep)
    seed = None if seed is None else whole_number("the seed", seed, 0, MAX_SEED)
    start = check_start(rig, x0)
    if start is None and seed is not None and rig.simulated:
        start = start_state(rig.plant, seed)
    check_reach(trajectory, rig.limits.arm)
    observer = make_estimator(estimator, period)
    log, bus = not fast if log is None else log, not fast if bus is None else bus
    if secret:
        address = shared_addresses(bus)[0]
    elif bus:
        address = ANY_PORT if bus is True else loopback_address(bus)
    else:
        address = None
    if monitor and (fast or not address):
        raise InputError(
            "the monitor shows a run in real time. To see a fast one, give its log to `qube monitor`"
        )
    if offer and not address:
        raise InputError("controllers on offer need the bus, which a fast run has only with --bus")
    if offer is None:
        offer = "all" if monitor else () if fast or resume or not address else "classical"
    path = log if isinstance(log, bool) else as_path(log)

    with kept_apart(results, [rig.simulation.model]), seeded(seed), ExitStack() as stack:
        spec = default_controller(rig.plant) if controller is None else controller
        # First of all, so that a run can be stopped while its controllers are still being built.
        title = f"{_typed_name(spec)} on {rig.driver}"
        publisher = stack.enter_context(closing(Bus(address, title, secret))) if address else None
        law = borrow_controller(stack, spec, settings, balance)
        if isinstance(path, Path):  # only now, so that --yes is not advised for an input
            check_writable(path, overwrite)
        setup = Setup.of(rig, period)
        signals = prepare(law, setup)
        check_settings_held(law, settings)
        record, files = record_of(law, settings), trained_files(law)
        others = controllers_on_offer(offer, record["name"], setup)
        for name, other in others.items():
            files |= {f"offered {name}": content for content in trained_files(other).values()}
        if publisher:
            law = panel = stack.enter_context(closing(Panel({record["name"]: law, **others})))
            signals = tuple(panel.signals)
            if monitor:
                stack.enter_context(monitor_beside(publisher.address))
        connection = stack.enter_context(connect(rig, period, fast, start))
        header = describe_run(
            rig,
            connection,
            duration,
            signals,
            files,
            controller=record,
            offered={name: record_of(other) for name, other in others.items()},
            reference=trajectory.record,
            estimator=record_of(observer),
            seed=seed,
            x0=start,
        )
        outputs = Outputs(path, overwrite, publisher, keep, watcher)
        result = Episode(connection, header, observer, trajectory, outputs).run(law, resume)
    if not result.ok:
        summary = result.summary
        logger.warning("Stopped at %.2f s, %s: %s", summary.duration, summary.cause, summary.detail)
    return result


def describe_run(
    rig: Rig,
    connection: Connection,
    duration: float,
    signals: Sequence[str] = (),
    files: Mapping[str, bytes] | None = None,
    **details: Any,
) -> Header:
    setup, clock, model = connection.setup, connection.pacer.name, rig.simulation.model
    return Header(
        version=qube_rt.__version__,
        started=None if clock == "virtual" else datetime.datetime.now().astimezone().isoformat(),
        plant=rig.plant,
        period=setup.period,
        duration=None if duration == math.inf else float(duration),
        columns=(*tick_columns(setup.plant), *signals),
        clock=clock,
        driver=rig.driver,
        rig=rig_toml(rig),
        files={**(files or {}), **({"rig": Path(model).read_bytes()} if model and rig.simulated else {})},
        **details,
    )


def _typed_name(spec: ControllerSpec) -> str:
    return Path(spec).name if isinstance(spec, str | Path) else getattr(spec, "__name__", type(spec).__name__)


def _check_duration(duration: float, period: float, fast: bool, keep: bool) -> None:
    if duration == math.inf and not fast:
        return
    most = MAX_KEPT_TICKS if keep else MAX_VIRTUAL_TICKS
    number("the duration, in seconds,", duration, period, most * period)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seed the global generators that a user's controller may draw from, and put them back."""
    if seed is None:
        yield
        return
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
