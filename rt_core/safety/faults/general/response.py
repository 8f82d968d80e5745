"""The tests of joints that count: that they follow the input, and that the first meets no stop."""

import math
from collections import deque

from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.general.motion import FRICTION, Motion, Window
from qube_rt.rt_core.safety.faults.general.silence import encoder_fault

# Times, rates and accelerations are in the plant's own scales.
TESTED = 0.15  # the share of its limit above which an input is tested
ACTING, DEAD_BAND, DRAG = 0.8, 0.08, 0.3  # the share of an input that must act, less these two
DEAD, REVERSED = 0.05, -0.4  # shares that act, below which the motor is dead, and is reversed
PERSISTENCE = 1.0  # for which a symptom must last: twice as long as a push. A catch by hand takes twice this
DOUBT_TIME = 0.2  # for which small inputs must fail to act, to be doubted, or act, to be believed again
FORGETTING = 0.02  # the rate at which evidence fades while nothing can be tested
STILL, FORCED = 0.15, 0.2  # a pendulum may be in a hand below this rate, or above this residual
HELD_TIME, HELD_WEIGHT = 1.5, 0.02  # for this long after that, evidence weighs this much
MEMORY, PRIOR = 100.0, 0.01  # of the motor's learned strength; the weight of the equations' own
LEAST_STRAY, MOST_TURN = 0.1, 0.5  # a residual that counts; the move in half a window that can be differenced
GAINED = 3.0  # the rate that a braked joint may gain
KEPT, REBOUND = 0.3, 0.8  # the shares of its speed that a joint may have after an impact: onwards, and back
RECOILS = (0.4, 2.5)  # within these, the other joints show that a blow was on the first


class MotorTest:
    """Finds a driven joint that accelerates less than any rig near the equations would, for longer than a push."""

    def __init__(self, setup: Setup, motion: Motion) -> None:
        self._motion, plant = motion, setup.plant
        self._tested = min(TESTED * plant.input_limit, 0.9 * setup.limits.voltage)
        self._prior = PRIOR * plant.time_scale * (motion.gain * plant.input_limit) ** 2
        self._acted = self._driven = self._dead_for = self._reversed_for = self._doubt = self._held_until = (
            0.0
        )

    @property
    def doubtful(self) -> bool:
        """Whether the latest inputs had little effect. If they were small, friction may be why."""
        return self._doubt > 0

    def doubt(self) -> None:
        self._doubt = DOUBT_TIME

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
                backwards = response / drive < REVERSED
                dead = self._weight(window, backwards)
                reverse = dead if backwards else -dead
        self._dead_for = max(0.0, self._dead_for + dead * step)
        self._reversed_for = max(0.0, self._reversed_for + reverse * step)
        if self._dead_for < PERSISTENCE * (1 + m.swings):
            return None
        self._dead_for = 0.0
        return _reversed(m) if self._reversed_for > PERSISTENCE / 3 else unmoved(m)

    def _weight(self, window: Window, backwards: bool) -> float:
        """Of the evidence: less if a hand may have a pendulum, which changes how the driven joint responds."""
        m, shaking = self._motion, self._motion.shaking(window)
        for joint, _ in m.plant.wrapping:
            rate = abs(window.x[m.count + joint]) / (m.usual[joint] * m.time_scale)
            forced = abs(window.accelerations[joint] - shaking[joint]) > FORCED * m.usual[joint]
            if joint == m.driven and rate < STILL:
                return HELD_WEIGHT
            if joint != m.driven and forced and rate < 2 * STILL:
                self._held_until = m.t + HELD_TIME * m.time_scale
        if m.t > self._held_until:
            return 1.0
        # A reversed encoder makes the other joints look forced too, and no hand on a pole turns a cart round.
        return (0.5 if m.swings else 1.0) if backwards else HELD_WEIGHT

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


class RunawayTest:
    """Finds braking that speeds the driven joint up. A whirling plant hides that from the motor's test."""

    def __init__(self, motion: Motion) -> None:
        self._motion, self._speed, self._allowed = motion, 0.0, math.inf

    def check(self) -> Stop | None:
        """Call after each step of braking."""
        m, joint = self._motion, self._motion.driven
        if self._allowed == math.inf:
            self._speed = abs(m.rates[joint])
            # What a fall could give it, and a share of the other joints' speeds.
            thrown = [abs(rate) / scale for rate, scale in zip(m.rates, m.plant.state_scales, strict=False)]
            self._gain = m.plant.state_scales[joint] * (GAINED / m.time_scale + sum(thrown) - thrown[joint])
        self._speed += (abs(m.rates[joint]) - self._speed) * m.step / (m.step + m.time_scale)
        self._allowed = min(self._allowed, self._speed + self._gain)
        return _reversed(m) if self._speed > self._allowed else None


def _reversed(motion: Motion) -> Stop:
    finding = f"{motion.plant.joints[motion.driven]} went against the input, so braking would make it faster"
    return Stop(Cause.BRAKING_FAILED, f"{finding}: the motor or its encoder is reversed. Check the signs")


def unmoved(motion: Motion) -> Stop:
    finding = f"{motion.plant.joints[motion.driven]} did not follow the input"
    return Stop(
        Cause.NO_CURRENT, f"{finding}: the motor has no power, or a stop or a hand holds it. Check its supply"
    )


class StrayJointTest:
    """Finds another joint that keeps accelerating as no rig near the equations would. A hand is gentler."""

    def __init__(self, motion: Motion) -> None:
        self._motion, self._strayed_for = motion, [0.0] * motion.count

    def check(self, window: Window) -> Stop | None:
        m = self._motion
        if any(abs(window.x[m.count + joint]) * window.half > MOST_TURN for joint, _ in m.plant.wrapping):
            return None
        for joint in m.others:
            found, rate = window.accelerations[joint], abs(window.x[m.count + joint]) / m.time_scale
            least = LEAST_STRAY * m.usual[joint] + window.noise(m.plant.resolution[joint])
            evidence = -FORGETTING
            if abs(found) > least and rate > STILL * m.usual[joint]:
                margin = least + DRAG * rate
                strays = abs(found - m.shaking(window)[joint]) > margin and self._is_outside(
                    window, joint, margin
                )
                evidence = 1.0 if strays else -0.25
            self._strayed_for[joint] = max(0.0, self._strayed_for[joint] + evidence * m.step / m.time_scale)
            if self._strayed_for[joint] > 3 * PERSISTENCE:
                finding = f"{m.plant.joints[joint]} kept moving against the plant's equations"
                return Stop(encoder_fault(joint), f"{finding}: its encoder is reversed, or has slipped")
        return None

    def _is_outside(self, window: Window, joint: int, margin: float) -> bool:
        """Under the input that was applied, and under the one that explains the driven joint's motion."""
        m, (x, u, measured, _) = self._motion, window
        bounds = [each for at in (u, u + m.force(window)) for each in m.equations.bounds(x, at, joint)]
        return not min(bounds) - margin < measured[joint] < max(bounds) + margin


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
