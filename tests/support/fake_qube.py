"""The device behind the stand-in SDK: a Qube whose state lives in a file, and so outlives any process.

Its physics is written apart from the product's, in the card's raw signs, so that a sign error in the
driver or the models cannot cancel itself.
"""

import ctypes
import math
import mmap
import os
import random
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
TIMES = (
    "freeze_at", "swing_freeze_at", "slip_at", "dead_at", "fault_at", "stall_at", "warning_at", "unplug_at",
    "push_at", "hand_at",
)  # fmt: skip
_NUMBERS = (
    "t", "arm", "swing", "arm_rate", "swing_rate", "current", "volts", "peak_arm", "off_at", "written_at",
    "red", "green", "blue", "watchdog_timeout", "reloaded_at", "volts_before_expiry", *TIMES,
    "peak_volts", "call_time", "enabled_at", *PHYSICS,
    "motor_sign", "arm_sign", "swing_sign", "disk_inertia", "hard_stop", "off_centre", "stop_speed", "stop_volts",
    "write_delay", "current_scale", "current_offset", "current_noise", "slip", "bounce", "tilt",
    "push_time", "arm_push", "swing_push", "hand_time", "hand_goal", "hand_stiffness", "hand_from",
    "yellow_time", "yellow_arm", "yellow_stop_speed", "yellow_volts", "sound_swing", "sound_swing_rate",
)  # fmt: skip
_WHOLE = (
    "enabled", "real_time", "disk", "servo3", "absent", "has_watchdog", "expired", "enabled_before_expiry",
    "writes", "times_enabled", "arm_offset", "swing_offset", "counter_bits", "frozen_count", "interrupts",
    "deaf_watchdog", "frozen_swing", "from_green", "cannot_preset", "times_green", "paced", "cannot_count",
)  # fmt: skip
LIFTING_TIME = 1.0


class FakeQube(ctypes.Structure):
    """`arm` grows with raw positive volts; `swing` is 0 when hanging.

    A `_sign` of -1 reverses a part, and 0 kills it. The stops are at `hard_stop` each side of `-off_centre`.
    `slip` is in counts a second. A hand is a damped spring that draws the pendulum to `hand_goal`.

    What happens under a yellow LED, at start-up, is summed up in `yellow_*`, and not in `stop_speed` or `peak_arm`.
    Its time is virtual. With `paced`, each read also takes a period (patience.py). `real_time` is the host's.
    With `from_green` the `TIMES` count from the first green one.
    """

    _fields_ = [(name, ctypes.c_double) for name in _NUMBERS] + [(name, ctypes.c_int64) for name in _WHOLE]

    @classmethod
    def create(cls, folder, **settings):
        (path := Path(folder) / "qube").touch()
        with path.open("r+b") as file:  # Windows truncates no file that is mapped
            file.write(bytes(ctypes.sizeof(cls)))
        device = cls.attach(folder)
        never = dict.fromkeys(TIMES, math.inf)
        for name, value in {**PHYSICS, **never, **SOUND, **settings}.items():
            assert hasattr(device, name), name
            setattr(device, name, value)
        device.t = time.perf_counter() if device.real_time else 0.0
        return device

    @classmethod
    def attach(cls, folder=None):
        with (Path(folder or os.environ["FAKE_QUBE"]) / "qube").open("r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    @property
    def is_off(self):
        return self.volts == 0 and not self.enabled

    def now(self):
        return time.perf_counter() if self.real_time else self.t

    def pass_time(self, seconds):
        self.run_until(self.t + seconds)

    def run_until(self, t):
        if self.from_green and self.enabled and self.green and not self.red:
            self.from_green = 0
        for name in TIMES if self.from_green else ():
            setattr(self, name, getattr(self, name) + max(t - self.t, 0))
        if self.watchdog_timeout and not self.expired and not self.deaf_watchdog:
            expiry = self.reloaded_at + self.watchdog_timeout + 1e-6
            if t > expiry:
                self._move_until(expiry)
                self.volts_before_expiry, self.enabled_before_expiry = self.volts, self.enabled
                self.volts, self.enabled, self.expired, self.off_at = 0.0, 0, 1, self.t
        self._move_until(t)

    def counts(self):
        if self.t < self.freeze_at:
            slipped = self.slip * (self.t - self.slip_at) if self.t > self.slip_at else 0
            self.frozen_count = round(self.arm_sign * self.arm / COUNT + slipped)
        if self.t < self.swing_freeze_at:
            self.frozen_swing = round(self.swing_sign * self.swing / COUNT)
        half = 1 << self.counter_bits - 1
        raw = (self.frozen_count + self.arm_offset, self.frozen_swing + self.swing_offset)
        return [(count + half) % (2 * half) - half for count in raw]

    def switch_off_and_on(self):
        self.counts()
        self.arm_offset, self.swing_offset = -self.frozen_count, -self.frozen_swing

    def _move_until(self, t):
        if (span := t - self.t) < 1e-9:
            return
        steps, slope, yellow = math.ceil(span / 0.001 - 1e-6), self._equations(), self.red and self.green
        h, stop, centre = span / steps, math.inf if self.disk else self.hard_stop, -self.off_centre
        arm, swing, v, w, blow = self.arm, self.swing, self.arm_rate, self.swing_rate, 0.0
        for _ in range(steps):
            dv, dw, _ = slope(arm, swing, v, w)
            mid_v, mid_w = v + h / 2 * dv, w + h / 2 * dw
            dv, dw, current = slope(arm + h / 2 * v, swing + h / 2 * w, mid_v, mid_w)
            arm, swing, v, w = arm + h * mid_v, swing + h * mid_w, v + h * dv, w + h * dw
            if abs(arm - centre) > stop:
                blow, self.stop_volts = max(blow, abs(v)), max(self.stop_volts, abs(self.volts))
                # The blow is on the arm, so the pendulum keeps its momentum.
                w -= (1 + self.bounce) * v * self.mp * self.r * self.l * math.cos(swing) / self.Jp
                arm, v = centre + math.copysign(stop, arm - centre), -self.bounce * v
        self.t, self.arm, self.swing, self.arm_rate, self.swing_rate = t, arm, swing, v, w
        if t < min(self.freeze_at, self.swing_freeze_at, self.slip_at, self.dead_at):
            self.sound_swing, self.sound_swing_rate = swing, w
        noise = self.current_noise and random.Random(t).gauss(0, self.current_noise)
        self.current = current * self.current_scale + self.current_offset + noise
        if yellow:
            self.yellow_time += span * self.enabled
            self.yellow_arm = max(self.yellow_arm, abs(arm))
            self.yellow_stop_speed = max(self.yellow_stop_speed, blow)
            self.yellow_volts = max(self.yellow_volts, abs(self.volts))
        else:
            self.stop_speed, self.peak_arm = max(self.stop_speed, blow), max(self.peak_arm, abs(arm))

    def _equations(self):
        """The two accelerations and the current, as a function of the state."""
        resistance, km, dead_band, coulomb, jr, br, jp, mp, r, length, bp, ks = (
            getattr(self, name) for name in PHYSICS
        )
        volts = math.copysign(max(abs(self.volts) - dead_band, 0), self.volts)
        km *= self.motor_sign
        conductance = 1 / resistance if self.enabled and km and self.t < self.dead_at else 0.0
        pushed = 0 <= self.t - self.push_at < self.push_time
        arm_push, swing_push, tilt, disk_inertia = (
            self.arm_push * pushed,
            self.swing_push * pushed,
            self.tilt,
            self.disk_inertia,
        )
        grip, goal = self._hand()
        m, weight, grip_damping = mp * r * length, mp * 9.81 * length, math.sqrt(grip * jp)

        def disk(arm, swing, v, w):
            current = (volts - km * v) * conductance
            return (km * current + arm_push - 1e-4 * math.tanh(v * 20)) / disk_inertia, 0.0, current

        def pendulum(arm, swing, v, w):
            current, s, c = (volts - km * v) * conductance, math.sin(swing), math.cos(swing)
            torque = km * current + arm_push - br * v - coulomb * math.tanh(v * 50)
            first = torque - ks * arm - 2 * jp * s * c * v * w - m * s * w * w
            second = jp * s * c * v * v - weight * (s - c * tilt * math.sin(arm + 1)) - bp * w
            second += swing_push + grip * (goal - swing) - grip_damping * w
            inertia, coupling = jr + jp * s * s, -m * c
            determinant = inertia * jp - coupling**2
            return (
                (jp * first - coupling * second) / determinant,
                (inertia * second - coupling * first) / determinant,
                current,
            )

        return disk if self.disk else pendulum

    def _hand(self):
        """Its stiffness, and where it has got to."""
        if not 0 <= (since := self.t - self.hand_at) < self.hand_time:
            self.hand_from = self.swing
            return 0.0, 0.0
        way = math.remainder(self.hand_goal - self.hand_from, math.tau)
        return self.hand_stiffness, self.hand_from + way * (
            1 - math.cos(math.pi * min(since / LIFTING_TIME, 1))
        ) / 2


class NotingGuard:
    """The real guard would kill pytest."""

    description = "the guard process"

    def __init__(self, switch, arguments):
        self.armed = False

    def arm(self):
        assert not FakeQube.attach().enabled, "the guard must be armed before the amplifier"
        self.armed = True

    def beat(self):
        return self.armed

    def disarm(self):
        assert FakeQube.attach().is_off

    def close(self):
        pass
