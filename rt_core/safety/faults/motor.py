"""The tests of the motor: that it draws current, and that braking slows it."""

import math
from collections.abc import Mapping

from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.residuals import FAST, Residuals, Smoothed

# Expected currents, in A: the offset is learned below one, the test acts above the other.
LOW_CURRENT, HIGH_CURRENT = 0.05, 0.2
WORKING = 0.45  # the sensor's gain (measured / expected current) above which it is trusted
MISSING, MISSING_TIME = 0.3, 0.055  # a current below this fraction of normal, for this many s, is a fault
LEARNING_TIME = 0.1  # s: time constant of the sensor's learned offset and gain
UNMOVED = 0.7  # the fraction of the voltage with no effect on the motion that suggests a dead motor
GAINED, THROW = 8.0, 0.5  # rad/s that a braked arm may gain, and more for each rad/s of the pendulum
ASSUMED_PENDULUM_SPEED = 30.0  # rad/s assumed for the pendulum if its encoder has failed
# Braking has failed if over this many V leave the arm below this many rad/s for this many s.
PRESSING, STANDING, PRESSING_TIME = 4.0, 0.5, 0.3
KNOCK_TIME, SLOWING = 0.15, 2.0  # s for which a knock may speed the disk up; rad/s lost that show it is over

DRAWS_NO_CURRENT = Stop(
    Cause.NO_CURRENT,
    "the motor draws no current: it has lost its power, or the current sensor has failed. "
    "Check the Qube's power supply",
)
BRAKING_FAILS = Stop(
    Cause.BRAKING_FAILED,
    "braking made the arm faster, or pressed it against something: a sign is reversed, "
    "or the module is not the rig's or has come off. Run `qube doctor`",
)


class CurrentTest:
    """Compares the measured current with the one expected from the voltage and the speed.

    The sensor's offset and gain are learned. Until it is seen to work, the motion must confirm a fault.
    """

    def __init__(self, residuals: Residuals, p: Mapping[str, float]) -> None:
        self._residuals, self._resistance, self._back_emf = residuals, p["Rm"], p["km"]
        self._measured, self._expected = Smoothed(), Smoothed()
        self._offset = self._sensor_gain = self.missing_for = 0.0

    def check(self, current: float, applied: float) -> Stop | None:
        r = self._residuals
        fast, learning = r.step / (r.step + FAST), r.step / LEARNING_TIME
        self._measured.add(current, fast)
        self._expected.add((applied - self._back_emf * r.rate) / self._resistance, fast)
        measured, expected = self._measured.value - self._offset, abs(self._expected.value)
        if expected < LOW_CURRENT:
            self._offset += learning * measured
        believed = self._sensor_gain > WORKING or r.load.value / (r.u or math.inf) > UNMOVED
        if expected < HIGH_CURRENT:
            self.missing_for = 0.0
        elif believed and abs(measured) < MISSING * max(self._sensor_gain, WORKING) * expected:
            self.missing_for += r.step
        else:
            self._sensor_gain += learning * (abs(measured) / expected - self._sensor_gain)
            self.missing_for = 0.0
        return DRAWS_NO_CURRENT if self.missing_for > MISSING_TIME else None


class BrakingTest:
    """Detects braking that speeds the arm up, or presses it against something."""

    def __init__(self, residuals: Residuals) -> None:
        self._residuals, self._slowest, self._peak_pendulum_speed = residuals, math.inf, 0.0
        self._fastest = self._gaining_for = self._pressing_for = 0.0

    def check(self, pendulum_trusted: bool, after_contact: bool) -> Stop | None:
        r = self._residuals
        speed = abs(r.rate)
        self._slowest, self._fastest = min(self._slowest, speed), max(self._fastest, speed)
        self._peak_pendulum_speed = max(
            self._peak_pendulum_speed, abs(r.pendulum_rate) if pendulum_trusted else ASSUMED_PENDULUM_SPEED
        )
        if not r.has_pendulum and speed < self._fastest - SLOWING:
            self._slowest = self._fastest = speed
        gaining = speed > self._slowest + GAINED + THROW * self._peak_pendulum_speed
        self._gaining_for = self._gaining_for + r.step if gaining else 0.0
        grace_time = 0.0 if r.has_pendulum else KNOCK_TIME  # the disk has no stop to hit meanwhile
        self._pressing_for = (
            self._pressing_for + r.step if after_contact and abs(r.u) > PRESSING and speed < STANDING else 0.0
        )
        return BRAKING_FAILS if self._gaining_for > grace_time or self._pressing_for > PRESSING_TIME else None
