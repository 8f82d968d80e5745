"""The arm's motion while its encoder gives no count, from the voltage and the pendulum."""

import math

from qube_rt.rt_core.safety.faults.residuals import Residuals

PENDULUM_WEIGHT = 2.0  # of its evidence against the voltage's, where it hangs or stands
FADING = (
    0.2  # s in which that weight fades under braking: a falling pendulum magnifies errors in its parameters
)
FORGETTING = (
    0.25  # s. Until the encoder is doubted, an arm that gives no count is more and more likely at rest
)
FASTEST = 40.0  # rad/s. A hand on the pendulum would otherwise drive the estimate without bound


class DeadReckoning:
    """`angle` and `rate` are what the arm has done beyond what its encoder shows."""

    def __init__(self, residuals: Residuals) -> None:
        self._residuals = residuals
        self.angle = self.rate = self._last_rate = self._lost_rate = self._doubted_for = 0.0

    def restart(self) -> None:
        """After a step with counts. The encoder may have stopped within it, so what it lost then is kept."""
        self._lost_rate, self._last_rate = self._last_rate - self._residuals.rate, self._residuals.rate
        self.angle = self.rate = self._doubted_for = 0.0

    def advance(self, doubted: bool) -> None:
        """After a step with none. Each residual gives the unseen acceleration, and the two are averaged."""
        r, rate = self._residuals, self.rate
        drag = rate * (r.damping + 2 * r.pendulum_inertia * r.sin * r.cos * r.pendulum_rate)
        by_arm = (r.load.raw - drag) / (r.arm_inertia + r.pendulum_inertia * r.sin**2)
        swing, lever = r.swing.raw - r.sin * r.cos * rate**2, r.lever * r.cos
        self._doubted_for += r.step * doubted
        weight = PENDULUM_WEIGHT * math.exp(-self._doubted_for / FADING)
        acceleration = (by_arm + weight * lever * swing) / (1 + weight * lever**2)
        keep = 1.0 if doubted else 1 - r.step / FORGETTING
        rate = keep * (rate + self._lost_rate + acceleration * r.step)
        self.rate = max(-FASTEST, min(FASTEST, rate))
        self.angle = keep * self.angle + self.rate * r.step
        self._lost_rate = self._last_rate = 0.0
