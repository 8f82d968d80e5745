"""What every driver promises, checked on an open rig by its motion alone."""

import math
from collections.abc import Iterable, Iterator

from qube_rt.drivers.encoders import RADIANS_PER_COUNT, STILL_COUNTS
from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.drivers.startup.mover import Mover
from qube_rt.drivers.startup.pulse import GAIN_PULSE_TIME, TOO_HEAVY, TOO_LIGHT, check_pulse, slowness
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.protocols import Reading
from qube_rt.rt_core.rig import Rig

STILL = (STILL_COUNTS + 1.5) * RADIANS_PER_COUNT  # rad: what zeroing allows, and a flicker


def check_contract(rig: Rig, connection: Connection, mover: Mover) -> Iterator[Check]:
    """Raises CheckFailed at the first that fails. No movement has feedback, since the signs may be wrong."""
    driver, volts = connection.driver, mover.volts
    ticks = max(1, round(GAIN_PULSE_TIME * slowness(mover) / connection.setup.period))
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
    rest = mover.plant.rest[: len(first.angles)]
    yield _require(
        "rest", math.dist(first.angles, rest) < 2 * STILL, "at 0 V it stays at rest", "Enable at 0 V"
    )
    yield _require("status", not first.status, "it reports no fault", f"It reports {first.status!r}")

    with connection.powered():  # so that the guard is armed, in case `disable` does not work
        driver.disable()
        moved = _travel(drive([*there_and_back, 0.0]))
    remedy = "Make `disable` turn the amplifier off, or make `write` do nothing until `enable`"
    yield _require("disable", moved < STILL, "once it is disabled, a write moves nothing", remedy)

    with connection.powered():
        refused = all(_refuses(connection, u) for u in (math.nan, math.inf))
    yield _require("write", refused, "it refuses what is not a voltage", "Raise DeviceError")

    yield from check_pulse(rig, mover)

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
