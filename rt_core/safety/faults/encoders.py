"""The tests for a frozen arm or pendulum encoder. Each acts only while its encoder gives no count."""

import math

from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.faults.dead_reckoning import DeadReckoning
from qube_rt.rt_core.safety.faults.residuals import GRAVITY_ERROR, Residuals, Smoothed

ARM_SILENCE, PENDULUM_SILENCE = 0.018, 0.045  # s without a count, before an encoder is tested
ABRUPT, SLOW_SILENCE = 2.0, 0.035  # an arm below this many rad/s may pause for this many s as it reverses
UNSEEN_LOAD, UNSEEN_SWING = 1.8, 15.0  # V, rad/s²: residuals above both mean that the arm moves with no count
DOUBTFUL_SWING, DOUBT_TIME = 1.2, 0.25  # rad/s² of residual, and s driven with no count, that start a probe
USUAL_TIME = 0.3  # s: time constant of the residuals' baselines
DRIVEN = 0.02  # V above which the arm counts as driven
PROBE_SLOPE, PROBE_TIME = 30.0, 0.125  # V/s, s
PROBE_VOLTS = 1.0  # the lowest voltage limit that allows a probe
SHAKEN = 60.0  # rad/s²: a range of arm-induced acceleration that would move even a firmly held pendulum
LOAD_SWING, LOAD_SWINGS, LOAD_SMOOTHING = 2.0, 5, 0.03  # V from peak to peak, this many times; s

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

    A probe tells them apart: a test voltage that ramps towards the cable's rest angle until the first count.
    """

    def __init__(self, residuals: Residuals, voltage_limit: float) -> None:
        self._residuals, self._may_probe = residuals, voltage_limit >= PROBE_VOLTS
        self.unseen = DeadReckoning(residuals)
        self.probe: float | None = None  # the test voltage, while probing
        self._doubtful = self._probed = False
        self._baseline_load = self._baseline_swing = self._driven_for = self._probing_for = 0.0
        self._speeds = (0.0, 0.0)  # of the last two steps with counts

    def follow(self, trusted: bool) -> None:
        """Update the baselines and the dead reckoning. Call at every step, even if the test is off."""
        r = self._residuals
        change = abs(r.slow_swing.value - self._baseline_swing)
        self._doubtful = change > DOUBTFUL_SWING + GRAVITY_ERROR * abs(r.slow_gravity.value)
        if r.arm_silent:
            self.unseen.advance(doubted=not trusted or self.probe is not None)
            self._driven_for += r.step * (abs(r.u) > DRIVEN)
            return
        self.unseen.restart()
        self._speeds = self._speeds[1], abs(r.rate)
        self._baseline_load += r.step / USUAL_TIME * (r.load.value - self._baseline_load)
        self._baseline_swing += r.step / USUAL_TIME * (r.slow_swing.value - self._baseline_swing)
        self.probe, self._driven_for = None, 0.0
        self._probed &= self._doubtful  # once for each touch of a hand

    def check(self) -> Stop | None:
        r = self._residuals
        if r.arm_silent < (ARM_SILENCE if max(self._speeds) > ABRUPT else SLOW_SILENCE):
            return None
        load, pendulum_counts = r.load.value - self._baseline_load, r.pendulum_silent < DOUBT_TIME / 2
        if (
            abs(r.swing.value) > UNSEEN_SWING + GRAVITY_ERROR * abs(r.gravity.value)
            and min(abs(load), abs(r.load.value)) > UNSEEN_LOAD
            and (
                r.arm_silent > PENDULUM_SILENCE
                or abs(r.load.value) > r.max_static_load(math.copysign(1.0, load))
            )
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
        """Start the test voltage, if the arm has been driven for a while with no count."""
        if self._may_probe and self._driven_for > DOUBT_TIME and self.probe is None:
            self.probe, self._probing_for, self._probed = self._residuals.u, 0.0, True


class PendulumEncoderTest:
    """Tells a frozen encoder from a pendulum that is held still.

    A held one still moves a little when the arm shakes, and leaves no large unexplained torque on a moving arm.
    """

    def __init__(self, residuals: Residuals) -> None:
        self._residuals = residuals
        self._min_shaking = self._max_shaking = self._load_peak = 0.0
        self._load, self._load_swings = Smoothed(), 0

    def check(self) -> Stop | None:
        r = self._residuals
        shaking = r.shaking.value
        self._load.add(r.load.value, r.step / (r.step + LOAD_SMOOTHING))
        if r.pendulum_silent < PENDULUM_SILENCE:
            self._min_shaking = self._max_shaking = shaking
            self._load_peak, self._load_swings = self._load.value, 0
            return None
        if self._swings_unseen():
            return PENDULUM_GIVES_NO_COUNT
        self._min_shaking, self._max_shaking = (
            min(self._min_shaking, shaking),
            max(self._max_shaking, shaking),
        )
        load = r.load.value
        pulled = (
            r.peak_u > DRIVEN
            and abs(r.rate) > 1
            and abs(load) > r.max_static_load(math.copysign(1.0, load)) + r.peak_u
        )
        return PENDULUM_GIVES_NO_COUNT if pulled or self._max_shaking - self._min_shaking > SHAKEN else None

    def _swings_unseen(self) -> bool:
        """Whether the load on the arm keeps going to and fro. Shaking shows nothing if the pendulum reads level."""
        change = (self._load.value - self._load_peak) * (-1) ** self._load_swings
        if change < 0 or change > LOAD_SWING:
            self._load_peak = self._load.value
        self._load_swings += change > LOAD_SWING
        return bool(self._load_swings >= LOAD_SWINGS)
