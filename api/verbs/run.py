"""`qube_rt.run`: check everything, then wire a controller to a rig for one episode."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from qube_rt.factory.controllers import borrow_controller, check_settings_held
from qube_rt.factory.lookup import ControllerSpec, default_controller
from qube_rt.factory.offers import OfferSpec, controllers_on_offer, monitor_beside
from qube_rt.factory.records import record_of, trained_files
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.bus.addresses import ANY_PORT, loopback_address, shared_addresses
from qube_rt.rt_core.bus.keys import load_key
from qube_rt.rt_core.bus.switch import ControllerSwitch
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.control.reference import ReferenceSpec, check_reach, make_reference
from qube_rt.rt_core.episode import Outputs, Prepared
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.rt_core.io.files import PathLike, as_path, check_writable
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.protocols import Estimator, Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.sessions.opening import check_start, check_timing
from qube_rt.sessions.seeding import seeded
from qube_rt.sessions.session import Session
from qube_rt.sim.variation import start_state

logger = logging.getLogger("qube_rt")

MAX_KEPT_TICKS = 20_000_000
MAX_VIRTUAL_TICKS = 1_000_000_000


def run(
    controller: ControllerSpec | None = None,
    rig: RigSpec = "sim:furuta",
    *,
    duration: float = 10.0,
    period: float | None = None,
    fast: bool = False,
    seed: int | None = None,
    x0: Sequence[float] | None = None,
    reference: "ReferenceSpec | None" = None,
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

    In real time the run is logged under ./runs and published on the bus. With `fast`, neither happens unless
    `log` or `bus` asks. docs/python.md has examples.

    Args:
        controller: A name, a trained file, `FILE.py:Class`, a class or an object. By default, the plant's usual one.
        rig: A name, a rig file or a `Rig`.
        duration, period: In seconds. In real time, a duration of `inf` runs until stopped.
            The period is 0.01 by default, or less for a fast plant of your own.
        fast: Run a simulated rig in virtual time.
        seed: For a simulated rig's start, and for the global random generators.
        x0: A simulated rig's starting state.
        reference: For the first joint: a number, text such as "square:0.5,0.25", or a function of time.
            By default, the plant's target.
        settings: The controller's, for this run only.
        balance: The controller that a swing-up hands over to.
        offer: Other controllers, to which a command may switch.
        estimator: A name, or an object with `reset()` and `update(reading)`.
        log: A file, True for a new one under ./runs, or False for none.
        overwrite: Let the log replace a file.
        bus: A port or an address, True for any port, or False for no bus.
        key: A key file, with which other machines may reach the bus.
        monitor: Start the monitor beside the run.
        keep: Keep the ticks in memory. Without it, the result has only its summary and events.
        resume: After a limit trip, let the rig rest and go on.
        watcher: Called with the bus's address. It returns a context that is held open during the run.

    Returns:
        The run. A safety stop returns normally too: see `Run.ok` and `Run.summary`.

    Raises:
        InputError: If an argument is wrong.
        DeviceError: If the rig cannot be opened, or fails its start-up.
        Interrupted: After Ctrl-C, once the motor is off.
    """
    results = {"the log": log}
    with protecting_inputs(results):
        rig = make_rig(rig)
        plant = PLANTS[rig.plant]
        trajectory = make_reference(plant.target[0] if reference is None else reference, plant)
        secret = None if key is None else load_key(key, "rig")
    period = check_timing(rig, period, fast)
    _check_duration(duration, period, fast, keep)
    seed = None if seed is None else whole_number("the seed", seed, 0, MAX_SEED)
    start = check_start(rig, x0)
    if start is None and seed is not None and rig.simulated:
        start = start_state(rig.plant, seed)
    check_reach(trajectory, rig.limits.arm)
    if reference is not None and not plant.follows[0] and trajectory.peak != abs(plant.target[0]):
        raise InputError(
            f"no steady input holds {plant.joints[0]} off its target, so it can follow no reference"
        )
    session = Session(rig, period, fast, estimator)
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

    with protecting_inputs(results, [rig.simulation.model]), seeded(seed), session as stack:
        spec = default_controller(rig.plant) if controller is None else controller
        # First of all, so that a run can be stopped while its controllers are still being built.
        publisher = session.open_bus(_typed_name(spec), address, secret) if address else None
        law = borrow_controller(stack, spec, settings, balance)
        if isinstance(path, Path):  # once all inputs are known, so that --yes is never advised for one
            check_writable(path, overwrite)
        setup = Setup.of(rig, period)
        signals = prepare(law, setup)
        check_settings_held(law, settings)
        record, files = record_of(law, settings), trained_files(law)
        others = controllers_on_offer(offer, record["name"], setup)
        for name, other in others.items():
            files |= {f"offered {name}": content for content in trained_files(other).values()}
        if publisher:
            law = switch = stack.enter_context(closing(ControllerSwitch({record["name"]: law, **others})))
            signals = tuple(switch.signals)
            if monitor:
                stack.enter_context(monitor_beside(publisher.address))
        session.connect(start)
        result = session.run(
            Prepared(law, signals, record, files),
            duration,
            trajectory,
            Outputs(path, overwrite, keep, watcher),
            resume=resume,
            offered={name: record_of(other) for name, other in others.items()},
            seed=seed,
        )
    if not result.ok:
        summary = result.summary
        logger.warning("Stopped at %.2f s, %s: %s", summary.duration, summary.cause, summary.detail)
    return result


def _typed_name(spec: ControllerSpec) -> str:
    return Path(spec).name if isinstance(spec, str | Path) else getattr(spec, "__name__", type(spec).__name__)


def _check_duration(duration: float, period: float, fast: bool, keep: bool) -> None:
    if duration == math.inf and not fast:
        return
    most = MAX_KEPT_TICKS if keep else MAX_VIRTUAL_TICKS
    number("the duration, in seconds,", duration, period, most * period)
