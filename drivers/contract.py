"""What every driver promises, checked on an open rig by its motion alone."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from qube_rt.drivers.encoders import still_counts
from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.drivers.startup.doublet import plan
from qube_rt.drivers.startup.mover import Mover
from qube_rt.drivers.startup.pulse import GAIN_PULSE_TIME, TOO_HEAVY, TOO_LIGHT, check_pulse
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.protocols import Reading
from qube_rt.rt_core.rig import Rig

FLICKER = 1.5  # counts, beyond what zeroing allows


def check_contract(rig: Rig, connection: Connection, mover: Mover) -> Iterator[Check]:
    """Raises CheckFailed at the first that fails. No movement has feedback, since the signs may be wrong."""
    driver, volts, plant = connection.driver, mover.volts, mover.plant
    ticks = max(1, round(GAIN_PULSE_TIME / mover.period)) if plant.has_motor else plan(mover, volts)[0]
    still = (np.array(still_counts(plant)) + FLICKER) * plant.resolution
    there_and_back = [sign * volts for sign in (1, -1, -1, 1) for _ in range(ticks)]

    def drive(inputs: Iterable[float]) -> list[Reading]:
        readings = []
        for u in inputs:
            readings.append(driver.read(connection.pacer.wait()[0]))
            driver.write(u)
            if connection.guard and not connection.guard.beat():
                raise DeviceError("the guard process died")
        return readings

    with connection.powered():
        first = drive([0.0] * 3)[-1]
    at_rest = all(np.abs(np.subtract(first.angles, plant.rest[: len(still)])) < 2 * still)
    yield _require("rest", at_rest, "with no input it stays at rest", "Enable with an input of 0")
    yield _require("status", not first.status, "it reports no fault", f"It reports {first.status!r}")

    with connection.powered():  # so that the guard is armed, in case `disable` does not work
        driver.disable()
        moved = _travel(drive([*there_and_back, 0.0]))
    remedy = "Make `disable` turn the amplifier off, or make `write` do nothing until `enable`"
    yield _require("disable", moved < still[0], "once it is disabled, a write moves nothing", remedy)

    with connection.powered():
        refused = all(_refuses(connection, u) for u in (math.nan, math.inf))
    yield _require("write", refused, "it refuses what is not a number", "Raise DeviceError")

    yield from check_pulse(rig, mover)
    if not plant.has_motor:  # its pulse has checked the scale
        return

    connection.rest(connection.idle)
    with connection.powered():
        readings = drive([*there_and_back, 0.0])
    share = _travel(readings) / (mover.input_gain * volts * (ticks * connection.setup.period) ** 2)
    remedy = f"It moved {share:.3g} times as far. Give angles in rad and take volts, or mend the parameters"
    yield _require("scale", TOO_HEAVY < share < TOO_LIGHT, "it moves as far as the model says", remedy)


def _require(name: str, holds: object, promise: str, remedy: str) -> Check:
    if not holds:
        raise CheckFailed(name, f"it is not true that {promise}", remedy)
    return Check(name, "pass", promise)


def _travel(readings: list[Reading]) -> float:
    """The farthest that the first joint got from where it began."""
    return max(abs(reading.angles[0] - readings[0].angles[0]) for reading in readings)


def _refuses(connection: Connection, u: float) -> bool:
    try:
        connection.driver.write(u)
    except DeviceError:
        return True
    return False
