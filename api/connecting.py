"""Opening a rig, real or simulated, and letting go of it safely."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from qube_rt.drivers.bridge.driver import PROTECTION, SerialQube
from qube_rt.drivers.quanser_qube import CARDS, POWER_SWITCH, QuanserQube
from qube_rt.models.brake import ModelBrake
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import InputError, number, vector
from qube_rt.rt_core.guard import Guard
from qube_rt.rt_core.heat_record import remembered_heat
from qube_rt.rt_core.pacing import DeadlinePacer
from qube_rt.rt_core.plant import PLANTS
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.sim.driver import SimulatedDriver, connect_simulated

logger = logging.getLogger("qube_rt")

MAX_START_RATE = 1000.0


def check_timing(rig: Rig, period: float, fast: bool) -> float:
    """Returns the period."""
    if rig.simulated:
        return number("the period, in seconds,", period, 1e-4 if fast else 1e-3, 0.5)
    if fast:
        raise InputError(f"--fast is for simulated rigs; {rig.driver} runs in real time")
    return number("the period on hardware, in seconds,", period, 1e-3, 0.02)


def check_start(rig: Rig, x0: Sequence[float] | None) -> list[float] | None:
    if x0 is None:
        return None
    if not rig.simulated:
        raise InputError("--x0 is for simulated rigs; a real one starts at rest, with the arm centred")
    start = vector("x0", x0, PLANTS[rig.plant].states)
    number("x0's first angle", start[0], -rig.limits.hard_stop, rig.limits.hard_stop)
    number("x0's largest entry", max(map(abs, start)), 0, MAX_START_RATE)
    return start


@contextmanager
def connect(rig: Rig, period: float, fast: bool, x0: Sequence[float] | None = None) -> Iterator[Connection]:
    """The rig, zeroed and unpowered."""
    if rig.simulated:
        yield connect_simulated(rig, period, SimulatedDriver(rig, period, x0), fast)
        return
    setup = Setup.of(rig, period)
    brake = ModelBrake(setup)
    logger.info("Zeroing: the arm should be centred, and the pendulum hanging still.")
    with (_over_serial if rig.driver == "serial" else _over_sdk)(rig, setup, brake) as connection:
        yield connection


@contextmanager
def _over_serial(rig: Rig, setup: Setup, brake: ModelBrake) -> Iterator[Connection]:
    """A guard would do harm here: opening the port resets the board, whose time-out then cannot fire."""
    pacer = DeadlinePacer(setup.period)
    qube = SerialQube(rig, setup.period, pacer)
    with (
        closing(
            Connection(setup, qube, pacer, brake, strict_timing=True, protection=PROTECTION)
        ) as connection,
        remembered_heat(
            os.path.realpath(rig.card) if os.name == "posix" else rig.card.upper()
        ) as connection.heat,
    ):
        yield connection


@contextmanager
def _over_sdk(rig: Rig, setup: Setup, brake: ModelBrake) -> Iterator[Connection]:
    card, qube = CARDS[rig.driver], QuanserQube(rig, setup.period)
    with closing(Connection(setup, qube, qube, brake, strict_timing=not card.virtual)) as connection:
        if card.virtual:
            yield connection
            return
        connection.guard = Guard(POWER_SWITCH, [card.card_type, rig.card])
        with remembered_heat(f"{card.card_type} {rig.card}") as connection.heat:
            yield connection
