"""The tests of an encoder that gives no count."""

import math

from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.general.motion import FRICTION, Motion, Window

DOUBTFUL, DOUBTFUL_COUNTS = (
    0.06,
    10,
)  # a reckoned move that starts a probe: in the joint's scale, and in counts
LONG_SILENCE = 1.0  # after which the joint is probed at a run's end
PROBE_SHARE, PROBE_RAMP, PROBE_COUNTS = (
    0.6,
    0.3,
    20,
)  # of the input's limit; its rise time; the move that is due
MARGIN = 1.2  # factor on a load that friction has been seen to hold
PRESSED = 2 * FRICTION  # share of the input's limit that only a stop can hold
COUPLED, UNCLEAR = 0.02, (0.3, 0.7)  # a recoil with a smaller denominator, or within these, shows nothing
# A range of accelerations that moves even a joint that is held: in its scales, and in counts.
SHAKEN, SHAKEN_COUNTS = 0.25, 200


def encoder_fault(joint: int) -> Cause:
    return Cause.PENDULUM_ENCODER if joint else Cause.FROZEN_ENCODER


class DrivenJointTest:
    """A joint that gives no count may be held by friction, a hand or a stop. Or its encoder or its motor is dead.

    Its motion is reckoned from the equations. Once that is large, a probe decides: an input against the reckoned
    motion, which rises until the first count. So it brakes a joint that moves unseen, and leads away from a stop.

    Attributes:
        moved, rate: The reckoned motion since the last count.
        probe: The input, while probing.
        unanswered: Whether a probe has brought no count.
        sluggish: Whether the count that ends a probe came late, or went the wrong way.
        pressed: The direction (±1) in which the joint was blocked, at the count that ends a probe.
    """

    def __init__(self, setup: Setup, motion: Motion, may_probe: bool) -> None:
        self._motion, self._limit, self._may_probe = motion, setup.limits.voltage, may_probe
        plant, joint = setup.plant, motion.driven
        self._doubtful = max(DOUBTFUL * plant.scales[joint], DOUBTFUL_COUNTS * plant.resolution[joint])
        self._size, self._ramp = (
            min(self._limit, PROBE_SHARE * plant.input_limit),
            PROBE_RAMP * plant.time_scale,
        )
        moving_time = math.sqrt(2 * PROBE_COUNTS * plant.resolution[joint] / abs(motion.gain * self._size))
        self._probe_time = self._ramp + max(self._ramp, moving_time) + setup.latency + setup.period
        self.probe: float | None = None
        self.moved = self.rate = self.pressed = self._probing_for = self._base = self._way = 0.0
        self._doubted_load = self._held = self._seen = self._due = 0.0  # loads are inputs
        self._recent = [(0.0, 0.0)] * 2  # the rates and inputs of the last two steps with counts
        self._reckoning = self._was_driven = self.unanswered = self.sluggish = False
        self._probed_at = 0.0

    def tick(self, dt: float) -> Stop | None:
        """Call at each reading, so that a probe ends at once."""
        self.pressed, self.sluggish = 0.0, False
        if self.probe is None:
            return None
        m = self._motion
        if not m.silent[m.driven]:
            self.probe, load = None, self._doubted_load
            self._held = max(self._held, min(MARGIN * abs(load), FRICTION * m.plant.input_limit))
            moved = (m.positions[m.driven] - self._probed_at) * m.gain
            backed_off, self.sluggish = (
                moved * load < 0,
                moved * self._way < 0 or self._probing_for > self._ramp / 2,
            )
            if backed_off and abs(load) > min(PRESSED * m.plant.input_limit, 0.9 * self._limit):
                self.pressed = math.copysign(1.0, load * m.gain)
            return None
        self._probing_for += dt
        self.probe = self._base + self._way * self._size * min(1.0, self._probing_for / self._ramp)
        if (stage := int(self._probing_for / self._probe_time)) == 0:
            return None
        if m.swings and stage <= 2:  # a firm hand yields a count only to the full input, each way
            self.probe = self._way * self._limit * (-1) ** stage
            return None
        self.probe, self.unanswered, name = None, True, m.plant.joints[m.driven]
        if self._due < COUPLED or UNCLEAR[0] < self._seen / self._due < UNCLEAR[1]:
            doubt = (
                "its encoder has failed, it is blocked, or the motor has no power. Check that it moves freely"
            )
            return Stop(encoder_fault(m.driven), f"{name} gave no count under power: {doubt}")
        if self._seen < self._due / 2:
            finding = f"the encoder of {name} gave no count while the other joints showed that it moved"
            return Stop(encoder_fault(m.driven), f"{finding}. Check its plug")
        finding = f"{name} did not move under power: the motor has no power, or is blocked"
        return Stop(Cause.NO_CURRENT, f"{finding}. Check its supply")

    def step(self, strength: float) -> None:
        """Call after each step. `strength` is the motor's, as a share of what the equations give it."""
        m = self._motion
        self._was_driven |= bool(m.u)
        if m.silent[m.driven] < m.step - 1e-9:
            self._recent = [self._recent[1], (m.rates[m.driven], m.u)]
            self._reckoning, self.moved, self.rate = False, 0.0, m.rates[m.driven]
            return
        if (
            not self._reckoning
        ):  # the encoder may have frozen within the last step, so start from the one before
            (self.rate, before), (_, last) = self._recent
            self._reckoning, self._seen, self._due = True, 0.0, 0.0
            self._reckon(strength * before, m.step / 2)
            self._reckon(strength * last, m.step)
            self.moved = 0.0
        self._reckon(strength * m.u, m.step)
        if self.probe is not None and m.window:
            seen, due = m.recoil(m.window)
            self._seen, self._due = self._seen + seen, self._due + due
        elif abs(self.moved) > self._doubtful:
            self._start_probe()

    def probe_at_end(self) -> None:
        m = self._motion
        if self._was_driven and m.silent[m.driven] > LONG_SILENCE * m.time_scale:
            self._start_probe()

    def _reckon(self, u: float, span: float) -> None:
        m, joint = self._motion, self._motion.driven
        x = [position - rate * span / 2 for position, rate in zip(m.positions, m.rates, strict=True)] + [
            *m.rates
        ]
        x[joint], x[m.count + joint] = m.positions[joint] + self.moved + self.rate * span / 2, self.rate
        rate = self.rate + m.equations.accelerations(tuple(x), u)[joint] * span
        rate = math.copysign(max(0.0, abs(rate) - self._held * abs(m.gain) * span), rate)
        if math.isfinite(rate):
            self.moved, self.rate = self.moved + (self.rate + rate) / 2 * span, rate

    def _start_probe(self) -> None:
        if not self._may_probe or self.unanswered or self.probe is not None:
            return
        m = self._motion
        x = (*m.positions, *(rate * (joint != m.driven) for joint, rate in enumerate(m.rates)))
        gain = m.equations.gains(x)[m.driven] or m.gain
        holding = -m.equations.accelerations(x, 0.0)[m.driven] / gain
        self._doubted_load, self._base = m.u - holding, max(-self._limit, min(self._limit, holding))
        self._way = -math.copysign(1.0, (self.rate or self.moved or m.positions[m.driven]) * gain)
        if self._way * self._base > self._limit / 2:  # there is too little input left that way
            self._way = -self._way
        self.probe, self._probing_for, self._probed_at = self._base, 0.0, m.positions[m.driven]


class OtherJointsTest:
    """Tells a frozen encoder from a joint that a hand holds: that still moves a little when the plant shakes it."""

    def __init__(self, motion: Motion) -> None:
        self._motion, plant = motion, motion.plant
        self._ranges = dict.fromkeys(motion.others, (math.inf, -math.inf))
        self._shaken = [
            max(SHAKEN * scale, SHAKEN_COUNTS * count) / plant.time_scale**2
            for scale, count in zip(plant.scales, plant.resolution, strict=True)
        ]

    @property
    def doubtful(self) -> bool:
        m = self._motion
        return any(m.silent[j] > 2 * m.time_scale and high > low for j, (low, high) in self._ranges.items())

    def check(self, window: Window) -> Stop | None:
        m = self._motion
        for joint in m.others:
            if m.silent[joint] < 2 * window.half:
                self._ranges[joint] = (math.inf, -math.inf)
                continue
            shaking, (low, high) = m.shaking(window)[joint], self._ranges[joint]
            noise = abs(m.gains[joint] / m.gain) * window.noise(m.plant.resolution[m.driven])
            self._ranges[joint] = low, high = min(low, shaking + noise), max(high, shaking - noise)
            if high - low > self._shaken[joint]:
                name = m.plant.joints[joint]
                finding = f"the encoder of {name} gave no count while {name} must have moved"
                return Stop(encoder_fault(joint), f"{finding}. Check its plug, and that it moves freely")
        return None
