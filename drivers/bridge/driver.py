"""The Qube over the serial bridge. None of this has met a real device: see docs/bridge.md."""

import logging
import math
import os
import statistics
from pathlib import Path

import serial

from qube_rt.drivers.bridge.frames import Kind, Reply, State
from qube_rt.drivers.bridge.link import BoardLink
from qube_rt.drivers.bridge.port import ports_found
from qube_rt.drivers.encoders import Encoders
from qube_rt.drivers.kind import DriverKind
from qube_rt.drivers.latency import LATENCY_SHARE, SlowLink, slow_link_remedy
from qube_rt.rt_core.errors import DeviceError, InputError, number
from qube_rt.rt_core.protocols import Driver, Pacer, Reading, Status
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.timing.pacing import DeadlinePacer

logger = logging.getLogger("qube_rt")

MAX_VOLTS, TIMEOUT = 10.0, 0.05  # the sketch's own clamp and time-out
VOLTS_PER_DUTY = 0.024
CURRENT_ZERO, COUNTS_PER_AMP = 8190, 9927
QUBE_ID = 777
TRIPS, TRIP_STAGGER = 20, 0.0003  # USB chips send on a timer, so the trips start at different phases of it
NO_PANEL = "the bridge gets no answer from the Qube. Check the Qube's power and the SPI wires"
_FAILURES = {
    State.RESTARTED: "the bridge's board restarted. Check its power supply",
    State.NO_PANEL: f"{NO_PANEL}. If one is loose THE MOTOR MAY STILL BE ON: switch the Qube off",
    State.LOW_SUPPLY: "the bridge's supply voltage fell, so it cut the motor. Give the board its own supply",
}


class SerialQube:
    """Polls one reading a tick. Its `dt` is from the board's clock, so USB jitter does not disturb the rates."""

    def __init__(self, rig: Rig, period: float, pacer: Pacer) -> None:
        self.encoders, self.checking = Encoders(rig), False
        self.move_zero = self.encoders.move_zero
        self._enabled = self._timed_out = self._connected = self._closed = False
        self._duty = self._lost_writes = 0
        self._link = BoardLink(rig.card)
        try:
            reply = self._link.handshake()
            self._connected = True
            if reply.module != QUBE_ID:
                raise DeviceError(NO_PANEL)
            self._check_speed(rig, period)

            def sample() -> list[int]:
                pacer.wait()
                return self._sample()[1]

            self.encoders.take_zero(sample, period)
        except BaseException:
            self.close()
            raise

    @property
    def swing(self) -> float:
        return self.encoders.swing

    def enable(self) -> bool:
        self._duty, self._timed_out = 0, False
        self._ask(Kind.ENABLE)
        self._enabled = True
        return True

    def read(self, periods: int) -> Reading:
        before = self._sampled_at
        reply, _ = self._sample()
        status = Status.OK
        self._timed_out = self._enabled and reply.state != State.ON
        if self._timed_out:
            status = Status.WATCHDOG_EXPIRED
        elif self._enabled:  # the panel's flags mean nothing while its amplifier is off
            status = Status(reply.flags)
            self._lost_writes += reply.duty != self._duty
        current = self.encoders.motor_sign * (reply.current - CURRENT_ZERO) / COUNTS_PER_AMP
        dt = max((reply.microseconds - before) % 2**32, 1) / 1e6
        return Reading(self.encoders.angles, current, dt, status)

    def write(self, u: float) -> None:
        if not math.isfinite(u) or abs(u) > MAX_VOLTS:
            raise DeviceError(f"refused to write {u} V")
        if not self._enabled:
            return
        if self._timed_out and u:  # the loop has seen the time-out, so this is a braking voltage
            self.enable()
        self._duty = round(self.encoders.motor_sign * u / VOLTS_PER_DUTY)
        self._link.send(Kind.DRIVE, self._duty)

    def disable(self) -> None:
        self._enabled = False
        self._link.ask(Kind.DISABLE, duty=self.checking)  # here a duty of 1 only keeps the LED yellow

    def close(self) -> None:
        if self._closed:
            return
        # If disabling fails, wait for the board's time-out. Reopening the port resets it, and cancels that.
        self._closed, wait = True, 2 * TIMEOUT
        try:
            if self._connected:
                self.disable()
            wait = 0.0
        except DeviceError:
            pass
        finally:
            self._link.close(after=wait)
        if self._lost_writes:
            logger.warning(
                "%d voltages never reached the bridge. Try a shorter USB cable.", self._lost_writes
            )

    def _ask(self, kind: Kind) -> Reply:
        reply = self._link.ask(kind, duty=self.checking and kind is Kind.ENABLE)
        if reply.state in _FAILURES:
            raise DeviceError(_FAILURES[State(reply.state)])
        if reply.module != QUBE_ID:
            raise DeviceError(_FAILURES[State.NO_PANEL] if self._enabled else NO_PANEL)
        return reply

    def _sample(self) -> tuple[Reply, list[int]]:
        reply = self._ask(Kind.SAMPLE)
        self._sampled_at = reply.microseconds
        return reply, self.encoders.update((reply.arm, reply.pendulum))

    def _check_speed(self, rig: Rig, period: float) -> None:
        trips = [self._link.round_trip(trip * TRIP_STAGGER) for trip in range(TRIPS)]
        if (usual := statistics.quantiles(trips)[-1]) > LATENCY_SHARE * period:
            raise SlowLink(
                f"the link to {rig.card} has {usual * 1e3:.1f} ms of latency, too slow for a period of "
                f"{period * 1e3:g} ms. {slow_link_remedy(rig, usual)}"
            )


class SerialBridge(DriverKind):
    """A guard would do harm here: opening the port resets the board, whose time-out then cannot fire."""

    latency, card_in_name = 0.003, True
    protection = f"the bridge's own {TIMEOUT * 1e3:.0f} ms time-out; no guard process"
    watchdog_remedy = "Flash the bridge's sketch again, unchanged (docs/bridge.md)"

    def open(self, rig: Rig, period: float) -> tuple[Driver, Pacer]:
        pacer = DeadlinePacer(period)
        return SerialQube(rig, period, pacer), pacer

    def rig_names(self) -> dict[str, str | None]:
        return {self.name: None, f"{self.name}-disk": "disk"}

    def accepts_card(self, card: str) -> bool:
        """A port is neither a card's number nor a network address."""
        return bool(card) and not card.isdigit() and "://" not in card

    def identify(self, rig: Rig) -> list[str]:
        return [os.path.realpath(rig.card) if os.name == "posix" else rig.card.upper()]

    def check_rig(self, rig: Rig) -> None:
        if not rig.card:
            raise InputError(
                f"name the bridge's port, as in serial:COM3 or serial:/dev/ttyACM0. {ports_found()}"
            )
        number("over the serial bridge, limits.voltage", rig.limits.voltage, 0.1, MAX_VOLTS)

    def check_software(self) -> str:
        return f"the bridge needs only pyserial, which is version {serial.VERSION}"

    def latency_remedy(self, rig: Rig) -> str:
        timer = f"/sys/bus/usb-serial/devices/{Path(rig.card).resolve().name}/latency_timer"
        return (
            f"{super().latency_remedy(rig)}. Set an FTDI adapter's latency timer to 1 ms: on Linux in {timer}, "
            "on Windows in Device Manager under the port's Advanced settings"
        )
