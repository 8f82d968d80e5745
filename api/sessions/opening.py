"""Opening a rig, real or simulated, and closing it safely."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import cast

from msgspec.structs import replace

from qube_rt.drivers.forks import withheld_from_children
from qube_rt.drivers.kind import driver_kind, turn_off_motors_left_on
from qube_rt.drivers.startup.memory import CentreMemory
from qube_rt.drivers.startup.mover import Cancelled, Checkable, Mover
from qube_rt.drivers.startup.procedure import is_homed, start_up
from qube_rt.models.physics.brake import ModelBrake
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import InputError, number, vector
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.plant import COUNTS_PER_TURN
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.guard import Guard
from qube_rt.rt_core.safety.heat import remembered_heat
from qube_rt.rt_core.timing.pacing import DeadlinePacer, VirtualPacer
from qube_rt.sim.driver import SimulatedDriver

logger = logging.getLogger("qube_rt")

MAX_START_RATE = 1000.0
LONGEST_PERIOD = 0.02  # s, on hardware


def check_timing(rig: Rig, period: float | None, fast: bool) -> float:
    """Return the period, or raise InputError if this rig cannot run at it. `fast` means virtual time."""
    period = PLANTS[rig.plant].period if period is None else period
    if rig.simulated:
        return number("the period, in seconds,", period, 1e-4 if fast else 1e-3, 0.5)
    if fast:
        raise InputError(f"--fast is for simulated rigs; {rig.driver} runs in real time")
    return number("the period on hardware, in seconds,", period, 1e-3, LONGEST_PERIOD)


def check_start(rig: Rig, x0: Sequence[float] | None) -> list[float] | None:
    """Return `x0` as a list, or raise InputError if this rig cannot start there."""
    if x0 is None:
        return None
    if not rig.simulated:
        raise InputError("--x0 is for simulated rigs; a real one starts at rest")
    start = vector("x0", x0, PLANTS[rig.plant].states)
    number("x0's first angle", start[0], -rig.limits.hard_stop, rig.limits.hard_stop)
    number("x0's largest entry", max(map(abs, start)), 0, MAX_START_RATE * max(PLANTS[rig.plant].scales))
    return start


@contextmanager
def connect(rig: Rig, period: float, fast: bool, x0: Sequence[float] | None = None) -> Iterator[Connection]:
    """The rig, zeroed and unpowered. Its start-up comes with the first episode, once all else is known to work."""
    if rig.simulated:
        yield connect_simulated(rig, period, fast, x0)
        return
    kind, setup = driver_kind(rig.driver), Setup.of(rig, period)
    brake = ModelBrake(setup)
    turn_off_motors_left_on()
    hint = ", with the arm centred" * (setup.plant.has_pendulum and not is_homed(rig))
    logger.info("Zeroing: the rig should be still%s.", hint)
    with ExitStack() as stack:
        with withheld_from_children(), ExitStack() as unless_opened:
            guard, switch = None, kind.power_switch
            if switch and (packed := kind.packed()):  # its guard tries it out, while the device is still free
                code = {"packed": packed, "plant": own.packed(rig.version)}
                guard = Guard(switch, kind.identify(rig), **code, rig=rig_toml(rig), period=period)
                unless_opened.callback(guard.close)
            driver, pacer = kind.open(rig, period)
            connection = Connection(setup, driver, pacer, brake, kind.physical, protection=kind.protection)
            stack.callback(connection.close)
            unless_opened.pop_all()
            if switch:
                connection.guard = guard or Guard(switch, kind.identify(rig))
        connection.tests_off = rig.tests_off if setup.plant.has_motor else None
        card, memory = " ".join(kind.identify(rig)), None
        if kind.physical:
            connection.heat = stack.enter_context(remembered_heat(card))
            if encoders := getattr(driver, "encoders", None):
                memory = CentreMemory(card, encoders)  # a run of the disk must erase the centre too
        connection.start_up = partial(
            _start_up, rig, connection, connection, memory if is_homed(rig) else None
        )
        if memory:
            stack.callback(lambda: None if connection.in_doubt else memory.keep())
        yield connection


def connect_simulated(rig: Rig, period: float, fast: bool, x0: Sequence[float] | None) -> Connection:
    """A simulated rig needs no closing. It gets a start-up only if it has a fault with no time `at`."""
    setup, simulation, driver = Setup.of(rig, period), rig.simulation, SimulatedDriver(rig, period, x0)
    pacer = VirtualPacer() if fast else DeadlinePacer(period)
    driver.clock = None if fast else pacer.now
    connection = Connection(setup, driver, pacer, ModelBrake(setup), simulation.strict_timing)
    if _detector_applies(rig, period):
        connection.tests_off = rig.tests_off
    if at_opening := tuple(fault for fault in simulation.faults if fault.at is None):
        # Check a copy of the rig at rest, so that the start-up leaves the run's state and time alone.
        twin = replace(rig, simulation=replace(simulation, faults=at_opening, pushes=(), changes=()))
        twin_period = min(period, LONGEST_PERIOD)
        checked = Connection(
            Setup.of(rig, twin_period), SimulatedDriver(twin, twin_period), VirtualPacer(), connection.brake
        )
        connection.start_up = partial(_start_up, rig, connection, checked, None)
    return connection


def input_gain(plant: str, parameters: Mapping[str, float]) -> float:
    """The first joint's acceleration per volt, at rest."""
    return SmoothModel(plant, parameters).drift_and_gain(PLANTS[plant].rest)[1]


def _detector_applies(rig: Rig, period: float) -> bool:
    """The fault detector is for a Qube. It would mistake coarse encoders, or a long delay, for a fault."""
    simulation = rig.simulation
    coarse = (
        0 < simulation.counts_per_turn < COUNTS_PER_TURN or max(period, rig.true_latency) > LONGEST_PERIOD
    )
    return PLANTS[rig.plant].has_motor and bool(simulation.faults or not (coarse or simulation.model))


def _start_up(
    rig: Rig,
    connection: Connection,
    checked: Connection,
    memory: CentreMemory | None,
    cancelled: Callable[[], object],
) -> None:
    """Run the start-up on `checked`, and apply what it finds to `connection`. On a real rig they are the same."""
    known = memory.recall() if memory else None
    if memory and not known and hasattr(checked.driver, "mark"):
        checked.driver.mark()
    try:
        centre = start_up(rig, Mover(checked, input_gain(rig.plant, rig.parameters), cancelled), known)
    except Cancelled:
        return
    if memory:
        memory.centre = centre
    connection.start_up, connection.rest_angle = None, centre.rest
    if checked is connection or connection.setup.plant.has_pendulum:
        cast(Checkable, connection.driver).move_zero(centre.angle)
    if (limits := rig.limits.within(centre.reach)) != rig.limits:
        again = "If something was in its way, clear that and run `qube doctor`. The next run then homes again"
        logger.warning(
            "The arm has %.2f rad each way, so its limit is ±%g. %s.", centre.reach, limits.arm, again
        )
        connection.setup = Setup.of(replace(rig, limits=limits), connection.setup.period)
        connection.brake = ModelBrake(connection.setup)
