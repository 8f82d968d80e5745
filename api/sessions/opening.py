"""Opening a rig, real or simulated, and letting go of it safely."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import cast

from msgspec.structs import replace

from qube_rt.drivers.bridge.driver import PROTECTION, SerialQube
from qube_rt.drivers.forks import withheld_from_children
from qube_rt.drivers.quanser.driver import CARDS, POWER_SWITCH, QuanserQube
from qube_rt.drivers.startup.homing import MOST_VOLTS
from qube_rt.drivers.startup.memory import CentreMemory
from qube_rt.drivers.startup.mover import CalledOff, Checkable, Mover
from qube_rt.drivers.startup.procedure import is_homed, start_up
from qube_rt.models.physics.brake import ModelBrake
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import InputError, number, vector
from qube_rt.rt_core.plant import COUNTS_PER_TURN
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.guard import Guard, turn_off_abandoned_motors
from qube_rt.rt_core.safety.heat import remembered_heat
from qube_rt.rt_core.timing.pacing import DeadlinePacer, VirtualPacer
from qube_rt.sim.driver import SimulatedDriver

logger = logging.getLogger("qube_rt")

MAX_START_RATE = 1000.0
LONGEST_PERIOD = 0.02  # s, on hardware


def check_timing(rig: Rig, period: float, fast: bool) -> float:
    """Returns the period."""
    if rig.simulated:
        return number("the period, in seconds,", period, 1e-4 if fast else 1e-3, 0.5)
    if fast:
        raise InputError(f"--fast is for simulated rigs; {rig.driver} runs in real time")
    return number("the period on hardware, in seconds,", period, 1e-3, LONGEST_PERIOD)


def check_start(rig: Rig, x0: Sequence[float] | None) -> list[float] | None:
    if x0 is None:
        return None
    if not rig.simulated:
        raise InputError("--x0 is for simulated rigs; a real one starts at rest")
    start = vector("x0", x0, PLANTS[rig.plant].states)
    number("x0's first angle", start[0], -rig.limits.hard_stop, rig.limits.hard_stop)
    number("x0's largest entry", max(map(abs, start)), 0, MAX_START_RATE)
    return start


@contextmanager
def connect(rig: Rig, period: float, fast: bool, x0: Sequence[float] | None = None) -> Iterator[Connection]:
    """The rig, zeroed and unpowered. Its start-up comes with the first episode, once all else is known to work."""
    if rig.simulated:
        yield connect_simulated(rig, period, SimulatedDriver(rig, period, x0), fast)
        return
    setup = Setup.of(rig, period)
    brake = ModelBrake(setup)
    turn_off_abandoned_motors(POWER_SWITCH)
    by_hand = ", with the arm centred" * (rig.plant == "furuta" and not is_homed(rig))
    logger.info("Zeroing: the rig should be still%s.", by_hand)
    with ExitStack() as stack:
        with withheld_from_children():
            connection, qube, card = (_over_serial if rig.driver == "serial" else _over_sdk)(
                rig, setup, brake, stack
            )
        connection.tests_off = rig.tests_off
        memory = None
        if rig.driver != "qlabs":
            connection.heat = stack.enter_context(remembered_heat(card))
            memory = CentreMemory(card, qube.encoders)  # the disk's runs must forget it too
        connection.start_up = partial(
            _start_up, rig, connection, connection, memory if is_homed(rig) else None
        )
        if memory:
            stack.callback(lambda: None if connection.faulty else memory.keep())
        yield connection


def connect_simulated(rig: Rig, period: float, driver: SimulatedDriver, fast: bool = True) -> Connection:
    """It needs no start-up, unless it is given a fault that is there from the opening."""
    setup, simulation = Setup.of(rig, period), rig.simulation
    pacer = VirtualPacer() if fast else DeadlinePacer(period)
    driver.clock = None if fast else pacer.now
    connection = Connection(setup, driver, pacer, ModelBrake(setup), simulation.strict_timing)
    if _is_like_a_qube(rig, period):
        connection.tests_off = rig.tests_off
    if at_opening := tuple(fault for fault in simulation.faults if fault.at is None):
        # On a twin at rest, so that the run starts from its own state and at its own time.
        twin = replace(rig, simulation=replace(simulation, faults=at_opening, pushes=(), changes=()))
        twin_period = min(period, LONGEST_PERIOD)
        bench = Connection(
            Setup.of(rig, twin_period), SimulatedDriver(twin, twin_period), VirtualPacer(), connection.brake
        )
        connection.start_up = partial(_start_up, rig, connection, bench, None)
    return connection


def input_gain(plant: str, parameters: Mapping[str, float]) -> float:
    """The first joint's acceleration per volt, at rest."""
    return SmoothModel(plant, parameters).drift_and_gain(PLANTS[plant].rest)[1]


def _is_like_a_qube(rig: Rig, period: float) -> bool:
    """Whether the fault detector applies. It would take coarse counts, or a long delay, for a fault."""
    simulation = rig.simulation
    coarse = (
        0 < simulation.counts_per_turn < COUNTS_PER_TURN or max(period, rig.true_latency) > LONGEST_PERIOD
    )
    return PLANTS[rig.plant].has_motor and bool(simulation.faults or not (coarse or simulation.model))


def _start_up(
    rig: Rig,
    connection: Connection,
    bench: Connection,
    memory: CentreMemory | None,
    called_off: Callable[[], object],
) -> None:
    """Start `bench` up, and apply what that finds to `connection`. A real rig is both."""
    known = memory.recall() if memory else None
    if memory and not known and isinstance(bench.driver, QuanserQube):
        bench.driver.mark()
    try:
        centre = start_up(rig, Mover(bench, input_gain(rig.plant, rig.parameters), called_off), known)
    except CalledOff:
        return
    limits = rig.limits.within(centre.reach)
    if memory and (
        known or limits == rig.limits or rig.limits.voltage >= MOST_VOLTS
    ):  # or more volts may get further
        memory.centre = centre
    connection.start_up, connection.rest_angle = None, centre.rest
    if bench is connection or rig.plant == "furuta":
        cast(Checkable, connection.driver).move_zero(centre.angle)
    if limits != rig.limits:
        logger.warning("The arm has %.2f rad each way, so its limit is now ±%g.", centre.reach, limits.arm)
        connection.setup = Setup.of(replace(rig, limits=limits), connection.setup.period)
        connection.brake = ModelBrake(connection.setup)


def _over_serial(
    rig: Rig, setup: Setup, brake: ModelBrake, stack: ExitStack
) -> tuple[Connection, SerialQube, str]:
    """A guard would do harm here: opening the port resets the board, whose time-out then cannot fire."""
    pacer = DeadlinePacer(setup.period)
    qube = SerialQube(rig, setup.period, pacer)
    connection = Connection(setup, qube, pacer, brake, strict_timing=True, protection=PROTECTION)
    stack.callback(connection.close)
    return connection, qube, os.path.realpath(rig.card) if os.name == "posix" else rig.card.upper()


def _over_sdk(
    rig: Rig, setup: Setup, brake: ModelBrake, stack: ExitStack
) -> tuple[Connection, QuanserQube, str]:
    card, qube = CARDS[rig.driver], QuanserQube(rig, setup.period)
    connection = Connection(setup, qube, qube, brake, strict_timing=not card.virtual)
    stack.callback(connection.close)
    if not card.virtual:
        connection.guard = Guard(POWER_SWITCH, [card.card_type, rig.card])
    return connection, qube, f"{card.card_type} {rig.card}"
