"""The Qube over Quanser's SDK. None of this has met a real device: see docs/hardware.md."""

import secrets
import time
from contextlib import suppress
from typing import ClassVar

from qube_rt.drivers.encoders import MARK, Encoders
from qube_rt.drivers.kind import DriverKind
from qube_rt.drivers.quanser.outputs import RED, YELLOW, CardOutputs
from qube_rt.drivers.quanser.sdk import attempt, bits, call, channels, doubles, int32s, load_sdk, open_card
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Plant
from qube_rt.rt_core.protocols import Driver, Pacer, Reading, Status
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

QLABS_HOST = "0@tcpip://localhost:"
QLABS_BUFFER_TIME = 1.0  # s, as in Quanser's own code
ENDLESS = 0x7FFFFFFF  # samples. The SDK of 2022 has no name for it
CLOCK_TOLERANCE = 1.002  # the most by which the card's clock is taken to be slower than the host's


class QuanserQube:
    """The driver, and also the pacer, since the card has the clock. `wait` fetches a sample, and `read` converts it."""

    name = "card"
    now = staticmethod(time.perf_counter)

    def __init__(self, rig: Rig, period: float, card_type: str, options: str, virtual: bool) -> None:
        self._period, self._virtual = period, virtual
        self.encoders, self.checking = Encoders(rig), False
        self.move_zero = self.encoders.move_zero
        self._current, self._raw, self._flags = doubles(0.0), int32s(0, 0), bits(0, 0, 0)
        self._overflows: int | None = 0  # None if the card cannot count them
        self._joints = len(PLANTS[rig.plant].joints) if virtual else 2
        self._enabled = self._stale_flags = False
        self._task = None
        self._sdk = load_sdk()
        self._card = open_card(self._sdk, card_type, rig.card)
        self._outputs = CardOutputs(self._sdk, self._card)
        try:
            self._outputs.cut()
            self._outputs.show(YELLOW)
            if options:
                call(self._sdk, self._card.set_card_specific_options, options, self._sdk.MAX_STRING_LENGTH)
            self._start_sampling()
            self.encoders.take_zero(self._sample, period)
            self.start()
        except BaseException:
            self.close()
            raise

    @property
    def swing(self) -> float:
        return self.encoders.swing

    def mark(self) -> None:
        """At rest: shift both counts at random, so that the next program can tell if the card has been reset."""
        before = self._sample()
        shifts = [
            2 * COUNTS_PER_TURN + 2 * MARK + secrets.randbelow(COUNTS_PER_TURN - 4 * MARK) for _ in before
        ]
        shifts[1] -= before[1] % COUNTS_PER_TURN
        with suppress(AttributeError):
            shifted = int32s(*(raw % 0x10000 + shift for raw, shift in zip(self._raw, shifts, strict=True)))
            attempt(self._sdk, self._card.set_encoder_counts, channels(0, 1), 2, shifted)
        self._sample()  # discard a sample that may date from before the shift
        for joint, (now, then, shift) in enumerate(zip(self._sample(), before, shifts, strict=True)):
            self.encoders.zero[joint] += shift * (abs(now - then - shift) < MARK)

    def enable(self) -> bool:
        self._outputs.checking = self.checking
        self._outputs.enable(watchdog=not self._virtual)
        self._enabled = True
        return self._outputs.watchdog_running

    def start(self) -> None:
        if self._virtual:  # its buffer has filled with old samples
            self._stop_sampling()
            self._start_sampling()
        self._sample()  # discard a sample that may date from before the amplifier was on
        self._overflows = 0 if self._virtual else self._count_overflows()
        self._woke_at = self._sampled_at = self.now()

    def wait(self) -> tuple[int, float]:
        """Samples have no timestamps, so lateness is the time since the last wake-up, less the periods that passed."""
        self._sample()
        woke_at = self.now()
        periods = 1 if self._virtual else self._periods_passed(woke_at)  # QLabs drops no sample
        lateness, self._woke_at = woke_at - self._woke_at - periods * self._period, woke_at
        return periods, max(lateness, 0.0)

    def read(self, periods: int) -> Reading:
        current = self.encoders.motor_sign * self._current[0]
        return Reading(self.encoders.angles, current, periods * self._period, self._status())

    def write(self, u: float) -> None:
        self._stale_flags = self._outputs.watchdog_has_expired(ask=False)  # this write powers it again
        self._outputs.write(self.encoders.motor_sign * u)

    def disable(self) -> None:
        self._enabled = False
        self._outputs.cut()
        with suppress(DeviceError):
            self._outputs.show(YELLOW if self.checking else RED)

    def close(self) -> None:
        """Each step is tried, whatever became of the one before."""
        if self._card is None:
            return
        with suppress(DeviceError):
            self.disable()
        self._stop_sampling()
        with suppress(DeviceError):
            call(self._sdk, self._card.close)
        self._card = None

    def _status(self) -> Status:
        """The card's flags mean nothing while its amplifier is off, as after the watchdog has expired."""
        raised = self._enabled and not self._stale_flags and any(self._flags)
        if self._enabled and self._outputs.watchdog_has_expired(ask=raised):
            return Status.WATCHDOG_EXPIRED
        if not raised:
            return Status.OK
        meanings = (Status.AMPLIFIER_FAULT, Status.STALL_WARNING, Status.STALL)
        return Status(sum(meaning for meaning, flag in zip(meanings, self._flags, strict=True) if flag))

    def _count_overflows(self) -> int | None:
        try:
            return int(call(self._sdk, self._card.task_get_buffer_overflows, self._task))
        except DeviceError:  # not every card can; a lost one shows at the next call
            return None

    def _periods_passed(self, now: float) -> int:
        """Since the last sample: as the card counts them, or else by the clock."""
        before, self._overflows = (
            self._overflows,
            None if self._overflows is None else self._count_overflows(),
        )
        if before is not None and self._overflows is not None:
            periods = 1 + self._overflows - before
        else:
            periods = max(1, int((now - self._sampled_at) / self._period + 0.05))
        # A late wake-up does not move the card's beat, so measure the next one from the beat.
        self._sampled_at = min(now, self._sampled_at + periods * self._period * CLOCK_TOLERANCE)
        return periods

    def _start_sampling(self) -> None:
        sdk, card, joints = self._sdk, self._card, self._joints
        modes = sdk.enumerations.BufferOverflowMode
        # Reads are first in, first out: only a buffer of one, overwritten, always gives the newest sample.
        depth, mode = 1, modes.OVERWRITE_ON_OVERFLOW
        if self._virtual:
            depth, mode = round(QLABS_BUFFER_TIME / self._period), modes.SYNCHRONIZED
        inputs = (channels(0), 1, channels(*range(joints)), joints, channels(0, 1, 2), 3, None, 0)
        self._task = call(sdk, card.task_create_reader, depth, *inputs)
        call(sdk, card.task_set_buffer_overflow_mode, self._task, mode)
        call(sdk, card.task_start, self._task, sdk.Clock.HARDWARE_CLOCK_0, 1 / self._period, ENDLESS)

    def _stop_sampling(self) -> None:
        if (task := self._task) is not None:
            self._task = None
            attempt(self._sdk, self._card.task_stop, task)
            attempt(self._sdk, self._card.task_delete, task)

    def _sample(self) -> list[int]:
        buffers = self._current, self._raw, self._flags
        if call(self._sdk, self._card.task_read, self._task, 1, *buffers, None) < 1:
            raise DeviceError("the Qube stopped sampling. Check its power and USB cable")
        return self.encoders.update(self._raw)


class _QuanserCard(DriverKind):
    card_type, options = "qube_servo2_usb", ""
    power_switch: str | None = "qube_rt.drivers.quanser.outputs:power_switch"
    watchdog_remedy = (
        "Try a newer SDK. Runs still work, and the guard covers a hung or killed one; "
        "but after a pulled USB cable only the power switch stops the motor, so keep it in reach"
    )

    def open(self, rig: Rig, period: float) -> tuple[Driver, Pacer]:
        qube = QuanserQube(rig, period, self.card_type, self.options, virtual=not self.physical)
        return qube, qube  # the card has the clock

    def accepts_card(self, card: str) -> bool:
        return self.physical and card.isdigit()

    def identify(self, rig: Rig) -> list[str]:
        return [self.card_type, rig.card]

    def check_software(self) -> str:
        sdk, finding = load_sdk(), "Quanser's SDK loads"
        with suppress(AttributeError, sdk.HILError):
            version = sdk.HIL.get_version()
            finding += f", version {version.major}.{version.minor}.{version.release}"
        return finding


class Qube2(_QuanserCard):
    def rig_names(self) -> dict[str, str | None]:
        return {self.name: None, f"{self.name}-disk": "disk"}


class Qube3(_QuanserCard):
    card_type = "qube_servo3_usb"
    # The Servo 3's defaults have changed between SDK releases, so Quanser's own values are spelled out.
    options = (
        "deadband_compensation=0.3;pwm_en=0;enc0_velocity=3.0;enc1_velocity=3.0;"
        "min_diode_compensation=0.3;max_diode_compensation=1.5"
    )
    parameters: ClassVar = {"Rm": 7.5, "km": 0.0422}


class QLabs(_QuanserCard):
    """The virtual Servo 2 of Quanser Interactive Labs."""

    physical = homed = False
    power_switch = None

    def default_card(self, plant: Plant) -> str:
        return f"{QLABS_HOST}{18921 if plant.has_pendulum else 18920}?nagle='off'"

    def check_rig(self, rig: Rig) -> None:
        """QLabs runs with no guard or watchdog, so this driver must never reach a real card."""
        if not rig.card.startswith(QLABS_HOST):
            raise InputError(f"a {self.name} card starts with {QLABS_HOST}, unlike {rig.card!r}")
