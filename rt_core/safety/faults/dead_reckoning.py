"""The arm's motion while its encoder gives no count, from the voltage and the pendulum."""

import math

from qube_rt.rt_core.safety.faults.residuals import Residuals

PENDULUM_WEIGHT = 2.0  # of the pendulum's residual against the arm's, when it is hanging or upright
WEIGHT_DECAY_TIME = (
    0.2  # s: that weight's decay time under braking, as a falling pendulum magnifies parameter errors
)
ESTIMATE_DECAY_TIME = (
    0.25  # s: the estimate's decay time while the encoder is trusted, as the arm is probably at rest
)
MAX_RATE = 40.0  # rad/s. A hand on the pendulum would otherwise drive the estimate without bound


class DeadReckoning:
    """Estimates `angle` and `rate`: the arm's motion beyond what its encoder shows."""

    def __init__(self, residuals: Residuals) -> None:
        self._residuals = residuals
        self.angle = self.rate = self._last_rate = self._lost_rate = self._doubted_for = 0.0

    def restart(self) -> None:
        """Call after a step with counts. The encoder may have frozen within it, so the drop in rate is kept."""
        self._lost_rate, self._last_rate = self._last_rate - self._residuals.rate, self._residuals.rate
        self.angle = self.rate = self._doubted_for = 0.0

    def advance(self, doubted: bool) -> None:
        """Call after a step with no count. Integrates a weighted mean of the accelerations that the residuals imply."""
        r, rate = self._residuals, self.rate
        drag = rate * (r.damping + 2 * r.pendulum_inertia * r.sin * r.cos * r.pendulum_rate)
        by_arm = (r.load.raw - drag) / (r.arm_inertia + r.pendulum_inertia * r.sin**2)
        swing, lever = r.swing.raw - r.sin * r.cos * rate**2, r.lever * r.cos
        self._doubted_for += r.step * doubted
        weight = PENDULUM_WEIGHT * math.exp(-self._doubted_for / WEIGHT_DECAY_TIME)
        acceleration = (by_arm + weight * lever * swing) / (1 + weight * lever**2)
        keep = 1.0 if doubted else 1 - r.step / ESTIMATE_DECAY_TIME
        rate = keep * (rate + self._lost_rate + acceleration * r.step)
        self.rate = max(-MAX_RATE, min(MAX_RATE, rate))
        self.angle = keep * self.angle + self.rate * r.step
        self._lost_rate = self._last_rate = 0.0
