"""Detecting that the arm has met a hard stop or an obstacle, at whatever angle its encoder reads."""

import math
from collections import deque

from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.encoders import ARM_GIVES_NO_COUNT, ARM_SILENCE, USUAL_TIME
from qube_rt.rt_core.safety.faults.residuals import CABLE, FRICTION, PULL_ERROR, Residuals

STANDING, STANDING_TIME = 0.03, 0.1  # the arm is at rest if it stays within this many rad for this many s
PRESSING_TIME, ADVANCING = 0.025, 0.45  # s; rad/s, which is more than one count a tick
# An external push drives the arm back by this many rad, for this many s. A rebound is shorter.
YIELDING, YIELDING_TIME = 0.03, 0.055
IMPACT_SPEED = 2.5  # rad/s: the lowest speed at which an impact is looked for
IMPACT_VOLTS = 10.0  # V of residual over two steps, beyond what the motor and the pendulum could cause
REBOUND = 0.3  # the fraction of its speed that the arm may keep, and of the impact in the steps around it
UNCHECKED_VOLTS = 2.5  # below this, the current is too small to show that the motor has power
MOTOR_ERROR = 1.5  # factor by which the motor may be stronger than its model
MIN_COUPLING = 0.5  # the least |cos α| at which the pendulum responds to the arm's acceleration


class ContactTest:
    """After a contact, `place` is the arm's angle there and `side` the direction that was blocked."""

    def __init__(self, residuals: Residuals) -> None:
        self._residuals = residuals
        self.place = self.side = self._standing_for = self._pressing_for = 0.0
        self._standing_at = math.inf
        self._yielded = self._yielding_for = self._moving_load = self._load_before = 0.0
        self._steps = deque([(0.0,) * 5] * 4, maxlen=4)

    def check(self, powered: bool) -> Stop | None:
        r = self._residuals
        pressed, struck = self._pressed(), self._struck()
        if not ((side := pressed or struck) and powered):
            return None
        # A frozen encoder gives the same load, but then the pendulum's residual shows that the arm moves.
        if r.arm_silent > ARM_SILENCE:
            swing = r.lever * abs(r.cos * r.load.value) / r.arm_inertia
            if abs(r.cos) < MIN_COUPLING or abs(r.swing.value) >= REBOUND * swing:
                return ARM_GIVES_NO_COUNT
        self.place, self.side = r.theta, side
        unpowered = ", or the motor has no power" * (not struck and abs(r.u) < UNCHECKED_VOLTS)
        return Stop(
            Cause.CONTACT,
            f"the arm met a hard stop or an obstacle at {r.theta:+.2f} rad. If nothing is in its way, "
            f"it was not centred, or its encoder slips{unpowered}",
        )

    def _pressed(self) -> float:
        """The direction (±1) in which a resting arm bears more load than it did moving or a cable explains, or 0."""
        r = self._residuals
        side = math.copysign(1.0, r.load.value)
        self._standing_for += r.step
        if abs(r.theta - self._standing_at) > STANDING:
            self._standing_at, self._standing_for = r.theta, 0.0
        standing, pushed = self._standing_for >= STANDING_TIME, self._pushed()
        if not standing and abs(r.rate) > ADVANCING and r.has_pendulum:
            self._moving_load += r.step / USUAL_TIME * (r.load.value - self._moving_load)
        held = max(r.max_static_load(side), side * self._moving_load + FRICTION)
        held += PULL_ERROR * abs(r.pull.value) + CABLE * max(
            0.0, -side * r.theta
        )  # no stop lies towards the centre
        blocked = standing and side * r.rate < ADVANCING and not pushed
        pressing = blocked and side * r.load.value > held and side * r.u > 0
        self._pressing_for = self._pressing_for + r.step if pressing else 0.0
        return side if self._pressing_for > PRESSING_TIME else 0.0

    def _pushed(self) -> bool:
        """Whether a new load, which still lasts, has driven the arm back. A hard stop never does."""
        r = self._residuals
        if not self._yielded:
            self._load_before = self._moving_load
        added = r.load.value - self._load_before
        if abs(added) < FRICTION / 2:
            self._yielded = self._yielding_for = 0.0
        elif added * r.rate < 0 and abs(r.rate) > ADVANCING:
            self._yielded += abs(r.rate) * r.step
            self._yielding_for += r.step
        return self._yielded > YIELDING and self._yielding_for > YIELDING_TIME

    def _struck(self) -> float:
        """The direction (±1) in which the arm has just been stopped by an impact, or 0. One spans two steps."""
        r = self._residuals
        self._steps.append((r.rate, r.peak_u, r.pull.raw, r.load.raw, r.swing.raw))
        before, first, second, after = self._steps
        side, speed = math.copysign(1.0, before[0]), abs(before[0])
        if speed < IMPACT_SPEED or side * second[0] > REBOUND * speed or not r.has_pendulum:
            return 0.0
        impact = side * (first[3] + second[3])
        explained = MOTOR_ERROR * second[1] + 2 * PULL_ERROR * max(abs(before[2]), abs(after[2]))
        sudden = max(abs(before[3]), abs(after[3])) < REBOUND * impact
        on_pendulum = abs(first[4] + second[4]) * r.step > REBOUND * speed  # as when a hand catches it
        return side if sudden and impact > explained + IMPACT_VOLTS and not on_pendulum else 0.0
