"""The fault detector: it checks a Qube's readings against each other, the voltage and the current.

Labs modify their rigs, and hands and pushes disturb them. So no test relies on an exact model: each needs a
clear symptom, such as an encoder that has stopped counting, and has a wide margin too.
"""

import math
from collections.abc import Collection

from qube_rt.rt_core.protocols import Reading, Setup
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.contact import ContactTest
from qube_rt.rt_core.safety.faults.encoders import (
    ARM_GIVES_NO_COUNT,
    ARM_SILENCE,
    ArmEncoderTest,
    PendulumEncoderTest,
)
from qube_rt.rt_core.safety.faults.motor import BrakingTest, CurrentTest
from qube_rt.rt_core.safety.faults.residuals import Residuals

# The tests that are turned off after each fault, because they would no longer be valid.
_ENDED_BY = {
    Cause.FROZEN_ENCODER: {"arm_encoder", "pendulum_encoder", "contact", "current", "braking"},
    Cause.PENDULUM_ENCODER: {"pendulum_encoder", "contact"},
    Cause.CONTACT: {"contact"},
    Cause.NO_CURRENT: {"current", "contact"},
    Cause.BRAKING_FAILED: {"braking"},
}


class Detector:
    """Runs the tests from power-on to power-off. `rest` is the angle to which the cable pulls the arm."""

    def __init__(self, setup: Setup, tests_off: Collection[str], rest: float) -> None:
        self._residuals = residuals = Residuals(setup.parameters, rest, setup.limits.voltage)
        self._off = {*tests_off} | (set() if residuals.has_pendulum else {"pendulum_encoder"})
        self.arm, self.contact = ArmEncoderTest(residuals, setup.limits.voltage), ContactTest(residuals)
        self._pendulum, self._braking = PendulumEncoderTest(residuals), BrakingTest(residuals)
        self._current = CurrentTest(residuals, setup.parameters)
        self.arm_trusted = self.pendulum_trusted = True
        self.can_brake_blind = setup.limits.hard_stop < math.inf  # the disk may as well coast

    @property
    def probe(self) -> float | None:
        return self.arm.probe

    @property
    def unseen(self) -> tuple[float, float] | None:
        return None if self.arm_trusted else (self.arm.unseen.angle, self.arm.unseen.rate)

    @property
    def blocked(self) -> tuple[float, float] | None:
        return (self.contact.side, self.contact.place) if self.contact.side else None

    @property
    def readings_trusted(self) -> bool:
        return self.arm_trusted and self.pendulum_trusted and self.arm.probe is None

    def watch(self, reading: Reading, applied: float, braking: bool) -> Stop | None:
        residuals, angles = self._residuals, reading.angles
        if not residuals.update(angles[0], angles[1] if residuals.has_pendulum else 0.0, applied, reading.dt):
            return None
        self.arm.follow(self.arm_trusted)
        if fault := self._first_fault(reading.current, applied, braking):
            self._off |= _ENDED_BY[fault.cause]
            self.arm_trusted &= fault.cause is not Cause.FROZEN_ENCODER
            self.pendulum_trusted &= fault.cause is not Cause.PENDULUM_ENCODER
            self.arm.probe = None
        return fault

    def probe_arm(self) -> None:
        if "arm_encoder" not in self._off:
            self.arm.start_probe()

    def _first_fault(self, current: float, applied: float, braking: bool) -> Stop | None:
        off, r = self._off, self._residuals
        # A disk at speed draws little current.
        spinning_unseen = r.arm_silent > ARM_SILENCE and not r.has_pendulum
        if "current" not in off and (fault := self._current.check(current, applied)):
            return ARM_GIVES_NO_COUNT if spinning_unseen else fault
        if "arm_encoder" not in off and (fault := self.arm.check()):
            return fault
        if "pendulum_encoder" not in off and (fault := self._pendulum.check()):
            return fault
        # A motor with no power looks like one that presses against a stop.
        if "contact" not in off and (fault := self.contact.check(not self._current.missing_for)):
            return fault
        return (
            self._braking.check(self.pendulum_trusted, bool(self.contact.side))
            if braking and "braking" not in off
            else None
        )
