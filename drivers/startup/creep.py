"""Turning the arm slowly, on as little voltage as its cable allows."""

import math

from qube_rt.drivers.startup.mover import VOLTS, Actuator, Mover
from qube_rt.rt_core.safety.faults.encoders import USUAL_TIME
from qube_rt.rt_core.safety.faults.residuals import GRAVITY_ERROR, Residuals

SLOW, FAST, ACCELERATION = 1.1, 3.0, 6.0  # rad/s where a stop may lie, and where none does; rad/s²
APPROACH_RATE, INTEGRAL_RATE = 3.0, 12.0  # 1/s
STEADYING = 4.0  # rad/s of arm speed per rad of swing. Following the pendulum damps it
ARRIVED, SETTLING_TIME, PARKING_TIME = 0.1, 0.4, 4.0  # rad, s, s
SILENCE = 0.025  # s with no count
UNEXPLAINED_SWING = 3.5  # rad/s² that an arm at a stop cannot give the pendulum
COUNTER_TIME = 0.05  # s of reverse voltage, to cancel the speed gained before a frozen encoder is detected


class EncoderFrozen(Exception):
    """The arm moves, and its encoder does not count."""


class Creep:
    """A PI loop on the arm's speed, within `volts`."""

    def __init__(self, actuator: Actuator, mover: Mover) -> None:
        self.actuator, self.volts, self._damping = actuator, min(VOLTS, mover.volts), mover.damping
        self.speed = self.holding = self.u = self._usual_swing = 0.0
        self._residuals = Residuals(mover.parameters, 0.0)

    @property
    def angle(self) -> float:
        return self.actuator.now.reading.angles[0]

    def move(self, speed: float, steady: bool = False) -> None:
        """For one tick. `speed` is taken up gradually, so as not to set the pendulum swinging."""
        now = self.actuator.now
        max_change = ACCELERATION * now.period
        self.speed += max(-max_change, min(max_change, speed - self.speed))
        error = self.speed + steady * STEADYING * math.sin(now.x[1] - math.pi) - now.x[2]
        holding = self.holding + INTEGRAL_RATE * self._damping * error * now.period
        self.holding = max(-self.volts, min(self.volts, holding))
        self.apply(self.holding + self._damping * error)

    def apply(self, u: float) -> None:
        """Apply `u` for one tick. Raises EncoderFrozen if the pendulum shows arm motion that the encoder does not."""
        now, r = self.actuator.now, self._residuals
        r.update(now.reading.angles[0], now.reading.angles[1], now.last_u, now.reading.dt)
        unexplained = abs(r.slow_swing.value - self._usual_swing) - GRAVITY_ERROR * abs(r.slow_gravity.value)
        if not r.arm_silent:
            self._usual_swing += now.period * (r.slow_swing.value - self._usual_swing) / USUAL_TIME
        elif r.arm_silent > SILENCE and unexplained > UNEXPLAINED_SWING and not r.pendulum_silent:
            self.actuator.hold(self.holding - math.copysign(self.volts, self.speed), COUNTER_TIME)
            raise EncoderFrozen
        self.u = max(-self.volts, min(self.volts, u))
        self.actuator.apply(self.u)

    def park(self, goal: float) -> bool:
        """Move to `goal`, through angles that are known to be clear. Returns whether the arm got there."""
        actuator, end = self.actuator, self.actuator.now.t + PARKING_TIME
        arrived = False
        while actuator.now.t < end:
            distance = goal - self.angle
            speed = min(FAST, math.sqrt(ACCELERATION * abs(distance)), APPROACH_RATE * abs(distance))
            self.move(math.copysign(speed, distance), steady=True)
            if not arrived and abs(distance) < ARRIVED:
                arrived, end = True, actuator.now.t + SETTLING_TIME
        return arrived
