"""The device behind the stand-in SDK: a Qube whose state lives in a file, and so outlives any process.

Its physics is written apart from the product's, in the card's raw signs, so that a sign error in the
driver or the models cannot cancel itself.
"""

import ctypes
import math
import mmap
import os
import time
from pathlib import Path

COUNT = math.tau / 2048
HARD_STOP = 2.4
PHYSICS = {
    "Rm": 9.6, "km": 0.042, "dead_band": 0.1, "coulomb": 3.3e-4, "Jr": 2.8e-4, "br": 1.4e-4,
    "Jp": 1.26e-4, "mp": 0.024, "r": 0.085, "l": 0.0645, "bp": 1e-6, "ks": 1.7e-3,
}  # fmt: skip
SOUND = {
    "counter_bits": 32, "motor_sign": 1, "arm_sign": 1, "swing_sign": 1, "disk_inertia": 2.09e-5,
    "hard_stop": HARD_STOP, "current_scale": 1,
}  # fmt: skip
_NUMBERS = (
    "t", "arm", "swing", "arm_rate", "swing_rate", "current", "volts", "peak_arm", "off_at", "written_at",
    "red", "green", "blue", "watchdog_timeout", "reloaded_at", "volts_before_expiry", "freeze_at",
    "fault_at", "stall_at", "warning_at", "unplug_at", "peak_volts", "call_time", "enabled_at", *PHYSICS,
    "motor_sign", "arm_sign", "swing_sign", "disk_inertia", "hard_stop", "off_centre", "stop_speed", "stop_volts",
    "write_delay", "current_scale",
)  # fmt: skip
_WHOLE = (
    "enabled", "real_time", "disk", "servo3", "absent", "has_watchdog", "expired", "enabled_before_expiry",
    "writes", "times_enabled", "arm_offset", "swing_offset", "counter_bits", "frozen_count", "interrupts",
    "deaf_watchdog",
)  # fmt: skip


class FakeQube(ctypes.Structure):
    """`arm` grows with raw positive volts; `swing` is 0 when hanging.

    A `_sign` of -1 reverses a part, and 0 kills it. The stops are at `hard_stop` each side of `-off_centre`.
    """

    _fields_ = [(name, ctypes.c_double) for name in _NUMBERS] + [(name, ctypes.c_int64) for name in _WHOLE]

    @classmethod
    def create(cls, folder, **settings):
        (Path(folder) / "qube").write_bytes(bytes(ctypes.sizeof(cls)))
        device = cls.attach(folder)
        never = dict.fromkeys(("freeze_at", "fault_at", "stall_at", "warning_at", "unplug_at"), math.inf)
        for name, value in {**PHYSICS, **never, **SOUND, **settings}.items():
            assert hasattr(device, name), name
            setattr(device, name, value)
        device.t = time.monotonic() if device.real_time else 0.0
        return device

    @classmethod
    def attach(cls, folder=None):
        with (Path(folder or os.environ["FAKE_QUBE"]) / "qube").open("r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    @property
    def is_off(self):
        return self.volts == 0 and not self.enabled

    def now(self):
        return time.monotonic() if self.real_time else self.t

    def pass_time(self, seconds):
        self.run_until(self.t + seconds)

    def run_until(self, t):
        while self.t < t - 1e-9:
            h = min(0.001, t - self.t)
            self._move(h)
            self.t += h
            if (
                self.watchdog_timeout
                and not self.expired
                and not self.deaf_watchdog
                and self.t > self.reloaded_at + self.watchdog_timeout
            ):
                self.volts_before_expiry, self.enabled_before_expiry = self.volts, self.enabled
                self.volts, self.enabled, self.expired, self.off_at = 0.0, 0, 1, self.t

    def counts(self):
        if self.t < self.freeze_at:
            self.frozen_count = round(self.arm_sign * self.arm / COUNT)
        half = 1 << self.counter_bits - 1
        raw = (
            self.frozen_count + self.arm_offset,
            round(self.swing_sign * self.swing / COUNT) + self.swing_offset,
        )
        return [(count + half) % (2 * half) - half for count in raw]

    def _move(self, h):
        state = self.arm, self.swing, self.arm_rate, self.swing_rate
        middle = [x + h / 2 * dx for x, dx in zip(state, self._slope(*state), strict=True)]
        moved = [x + h * dx for x, dx in zip(state, self._slope(*middle), strict=True)]
        self.arm, self.swing, self.arm_rate, self.swing_rate = moved
        self.peak_arm = max(self.peak_arm, abs(self.arm))
        if not self.disk and abs(self.arm + self.off_centre) > self.hard_stop:
            self.stop_speed = max(self.stop_speed, abs(self.arm_rate))
            self.stop_volts = max(self.stop_volts, abs(self.volts))
            # The blow is on the arm, so the pendulum keeps its momentum.
            self.swing_rate -= self.arm_rate * self.mp * self.r * self.l * math.cos(self.swing) / self.Jp
            self.arm = math.copysign(self.hard_stop, self.arm + self.off_centre) - self.off_centre
            self.arm_rate = 0.0

    def _slope(self, arm, swing, arm_rate, swing_rate):
        volts = math.copysign(max(abs(self.volts) - self.dead_band, 0), self.volts)
        km = self.km * self.motor_sign
        self.current = (volts - km * arm_rate) / self.Rm if self.enabled and km else 0.0
        current, self.current = self.current, self.current * self.current_scale  # as it is reported
        if self.disk:
            return (
                arm_rate,
                0.0,
                (km * current - 1e-4 * math.tanh(arm_rate * 20)) / self.disk_inertia,
                0.0,
            )
        s, c, m = math.sin(swing), math.cos(swing), self.mp * self.r * self.l
        torque = km * current - self.br * arm_rate - self.coulomb * math.tanh(arm_rate * 50)
        first = torque - self.ks * arm - 2 * self.Jp * s * c * arm_rate * swing_rate - m * s * swing_rate**2
        second = self.Jp * s * c * arm_rate**2 - self.mp * 9.81 * self.l * s - self.bp * swing_rate
        inertia, coupling = self.Jr + self.Jp * s * s, -m * c
        determinant = inertia * self.Jp - coupling**2
        arm_acceleration = (self.Jp * first - coupling * second) / determinant
        return arm_rate, swing_rate, arm_acceleration, (inertia * second - coupling * first) / determinant
