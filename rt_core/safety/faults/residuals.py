"""What the equations leave unexplained of the measured motion: one residual for each joint.

A frozen arm encoder shows in both. A blocked arm shows only in the arm's, and a hand on the pendulum only in
the pendulum's.
"""

import math
from collections.abc import Mapping

from qube_rt.rt_core.plant import GRAVITY

SHORTEST_STEP = 0.0075  # s. Shorter ticks are merged, or one count would be a huge acceleration
LONGEST_STEP = 0.035  # s. Across a longer gap, finite differences are not used
# Time constants in s: of the two filters, and of the voltage's peak.
FAST, SLOW, PEAK_DECAY_TIME = 0.012, 0.06, 0.06

# How far a healthy rig, modified or not, may be from its parameters.
FRICTION = 1.0  # V that the dead band and friction may hold
DISK_HELD = 2.2  # V against which a hand may hold the disk, if the voltage limit is well above that
CABLE, CABLE_REST = 2.4, 0.5  # V/rad of the stiffest cable; rad by which its rest angle may be off
PULL_ERROR, GRAVITY_ERROR = 1.2, 0.35  # relative errors, with a weight at the tip and a weak motor


class Smoothed:
    """A signal, and its `value` after two first-order lags."""

    __slots__ = ("_first", "raw", "value")

    def __init__(self) -> None:
        self.raw = self._first = self.value = 0.0

    def add(self, raw: float, share: float) -> None:
        self.raw = raw
        self._first = first = self._first + share * (raw - self._first)
        self.value += share * (first - self.value)


class Residuals:
    """Torques on the arm are given as equivalent voltages. The disk is an arm with no pendulum.

    Attributes:
        load: The arm's residual, in V: the cable, friction, the dead band or a hard stop.
        pull: The pendulum's modelled torque on the arm, in V.
        swing: The pendulum's residual, in rad/s².
        gravity, shaking: The pendulum's modelled acceleration due to its weight, and due to the arm's motion.
        arm_silent, pendulum_silent: The seconds since each encoder last counted.
    """

    def __init__(self, p: Mapping[str, float], rest: float, voltage_limit: float = math.inf) -> None:
        volts = p["Rm"] / p["km"]  # for each N m
        weight_moment, pivot_inertia = p.get("mp", 0.0) * p.get("l", 0.0), p.get("Jp", math.inf)
        self.has_pendulum, self.rest = "Jp" in p, rest
        self._disk_held = min(DISK_HELD, max(FRICTION, 0.9 * voltage_limit))
        self.arm_inertia = volts * p.get("Jr", p.get("J", 0.0))
        self.pendulum_inertia = volts * p.get("Jp", 0.0)
        self.damping = p["km"] + volts * p.get("br", p.get("b", 0.0))
        self.lever = weight_moment * p.get("r", 0.0) / pivot_inertia  # α'' for each θ'', when upright
        self._frequency_squared = GRAVITY * weight_moment / pivot_inertia
        self.load, self.pull, self.swing, self.gravity, self.shaking = (Smoothed() for _ in range(5))
        self.slow_swing, self.slow_gravity = Smoothed(), Smoothed()
        self.step = self.rate = self.pendulum_rate = self.u = self.peak_u = self.sin = self.cos = 0.0
        self.arm_silent = self.pendulum_silent = self._elapsed = self._impulse = self._last_span = 0.0
        self.theta = self._alpha = math.nan

    def update(self, theta: float, alpha: float, u: float, dt: float) -> bool:
        """Take a reading, and the voltage applied before it. Returns whether the residuals were updated."""
        span, impulse = self._elapsed + dt, self._impulse + u * dt
        if span < SHORTEST_STEP:
            self._elapsed, self._impulse = span, impulse
            return False
        self._elapsed = self._impulse = 0.0
        rate, pendulum_rate, u = (theta - self.theta) / span, (alpha - self._alpha) / span, impulse / span
        self.arm_silent = 0.0 if rate else self.arm_silent + span
        self.pendulum_silent = 0.0 if pendulum_rate else self.pendulum_silent + span
        if span > LONGEST_STEP or math.isnan(rate):
            span = self.arm_silent = self.pendulum_silent = 0.0
        if usable := bool(span and self._last_span):
            self._update_residuals(rate, pendulum_rate, u, (span + self._last_span) / 2)
        self.theta, self._alpha, self._last_span = theta, alpha, span
        self.rate, self.pendulum_rate, self.u = rate, pendulum_rate, u
        return usable

    def max_static_load(self, side: float) -> float:
        """The largest load, in V, that friction and the cable could explain in the direction `side`."""
        if not self.has_pendulum:
            return self._disk_held
        return FRICTION + CABLE * max(0.0, side * (self.theta - self.rest) + CABLE_REST)

    def _update_residuals(self, rate: float, pendulum_rate: float, u: float, step: float) -> None:
        """Evaluate the model at the previous reading, by central differences, and filter the residuals."""
        self.step = step
        self.sin, self.cos = s, c = math.sin(self._alpha), math.cos(self._alpha)
        v, w = (rate + self.rate) / 2, (pendulum_rate + self.pendulum_rate) / 2
        arm, pendulum = (rate - self.rate) / step, (pendulum_rate - self.pendulum_rate) / step
        pull = self.pendulum_inertia * (
            self.lever * (c * pendulum - s * w * w) - s * (s * arm + 2 * c * v * w)
        )
        gravity, shaking = self._frequency_squared * s, c * (self.lever * arm + s * v * v)
        swing = pendulum - gravity - shaking
        fast, slow = step / (step + FAST), step / (step + SLOW)
        self.load.add((u + self.u) / 2 + pull - self.arm_inertia * arm - self.damping * v, fast)
        self.pull.add(pull, fast)
        self.swing.add(swing, fast)
        self.gravity.add(gravity, fast)
        self.shaking.add(shaking, fast)
        self.slow_swing.add(swing, slow)
        self.slow_gravity.add(gravity, slow)
        self.peak_u = max(abs(u), self.peak_u * (1 - step / PEAK_DECAY_TIME))
