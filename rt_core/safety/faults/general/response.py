"""The tests of joints that count: that they follow the input, and that the first meets no stop."""

import math
from collections import deque

from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.general.motion import FRICTION, Motion, Window

# An input is tested above this share of its limit. The share of it that must act, less a dead band and viscous drag.
TESTED, ACTING, DEAD_BAND, DRAG = 0.15, 0.8, 0.08, 0.3
DEAD, REVERSED = 0.05, -0.4  # shares of the input that act, below which the motor is dead, and is reversed
PERSISTENCE = 1.0  # for which a symptom must last: twice as long as a push
DOUBT_TIME = 0.2  # for which small inputs must fail to act, to be doubted, or act, to be believed again
FORGETTING = 0.02  # the rate at which evidence fades while nothing can be tested
STILL, HELD_WEIGHT = 0.15, 0.02  # a pendulum below this rate may be held, so evidence weighs this much
MEMORY, PRIOR = 100.0, 0.01  # of the motor's learned strength; the weight of the equations' own
OPPOSED, LEAST_OPPOSED = 0.4, 0.1  # of its acceleration, and in its scales: a joint that goes the wrong way
KEPT, REBOUND = 0.3, 0.8  # the shares of its speed that a joint may have after an impact: onwards, and back
RECOILS = (0.4, 2.5)  # within these, the other joints show that a blow was on the first


class MotorTest:
    """Finds a driven joint that accelerates less than any rig near the equations would, for longer than a push."""

    def __init__(self, setup: Setup, motion: Motion) -> None:
        self._motion, plant = motion, setup.plant
        self._tested = min(TESTED * plant.input_limit, 0.9 * setup.limits.voltage)
        self._prior = PRIOR * plant.time_scale * (motion.gain * plant.input_limit) ** 2
        self._acted = self._driven = self._dead_for = self._reversed_for = self._doubt = 0.0

    @property
    def doubtful(self) -> bool:
        """Whether the latest inputs had little effect. If they were small, friction may be why."""
        return self._doubt > 0

    @property
    def strength(self) -> float:
        """The share of the input's modelled effect that has been seen, by least squares."""
        return max(0.5, min(2.0, (self._acted + self._prior) / (self._driven + self._prior)))

    def check(self, window: Window) -> Stop | None:
        m, joint, (x, u, measured, _) = self._motion, self._motion.driven, window
        if m.silent[joint] >= m.step:
            return None
        drift, step = m.equations.accelerations(x, 0.0)[joint], m.step / m.time_scale
        drive, response = m.equations.accelerations(x, u)[joint] - drift, measured[joint] - drift
        self._acted += m.step * drive * response - self._acted * step / MEMORY
        self._driven += m.step * drive * drive - self._driven * step / MEMORY
        dead = reverse = -FORGETTING
        if abs(drive) > window.noise(m.plant.resolution[joint]) / 2:
            doubt = self._doubt + step * (1.0 if response / drive < ACTING / 4 else -1.0)
            self._doubt = max(-DOUBT_TIME, min(DOUBT_TIME, doubt))
        if abs(u) > self._tested and drive:
            if response / drive > ACTING / 2:
                dead = reverse = -1.0
            elif self._falls_short(window, drive):
                dead = HELD_WEIGHT if self._looks_held(window) else 1.0
                reverse = dead if response / drive < REVERSED else -dead
        self._dead_for = max(0.0, self._dead_for + dead * step)
        self._reversed_for = max(0.0, self._reversed_for + reverse * step)
        if self._dead_for < PERSISTENCE:
            return None
        name, self._dead_for = m.plant.joints[joint], 0.0
        if self._reversed_for > PERSISTENCE / 3:
            finding = f"{name} went against the input, so braking would make it faster"
            return Stop(
                Cause.BRAKING_FAILED, f"{finding}: the motor or its encoder is reversed. Check the signs"
            )
        finding = f"{name} did not follow the input: the motor has no power, or something holds it, such as a stop"
        return Stop(Cause.NO_CURRENT, f"{finding}. Check its supply")

    def _looks_held(self, window: Window) -> bool:
        """Whether a pendulum is still, where the input or the other joints should have moved it."""
        m, shaking = self._motion, self._motion.shaking(window)
        for joint, _ in m.plant.wrapping:
            free = max(LEAST_OPPOSED * m.usual[joint], 2 * abs(window.accelerations[joint]))
            slow = abs(window.x[m.count + joint]) < STILL * m.usual[joint] * m.time_scale
            if slow and (joint == m.driven or abs(shaking[joint]) > free):
                return True
        return False

    def _falls_short(self, window: Window, drive: float) -> bool:
        """Whether the acceleration is too little for a weak motor with friction, and no more than a dead one's."""
        m, joint, (x, u, measured, _) = self._motion, self._motion.driven, window
        side, limit = math.copysign(1.0, drive), m.plant.input_limit
        onwards, lost = side * x[m.count + joint], DEAD_BAND * limit
        if onwards > -abs(drive) * window.half:  # friction may oppose the input within the window
            drag = DRAG * max(m.usual[joint] / abs(m.gain), limit / 2)  # at the joint's usual speed
            lost = FRICTION * limit + drag * max(0.0, onwards) / (m.usual[joint] * m.time_scale)
        weak, dead = ACTING * u - math.copysign(lost, u), DEAD * u
        found, noise = side * measured[joint], window.noise(m.plant.resolution[joint])
        return found + noise < min(side * each for each in m.equations.bounds(x, weak, joint)) and (
            found - noise < max(side * each for each in m.equations.bounds(x, dead, joint))
        )


class OpposedJointTest:
    """Finds another joint that keeps accelerating against its equations. One that is held only stands still."""

    def __init__(self, motion: Motion) -> None:
        self._motion, self._opposed_for = motion, [0.0] * motion.count
        self.doubtful = False  # whether a joint has lately gone the wrong way, if only for a moment

    def check(self, window: Window) -> Stop | None:
        m, (x, u, measured, _) = self._motion, window
        expected = m.equations.accelerations(x, u)
        for joint in m.others:
            evidence, side = -FORGETTING, math.copysign(1.0, expected[joint])
            least = LEAST_OPPOSED * m.usual[joint] + window.noise(m.plant.resolution[joint])
            if side * measured[joint] > least:
                evidence, self.doubtful = -0.5, self.doubtful and any(self._opposed_for)
            elif -side * measured[joint] > max(least, OPPOSED * side * expected[joint]):
                moving = abs(x[m.count + joint]) > STILL * m.usual[joint] * m.time_scale
                if self._is_due(window, joint, side, least):
                    evidence, self.doubtful = 1.0 if moving else evidence, True
            self._opposed_for[joint] = max(0.0, self._opposed_for[joint] + evidence * m.step / m.time_scale)
            if self._opposed_for[joint] > 2 * PERSISTENCE:
                finding = f"{m.plant.joints[joint]} kept moving against the plant's equations"
                return Stop(Cause.PENDULUM_ENCODER, f"{finding}: its encoder is reversed, or has slipped")
        return None

    def _is_due(self, window: Window, joint: int, side: float, least: float) -> bool:
        """Whether every rig near the equations accelerates the joint that way, and the driven joint follows."""
        m, (x, u, measured, _) = self._motion, window
        force = (measured[m.driven] - m.equations.accelerations(x, u)[m.driven]) / m.gain
        inputs = u, u + force
        return all(side * each > least / 2 for at in inputs for each in m.equations.bounds(x, at, joint))


class ImpactTest:
    """Finds the first joint losing its speed in one blow, which spans two steps. `place` is where that was."""

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._push = 1.5 * abs(motion.gain) * motion.plant.default("push.strongest") * (motion.driven == 0)
        self._steps = deque([(0.0, 0.0, 0.0)] * 4, maxlen=4)  # the rate, the position and the input
        self.place = 0.0

    def check(self) -> float:
        """The direction (±1) in which it has been stopped, or 0. With no count after the blow, the probe decides."""
        m, rate = self._motion, self._motion.rates[0]
        self._steps.append((rate, m.positions[0], m.u))
        side, speed = math.copysign(1.0, self._steps[1][0]), abs(self._steps[1][0])
        if not (rate and -REBOUND * speed < side * rate < KEPT * speed and (window := m.differences(1))):
            return 0.0
        lost = (speed - side * rate) / (2 * window.half) - window.noise(m.plant.resolution[0]) - self._push
        if lost <= 0:
            return 0.0
        inputs = [u for _, _, u in self._steps]
        bounds = [each for u in (min(inputs), max(inputs)) for each in m.equations.bounds(window.x, u, 0)]
        seen, due = m.recoil(window)
        elsewhere = m.driven == 0 and due > 1 and not RECOILS[0] * due < seen < RECOILS[1] * due
        if elsewhere or lost < max(-side * each for each in bounds):
            return 0.0
        self.place = side * max(side * position for _, position, _ in self._steps)
        return side
