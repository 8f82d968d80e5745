"""The tests of the two encoders. Each looks only while its encoder gives no count."""

import math

from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.dead_reckoning import DeadReckoning
from qube_rt.rt_core.safety.faults.residuals import GRAVITY_ERROR, Residuals

ARM_SILENCE, PENDULUM_SILENCE = 0.018, 0.045  # s without a count, before an encoder is judged
ABRUPT, SLOW_SILENCE = 2.0, 0.035  # rad/s. A slower arm may well pause as it turns, for this many s
UNSEEN_LOAD, UNSEEN_SWING = 1.8, 15.0  # V and rad/s²: both together are an arm that moves unseen
DOUBTFUL_SWING, DOUBT_TIME = 1.2, 0.25  # rad/s², and s driven with no count: reason for a probe
USUAL_TIME = 0.3  # s over which the residuals' usual sizes are learned
DRIVEN = 0.02  # V
PROBE_SLOPE, PROBE_TIME = 30.0, 0.125  # V/s, s
PROBE_VOLTS = 1.0  # the lowest voltage limit that allows a probe
SHAKEN = 60.0  # rad/s² of change in the shaking. It would move the pendulum by counts even in a firm hand

ARM_MOVES_UNSEEN = Stop(
    Cause.FROZEN_ENCODER,
    "the arm's encoder gave no count while the pendulum showed that the arm moved. The Qube needs repair",
)
ARM_GIVES_NO_COUNT = Stop(
    Cause.FROZEN_ENCODER,
    "the arm gave no count under power: its encoder has failed, it is blocked, or the motor has no power. "
    "Check that it turns freely",
)
PENDULUM_GIVES_NO_COUNT = Stop(
    Cause.PENDULUM_ENCODER,
    "the pendulum's encoder gave no count while the pendulum must have moved. "
    "Check its plug, and that it swings freely",
)


class ArmEncoderTest:
    """At a low voltage, a frozen encoder looks like a hand on the pendulum while friction holds the arm.

    A probe tells them apart: a voltage that ramps towards the cable's rest until the first count.
    """

    def __init__(self, residuals: Residuals, voltage_limit: float) -> None:
        self._residuals, self._may_probe = residuals, voltage_limit >= PROBE_VOLTS
        self.unseen = DeadReckoning(residuals)
        self.probe: float | None = None  # the voltage, while there is one
        self._doubtful = self._probed = False
        self._usual_load = self._usual_swing = self._driven_for = self._probing_for = 0.0
        self._speeds = (0.0, 0.0)  # of the last two steps with counts

    def follow(self, trusted: bool) -> None:
        """At every step, whether or not the test is on."""
        r = self._residuals
        change = abs(r.slow_swing.value - self._usual_swing)
        self._doubtful = change > DOUBTFUL_SWING + GRAVITY_ERROR * abs(r.slow_gravity.value)
        if r.arm_silent:
            self.unseen.advance(doubted=not trusted or self.probe is not None)
            self._driven_for += r.step * (abs(r.u) > DRIVEN)
            return
        self.unseen.restart()
        self._speeds = self._speeds[1], abs(r.rate)
        self._usual_load += r.step / USUAL_TIME * (r.load.value - self._usual_load)
        self._usual_swing += r.step / USUAL_TIME * (r.slow_swing.value - self._usual_swing)
        self.probe, self._driven_for = None, 0.0
        self._probed &= self._doubtful  # once for each touch of a hand

    def check(self) -> Stop | None:
        r = self._residuals
        if r.arm_silent < (ARM_SILENCE if max(self._speeds) > ABRUPT else SLOW_SILENCE):
            return None
        load, pendulum_counts = r.load.value - self._usual_load, r.pendulum_silent < DOUBT_TIME / 2
        if (
            abs(r.swing.value) > UNSEEN_SWING + GRAVITY_ERROR * abs(r.gravity.value)
            and min(abs(load), abs(r.load.value)) > UNSEEN_LOAD
            and (r.arm_silent > PENDULUM_SILENCE or abs(r.load.value) > r.most_held(math.copysign(1.0, load)))
            and load * r.swing.value * r.cos > 0
            and not r.pendulum_silent
        ):
            return ARM_MOVES_UNSEEN
        if self.probe is not None:
            self._probing_for += r.step
            self.probe -= math.copysign(PROBE_SLOPE * r.step, r.theta - r.rest)
            return ARM_GIVES_NO_COUNT if self._probing_for > PROBE_TIME else None
        if self._doubtful and pendulum_counts and not self._probed:
            self.start_probe()
        return None

    def start_probe(self) -> None:
        """If the arm has been driven for a while with no count."""
        if self._may_probe and self._driven_for > DOUBT_TIME and self.probe is None:
            self.probe, self._probing_for, self._probed = self._residuals.u, 0.0, True


class PendulumEncoderTest:
    """A hand can hold the pendulum still. But it gives a little when the arm shakes, and it hides no pull."""

    def __init__(self, residuals: Residuals) -> None:
        self._residuals = residuals
        self._least = self._most = 0.0

    def check(self) -> Stop | None:
        r = self._residuals
        shaking = r.shaking.value
        if r.pendulum_silent < PENDULUM_SILENCE:
            self._least = self._most = shaking
            return None
        self._least, self._most = min(self._least, shaking), max(self._most, shaking)
        load = r.load.value
        pulled = (
            r.peak_u > DRIVEN
            and abs(r.rate) > 1
            and abs(load) > r.most_held(math.copysign(1.0, load)) + r.peak_u
        )
        return PENDULUM_GIVES_NO_COUNT if pulled or self._most - self._least > SHAKEN else None
