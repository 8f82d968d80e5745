"""Like the real card it opens in one process only, and nothing zeroes it on close or on death.

Unlike the real SDK it checks each buffer's type and length.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from fake_qube import FakeQube
from patience import be_patient

from .enumerations import Clock as Clock
from .enumerations import DigitalState as DigitalState

MAX_STRING_LENGTH = 2147483647
LEDS = {11000: "red", 11001: "green", 11002: "blue"}


class HILError(Exception):
    def __init__(self, error_code):
        super().__init__(error_code)
        self.error_code = error_code

    def get_error_message(self, locale=None, buffer_size=-1):
        raise HILError(-1)


def checked(buffer, formats, count):
    """A list, a strided array, a wrong type or a short buffer is an error."""
    if not count:
        assert buffer is None, "an unused group takes None"
        return []
    view = memoryview(buffer)
    if view.format not in formats or not view.contiguous or len(view) < count:
        raise TypeError(f"needs {count} of {formats!r}, got {len(view)} of {view.format!r}")
    return view[:count]


def known(channels, count, valid, error_code):
    numbers = list(checked(channels, "Ii", count))
    if not set(numbers) <= set(valid):
        raise HILError(error_code)
    return numbers


def lock(file):
    """Until it is closed, or its process dies."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class HIL:
    """It has only the names that the wrappers of 2022 and 2025 share."""

    def __init__(self, card_type, card_identifier):
        assert isinstance(card_identifier, str)
        self._qube = FakeQube.attach()
        self._virtual = "@tcpip://" in card_identifier
        if card_type not in ("qube_servo2_usb", "qube_servo3_usb"):
            raise HILError(-986)
        if self._qube.absent or self._qube.servo3 != (card_type == "qube_servo3_usb"):
            raise HILError(-816 if self._virtual else -108)
        if card_identifier not in ("0", "0@tcpip://localhost:18921?nagle='off'"):
            raise HILError(-401)
        self._lock = (Path(os.environ["FAKE_QUBE"]) / "lock").open("a")
        try:
            lock(self._lock)
        except (BlockingIOError, PermissionError):
            self._lock.close()
            raise HILError(-1073) from None
        self._options_set = False
        self._safe_states = set()
        self._on_their_way = []
        if self._qube.paced:
            be_patient(self._qube)
            self._qube.pass_time(0.1)

    def _run_until(self, t):
        qube = self._qube
        while self._on_their_way and self._on_their_way[0][0] <= t:
            due, volts = self._on_their_way.pop(0)
            qube.run_until(due)
            qube.volts = qube.volts if qube.expired else volts
        qube.run_until(t)

    def _device(self):
        if self._lock.closed:
            raise HILError(-88)
        self._run_until(self._qube.now() + self._qube.call_time)
        if self._qube.t >= self._qube.unplug_at:
            raise HILError(-1029)
        return self._qube

    def close(self):
        self._lock.close()

    def set_card_specific_options(self, options, size):
        if not self._device().servo3:
            raise HILError(-462)
        assert size == MAX_STRING_LENGTH
        self._options_set = "deadband_compensation=" in options and "pwm_en=0" in options

    def set_encoder_counts(self, channels, num_channels, counts):
        qube = self._device()
        if qube.cannot_preset:
            raise HILError(-6)
        for channel, count in zip(
            known(channels, num_channels, [0, 1], -124), checked(counts, "i", num_channels), strict=True
        ):
            name = ("arm_offset", "swing_offset")[channel]
            setattr(qube, name, getattr(qube, name) + count - qube.counts()[channel])

    def write_analog(self, channels, num_channels, buffer):
        qube = self._device()
        known(channels, num_channels, [0], -133)
        (volts,) = checked(buffer, "d", num_channels)
        assert abs(volts) <= 15
        if qube.write_delay and qube.enabled:
            self._on_their_way.append((qube.t + qube.write_delay, volts))
        elif not qube.expired:
            if volts:
                qube.written_at = qube.t
            qube.volts, qube.writes, qube.peak_volts = (
                volts,
                qube.writes + 1,
                max(qube.peak_volts, abs(volts)),
            )

    def write_digital(self, channels, num_channels, buffer):
        qube = self._device()
        known(channels, num_channels, [0], -139)
        (on,) = checked(buffer, "b", num_channels)
        if self._on_their_way:  # writes keep their order
            self._run_until(self._on_their_way[-1][0])
        assert not on or qube.volts == 0, "the amplifier was enabled with a voltage waiting"
        assert not on or self._options_set or not qube.servo3, "the Servo 3's options were left to chance"
        if not qube.expired:
            if qube.enabled and not on:
                qube.off_at = qube.t
            if on and not qube.enabled:
                qube.enabled_at, qube.times_green = qube.t, qube.times_green + (not qube.red)
            qube.enabled, qube.times_enabled = on, qube.times_enabled + on

    def write_other(self, channels, num_channels, buffer):
        leds = known(channels, num_channels, LEDS, -142)
        for led, level in zip(leds, checked(buffer, "d", num_channels), strict=True):
            assert 0 <= level <= 1
            setattr(self._device(), LEDS[led], level)

    def task_create_reader(self, depth, analog, analogs, encoder, encoders, digital, digitals, other, others):
        self._device()
        return SimpleNamespace(
            depth=depth,
            analog=known(analog, analogs, [0], -121),
            encoder=known(encoder, encoders, [0, 1], -124),
            digital=known(digital, digitals, [0, 1, 2], -127),
            other=known(other, others, [], -130),
            mode=0,
            period=None,
            overflows=0,
            waiting=0,
            last=None,
        )

    def task_set_buffer_overflow_mode(self, task, mode):
        if mode >= 3 and not self._virtual:
            raise HILError(-1265)
        task.mode = mode

    def task_start(self, task, clock, frequency, num_samples):
        assert (clock, num_samples) == (Clock.HARDWARE_CLOCK_0, 0x7FFFFFFF)
        if self._virtual:
            assert (task.depth, task.mode) == (round(frequency), 4), "QLabs is known to work only like this"
        else:
            assert task.depth == 1, "a deeper buffer would hand a late loop old samples"
        task.period, task.due = 1 / frequency, self._device().t

    def task_read(self, task, num_samples, analog, encoder, digital, other):
        qube = self._device()
        assert num_samples == 1
        if qube.interrupts:
            qube.interrupts -= 1
            raise HILError(-35)
        if task.period is None:
            return 0
        if not task.waiting:
            self._await_sample(task)
        task.waiting -= 1
        current, counts, flags = task.old if task.waiting else task.last
        groups = (analog, "d", task.analog, [current]), (encoder, "i", task.encoder, counts)
        for buffer, kind, channels, values in (
            *groups,
            (digital, "b", task.digital, flags),
            (other, "d", [], []),
        ):
            view = checked(buffer, kind, len(channels))
            for index, channel in enumerate(channels):
                view[index] = values[channel]
        return 1

    def _await_sample(self, task):
        """In a deep buffer, the samples that a late reader has missed wait before the newest."""
        qube = self._qube
        task.due += task.period
        if skipped := max(0, int((qube.t - task.due) / task.period + 1e-6)):
            if task.mode == 0:
                raise HILError(-111)
            task.overflows, task.due = task.overflows + skipped, task.due + skipped * task.period
        if qube.real_time or qube.paced:
            time.sleep(max(0.0, task.due - qube.now()))
        self._run_until(task.due)
        flags = [qube.t >= at for at in (qube.fault_at, qube.warning_at, qube.stall_at)]
        # The fault input means nothing if the amplifier was off when the sample was taken.
        flags[0] |= not qube.enabled or task.due < qube.enabled_at
        sample = qube.current, qube.counts(), flags
        task.old, task.last, task.waiting = task.last or sample, sample, min(1 + skipped, task.depth)

    def task_get_buffer_overflows(self, task):
        if self._qube.cannot_count or self._virtual:
            raise HILError(-1189)
        return task.overflows

    def task_stop(self, task):
        task.period = None

    task_delete = task_stop

    def _watchdog(self, unsupported):
        if not self._device().has_watchdog:
            raise HILError(unsupported)
        return self._qube

    def watchdog_set_analog_expiration_state(self, channels, num_channels, voltages):
        self._watchdog(-591)
        assert known(channels, num_channels, [0], -133) == [0]
        assert list(checked(voltages, "d", num_channels)) == [0.0]
        self._safe_states.add("analog")

    def watchdog_set_digital_expiration_state(self, channels, num_channels, states):
        self._watchdog(-592)
        assert known(channels, num_channels, [0], -139) == [0]
        assert list(checked(states, "i", num_channels)) == [DigitalState.LOW]
        self._safe_states.add("digital")

    def watchdog_set_other_expiration_state(self, channels, num_channels, states):
        self._watchdog(-594)
        known(channels, num_channels, LEDS, -142)
        checked(states, "d", num_channels)

    def watchdog_start(self, timeout):
        qube = self._watchdog(-595)
        assert self._safe_states == {"analog", "digital"}
        qube.watchdog_timeout, qube.reloaded_at = timeout, qube.t

    def watchdog_reload(self):
        qube = self._watchdog(-597)
        if qube.has_watchdog == 2:  # it starts, but cannot be fed
            raise HILError(-597)
        qube.reloaded_at = qube.t
        return not qube.expired

    def watchdog_is_expired(self):
        return bool(self._watchdog(-598).expired)

    def watchdog_stop(self):
        self._watchdog(-596).watchdog_timeout = 0.0

    def watchdog_clear(self):
        qube = self._watchdog(-599)
        if qube.expired:  # the worst that the documentation allows
            qube.volts, qube.enabled, qube.expired = qube.volts_before_expiry, qube.enabled_before_expiry, 0
