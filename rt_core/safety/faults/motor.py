"""The tests of the motor: that it draws current, and that braking slows it."""

import math
from collections.abc import Mapping

from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.residuals import FAST, Residuals, Smoothed

WEAK, STRONG = 0.05, 0.2  # A that the voltage and the speed imply
WORKING, MISSING, MISSING_TIME = 0.45, 0.3, 0.055  # shares of the implied current and of the usual share; s
LEARNING_TIME = 0.1  # s
UNMOVED = 0.7  # share of the voltage that has no effect on the motion
GAINED, THROW = 8.0, 0.5  # rad/s that a braked arm may gain, and more for each rad/s of the pendulum
UNSEEN_WHIRL = 30.0  # rad/s
PRESSING, STANDING, PRESSING_TIME = (
    4.0,
    0.5,
    0.3,
)  # V, rad/s; and s for which braking may fail to move the arm
KNOCK_TIME, SLOWING = 0.15, 2.0  # s for which a knock may speed the disk up; rad/s lost, once it is over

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
    """The sensor's offset and scale are learned. Until it has followed the voltage, the motion must bear it out."""

    def __init__(self, residuals: Residuals, p: Mapping[str, float]) -> None:
        self._residuals, self._resistance, self._back_emf = residuals, p["Rm"], p["km"]
        self._measured, self._implied = Smoothed(), Smoothed()
        self._offset = self._usual_share = self.missing_for = 0.0

    def check(self, current: float, applied: float) -> Stop | None:
        r = self._residuals
        fast, learning = r.step / (r.step + FAST), r.step / LEARNING_TIME
        self._measured.add(current, fast)
        self._implied.add((applied - self._back_emf * r.rate) / self._resistance, fast)
        measured, implied = self._measured.value - self._offset, abs(self._implied.value)
        if implied < WEAK:
            self._offset += learning * measured
        believed = self._usual_share > WORKING or r.load.value / (r.u or math.inf) > UNMOVED
        if implied < STRONG:
            self.missing_for = 0.0
        elif believed and abs(measured) < MISSING * max(self._usual_share, WORKING) * implied:
            self.missing_for += r.step
        else:
            self._usual_share += learning * (abs(measured) / implied - self._usual_share)
            self.missing_for = 0.0
        return DRAWS_NO_CURRENT if self.missing_for > MISSING_TIME else None


class BrakingTest:
    def __init__(self, residuals: Residuals) -> None:
        self._residuals, self._slowest, self._whirl = residuals, math.inf, 0.0
        self._fastest = self._gaining_for = self._pressing_for = 0.0

    def check(self, pendulum_trusted: bool) -> Stop | None:
        r = self._residuals
        speed = abs(r.rate)
        self._slowest, self._fastest = min(self._slowest, speed), max(self._fastest, speed)
        self._whirl = max(self._whirl, abs(r.pendulum_rate) if pendulum_trusted else UNSEEN_WHIRL)
        if not r.has_pendulum and speed < self._fastest - SLOWING:
            self._slowest = self._fastest = speed
        gaining = speed > self._slowest + GAINED + THROW * self._whirl
        self._gaining_for = self._gaining_for + r.step if gaining else 0.0
        patience = 0.0 if r.has_pendulum else KNOCK_TIME  # the disk has no stop to hit meanwhile
        self._pressing_for = self._pressing_for + r.step if abs(r.u) > PRESSING and speed < STANDING else 0.0
        return BRAKING_FAILS if self._gaining_for > patience or self._pressing_for > PRESSING_TIME else None
