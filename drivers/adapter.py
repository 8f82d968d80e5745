"""A user's driver, wrapped so that the loop need not trust it."""

import gc
import logging
import math
import statistics
import traceback
from collections.abc import Callable
from typing import Any

from qube_rt.drivers.encoders import counts_at_rest
from qube_rt.drivers.latency import LATENCY_SHARE, SlowLink, slow_link_remedy
from qube_rt.rt_core.errors import DeviceError, brief, number, vector
from qube_rt.rt_core.io.user_code import describe, place_of
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Pacer, Reading, Status
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import AMPLIFIER_VOLTS, Rig, encoder_names

logger = logging.getLogger("qube_rt")

# rad/s that no joint, and no wheel, can reach on the Qube. A reading that implies more has wrapped or slipped.
FASTEST, FASTEST_WHEEL = 150.0, 400.0
LEAST_JUMP, LEAST_COUNTS = 0.1, 3  # rad, and counts: so that a count between two close readings is no jump
MOST_CURRENT = 3.0  # times that of a stalled motor at full voltage
CLOCK_ERROR = 1.5  # the most by which the usual `dt` may differ from the host's clock, as a factor


def call(what: str, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a user's code. Whatever it raises, except for Ctrl-C, becomes a DeviceError that names the line."""
    try:
        return function(*arguments, **named)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        message = f"{what} failed with {describe(error)}"
        traceback.clear_frames(error.__traceback__)  # or their variables would keep the port open
        raise DeviceError(message) from error


def _jump_limits(plant: Plant) -> list[tuple[float, float]]:
    """For each joint: a speed that it cannot reach, and a step that is allowed however short the time."""
    limits = []
    for joint, (scale, count) in enumerate(zip(plant.scales, plant.resolution, strict=True)):
        size = max(scale, float(plant.joint_units[joint] == "rad"))
        speed = FASTEST * size / plant.slowness
        if joint == 0 and plant.travel == math.inf:
            speed = FASTEST_WHEEL if plant.has_motor else max(speed, 2 * plant.speed_limit)
        elif joint > 0 and joint in plant.cyclic:  # nothing bounds the speed of a reaction wheel
            speed = math.inf
        limits.append((speed, max(LEAST_JUMP * size, LEAST_COUNTS * count)))
    return limits


class Adapter:
    """Checks all that passes, applies the zero and the rig's `reversed`, and writes 0 V around every switching."""

    checking, swing = False, 0.0

    def __init__(self, device: Any, rig: Rig) -> None:
        self._device, self._name, self._rig = device, type(device).__name__, rig
        self._read_place = place_of(type(device).read)
        self._plant = plant = PLANTS[rig.plant]
        self._motor, *self._signs = (
            -1.0 if part in rig.reversed else 1.0 for part in ("motor", *encoder_names(plant))
        )
        self._offsets = [0.0] * len(plant.joints)
        self._jump_limits = _jump_limits(plant)
        self._amps = MOST_CURRENT * AMPLIFIER_VOLTS / rig.parameters["Rm"] if plant.has_motor else math.inf
        self._enabled = False
        self._previous: tuple[float, ...] = ()

    def take_zero(self, pacer: Pacer, period: float) -> None:
        """Wait, unpowered, until the rig is still, and call that its rest. Meanwhile check the driver's timing."""
        busy, clock, plant, sizes = [], [], self._plant, self._plant.resolution

        def sample() -> list[int]:
            periods, began = pacer.wait()[0], pacer.now()
            reading = self.read(periods)
            self.write(0.0)
            busy.append(pacer.now() - began)
            clock.append(reading.dt / (periods * period))
            return [round(angle / size) for angle, size in zip(reading.angles, sizes, strict=True)]

        pacer.start()
        counts = counts_at_rest(sample, period, plant)
        self._offsets = [
            rest - count * size for rest, count, size in zip(plant.rest, counts, sizes, strict=False)
        ]
        if (usual := statistics.median(busy)) > LATENCY_SHARE * period:
            raise SlowLink(
                f"{self._name} takes {usual * 1e3:.1f} ms to read and write, too slow for a period of "
                f"{period * 1e3:g} ms. {slow_link_remedy(self._rig, usual)}"
            )
        if not 1 / CLOCK_ERROR < (share := statistics.median(clock)) < CLOCK_ERROR:
            raise self._bad_reading(f"its dt is {share:.3g} times the seconds that pass between readings")

    def enable(self) -> bool:
        self.write(0.0)
        watchdog = self._call("enable")
        self._enabled, self._previous = True, ()
        self.write(0.0)
        return watchdog is True

    def read(self, periods: int) -> Reading:
        given = self._call("read", periods)
        try:
            raw, current, dt, status = Reading(*given)
            angles = vector("angles", raw, self._plant.joints)
            current = number("the current, in A,", current, -self._amps, self._amps)
            dt, status = number("dt, in s,", dt, 1e-6), Status(status)
        except Exception as error:
            wanted = "it must return Reading(angles, current, dt)"
            raise self._bad_reading(
                f"{wanted if isinstance(error, TypeError) else error}. It returned {brief(given)}"
            ) from None
        now = tuple(
            sign * q + zero for sign, q, zero in zip(self._signs, angles, self._offsets, strict=False)
        )
        moves = zip(self._plant.joints, now, self._previous, self._jump_limits, strict=False)
        for joint, after, before, (speed, step) in moves:
            if self._enabled and abs(after - before) > speed * dt + step:
                jump = f"{joint} jumped by {after - before:.3g} in {dt * 1e3:.3g} ms"
                raise self._bad_reading(f"{jump}. Positions are in the plant's units, and never wrap")
        self._previous = now
        self.swing = now[1] - self._plant.rest[1] if self._plant.has_pendulum else 0.0
        return Reading(now, self._motor * current, dt, status)

    def write(self, u: float) -> None:
        if not abs(u) <= self._rig.limits.voltage:
            raise DeviceError(f"refused to write {u}")
        self._call("write", self._motor * u or 0.0)

    def disable(self) -> None:
        self._enabled = False
        try:
            self.write(0.0)
        finally:
            self._call("disable")

    def close(self) -> None:
        """It only warns, so that a finished job keeps its result. If the motor may be on, the guard is still armed."""
        if self._device is None:
            return
        try:
            try:
                self.disable()
            finally:
                self._call("close")
        except DeviceError as error:
            getattr(self._device, "__dict__", {}).clear()  # a port closes once nothing refers to it
            gc.collect()
            logger.warning("%s", str(error))
        finally:
            self._device = None

    def move_zero(self, angle: float) -> None:
        """From now on the first joint reads 0 where it has read `angle`."""
        self._offsets[0] -= angle
        self._previous = ()

    def _call(self, method: str, *arguments: float) -> Any:
        if self._device is None:
            raise DeviceError(f"{self._name} has been closed")
        return call(f"{self._name}.{method}", lambda: getattr(self._device, method)(*arguments))

    def _bad_reading(self, fault: str) -> DeviceError:
        return DeviceError(f"{self._name}.read{self._read_place} gave a bad reading: {fault}")
