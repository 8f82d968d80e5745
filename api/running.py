"""`qube_rt.run`: check everything, then wire a controller to a rig for one episode."""

import datetime
import logging
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import qube_rt
from qube_rt.catalog import ControllerSpec, default_controller, make_controller, record_of
from qube_rt.connecting import check_start, check_timing, connect
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.bus import ANY_PORT, loopback_address
from qube_rt.rt_core.contract import prepare
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.estimator import make_estimator
from qube_rt.rt_core.files import PathLike, check_writable
from qube_rt.rt_core.log_writer import claim_log_name
from qube_rt.rt_core.protocols import Estimator, Setup
from qube_rt.rt_core.record import Header, tick_columns
from qube_rt.rt_core.reference import ReferenceSpec, make_reference
from qube_rt.rt_core.result import Run
from qube_rt.rt_core.rig_file import rig_toml
from qube_rt.sim.variation import start_state

logger = logging.getLogger("qube_rt")

LOG_FOLDER = Path("runs")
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
    estimator: str | Estimator = "default",
    log: PathLike | bool | None = None,
    overwrite: bool = False,
    bus: str | int | bool | None = None,
    keep: bool = True,
    watcher: Callable[[str], AbstractContextManager[object]] | None = None,
) -> Run:
    """Run `controller` on `rig` for `duration` seconds, then brake and turn the motor off.

    In real time the run is logged under ./runs and published on the bus; with `fast` neither happens
    unless `log` or `bus` asks. A safety stop returns normally: see `Run.ok` and `Run.summary`.
    An interrupt raises `Interrupted` once the motor is off. docs/python.md explains each argument.
    """
    rig = make_rig(rig)
    period = check_timing(rig, period, fast)
    _check_duration(duration, period, fast, keep)
    seed = None if seed is None else whole_number("the seed", seed, 0, MAX_SEED)
    start = check_start(rig, x0)
    if start is None and seed is not None and rig.simulated:
        start = start_state(rig.plant, seed)
    trajectory = make_reference(reference)
    if trajectory.peak >= rig.limits.arm:
        raise InputError(
            f"the reference reaches {trajectory.peak:g} rad; the arm's limit is {rig.limits.arm:g}"
        )
    observer = make_estimator(estimator)
    log, bus = (not fast if choice is None else choice for choice in (log, bus))  # type: ignore[assignment]
    address = ANY_PORT if bus is True else loopback_address(bus) if bus else None
    if log and log is not True:
        check_writable(Path(log), overwrite)

    with _seeded(seed):
        setup = Setup.of(rig, period)
        law = make_controller(
            default_controller(rig.plant) if controller is None else controller, settings, balance
        )
        signals = prepare(law, setup)
        with connect(rig, period, fast, start) as connection:
            header = Header(
                version=qube_rt.__version__ if log else "",
                started=None if fast else datetime.datetime.now().astimezone().isoformat(),
                plant=rig.plant,
                period=period,
                duration=None if duration == math.inf else float(duration),
                columns=(*tick_columns(setup.plant), *signals),
                clock=connection.pacer.name,
                driver=rig.driver,
                rig=rig_toml(rig),
                controller=record_of(law),
                reference=trajectory.record,
                estimator=record_of(observer),
                seed=seed,
                x0=start,
            )
            path = claim_log_name(LOG_FOLDER, header.controller["name"]) if log is True else log
            outputs = Outputs(Path(path) if path else None, overwrite or log is True, address, keep, watcher)
            result = Episode(connection, header, observer, trajectory, outputs).run(law)
    if not result.ok:
        logger.warning(
            "Stopped at %.2f s, %s: %s", result.summary.duration, result.summary.cause, result.summary.detail
        )
    return result


def _check_duration(duration: float, period: float, fast: bool, keep: bool) -> None:
    if duration == math.inf and not fast:
        return
    most = MAX_KEPT_TICKS if keep else MAX_VIRTUAL_TICKS
    number("the duration, in seconds,", duration, period, most * period)


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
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
