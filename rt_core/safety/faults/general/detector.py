"""The fault detector for a user's plant. It needs no current sensor, and no parameter to better than a third."""

import math
from collections.abc import Collection

from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.protocols import Reading, Setup
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.general.motion import Equations, Motion
from qube_rt.rt_core.safety.faults.general.response import (
    ImpactTest,
    MotorTest,
    RunawayTest,
    StrayJointTest,
    unmoved,
)
from qube_rt.rt_core.safety.faults.general.silence import DrivenJointTest, OtherJointsTest

# At a run's end: the input's share, and each stroke's and the longest time, in the plant's time scale.
SHAKE_SHARE, STROKE, SHAKE_TIME = 0.4, 1.0, 6.0
FIRMEST_HAND = 10.0  # the natural frequency of a joint that is held, which still yields to the shake
SLOW, ROOM = 0.3, 0.6  # it is shaken only below this rate, in its scales, and within this share of its stops
# The test that names each fault, as in a rig's `tests_off`.
_TESTS = {
    Cause.FROZEN_ENCODER: "arm_encoder",
    Cause.PENDULUM_ENCODER: "pendulum_encoder",
    Cause.CONTACT: "contact",
    Cause.NO_CURRENT: "current",
    Cause.BRAKING_FAILED: "braking",
}


class GeneralDetector:
    """Runs the tests from power-on to power-off. `FaultDetector` in machine.py explains its members."""

    def __init__(self, setup: Setup, tests_off: Collection[str], equations: Equations) -> None:
        self._motion = motion = Motion(setup, equations)
        has_stops = setup.limits.hard_stop < math.inf
        self._off = {*tests_off} | (set() if has_stops else {"contact"})
        self._driven = DrivenJointTest(setup, motion, "arm_encoder" not in tests_off)
        self._others, self._strays = OtherJointsTest(motion), StrayJointTest(motion)
        self._motor, self._impact = MotorTest(setup, motion), ImpactTest(motion)
        self._hard_stop, self._travel = setup.limits.hard_stop, setup.limits.arm
        self._shake_size = min(setup.limits.voltage, SHAKE_SHARE * setup.plant.input_limit)
        self._shaken_for = math.inf
        self._shake: float | None = None
        self._runaway = RunawayTest(motion)
        self._shaken_to: list[float] = []
        self._can_brake = can_brake(setup.plant)
        self._found: set[Cause] = set()
        self.blocked: tuple[float, float] | None = None
        # Where gravity or a spring turns the joint, the reckoning soon loses step, and braking would pump.
        self.can_brake_blind = setup.plant.hard_stop < math.inf or has_stops or 0 in setup.plant.cyclic

    @property
    def probe(self) -> float | None:
        return self._shake if self._driven.probe is None else self._driven.probe

    @property
    def unseen(self) -> tuple[float, float] | None:
        blind = self._driven.unanswered and self._motion.silent[0] >= self._motion.step
        return (self._driven.moved, self._driven.rate) if blind else None

    @property
    def readings_trusted(self) -> bool:
        return (
            self.probe is None and not self._driven.unanswered and Cause.PENDULUM_ENCODER not in self._found
        )

    def probe_arm(self) -> None:
        self._driven.probe_at_end()
        self._shaken_for = 0.0

    def _shake_if_in_doubt(self, dt: float) -> Stop | None:
        """Faults can hide behind small inputs. So at a run's end, a plant that is in doubt gets a square wave."""
        m, self._shake = self._motion, None
        if self._shaken_for > SHAKE_TIME or self._driven.probe is not None:
            return None
        doubts = {"current": self._motor.doubtful, "pendulum_encoder": self._others.doubtful}
        wanted = not self._found and any(doubts[test] for test in doubts.keys() - self._off)
        wanted &= abs(m.positions[0]) < ROOM * self._hard_stop
        if not self._shaken_for:
            if not wanted or abs(m.rates[m.driven]) > SLOW * m.usual[m.driven] * m.time_scale:
                return None
            self._shake_size *= -math.copysign(1.0, m.gain * (m.rates[m.driven] or m.positions[m.driven]))
        self._shaken_for += dt / m.time_scale if wanted else math.inf
        if not wanted:
            return None
        self._shaken_to.append(m.positions[m.driven])
        if (
            self._shaken_for <= SHAKE_TIME
        ):  # the first stroke is half as long, so that the joint stays where it is
            self._shake = self._shake_size * (-1) ** int(self._shaken_for / STROKE + 0.5)
            return None
        yielding = abs(self._shake_size * m.gain) * (m.time_scale / FIRMEST_HAND) ** 2
        moved = max(self._shaken_to) - min(self._shaken_to) + 2 * m.plant.resolution[m.driven]
        return unmoved(m) if moved < yielding else None

    def watch(self, reading: Reading, applied: float, braking: bool) -> Stop | None:
        motion = self._motion
        if not self._can_brake and abs(reading.angles[0]) > self._travel:
            self._off |= {"contact", "arm_encoder"}  # it coasts, so it is bound to come to rest at its stop
        stepped = motion.update(reading.angles, applied, reading.dt)
        faults = [self._driven.tick(reading.dt)]
        if self._driven.pressed and motion.driven == 0:
            faults.append(self._contact(self._driven.pressed, reading.angles[0]))
        if self._driven.sluggish:
            self._motor.doubt()
        if stepped:
            self._driven.step(self._motor.strength)
            if "contact" not in self._off and (side := self._impact.check()):
                faults.append(self._contact(side, self._impact.place))
            if braking and self._can_brake:
                faults.append(self._runaway.check())
            if window := motion.window:
                faults.append(self._motor.check(window))
                if motion.others and not self._found and motion.silent[motion.driven] < motion.step:
                    faults += [self._others.check(window), self._strays.check(window)]
        faults.append(self._shake_if_in_doubt(reading.dt))
        for fault in faults:
            if fault and _TESTS[fault.cause] not in self._off:
                self._off.add(_TESTS[fault.cause])
                self._found.add(fault.cause)
                return fault
        return None

    def _contact(self, side: float, place: float) -> Stop:
        plant = self._motion.plant
        if "contact" not in self._off:
            self.blocked = side, place
        where = f"{place:+.3g} {plant.joint_units[0]}".rstrip()
        return Stop(
            Cause.CONTACT,
            f"{plant.joints[0]} met a hard stop or an obstacle at {where}. If nothing is in its way, "
            "it was not centred, or its encoder slips",
        )
