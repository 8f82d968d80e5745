"""A safety filter that keeps a one-joint plant in bounds when sampling, a push or a poor critic defeats the barrier."""

import math

from qube_rt.controllers.et_irl.settings import Problem
from qube_rt.controllers.swingup.clearance import SPEED_SHARE
from qube_rt.rt_core.protocols import Setup

ANGLE_MARGIN = 3  # counts
PROBED_MARGIN = 0.04  # extra margin while the probing input is on, as a share of each bound
AUTHORITY = 0.7  # the share of the largest input that braking may count on
RETURN_SHARE = 0.5  # of the speed allowed, for coming back from outside
REACTION = 3.0  # ticks over which excess speed is removed, or more on a plant that is slower than the Qube


class Fence:
    """Keeps the rate inside its bounds, and low enough to halt before the angle's."""

    def __init__(self, setup: Setup, problem: Problem, g: float, rate_margin: float, probed: bool) -> None:
        self._g, self._time = g, REACTION * setup.period * max(1.0, setup.plant.slowness) + setup.latency
        self._strongest = abs(g) * setup.limits.voltage
        share, speed = 1 - PROBED_MARGIN * probed, SPEED_SHARE * setup.limits.speed

        def within(bound: float, margin: float) -> float:
            return math.copysign(max(share * abs(bound) - margin, abs(bound) / 2), bound)

        sides = problem.lower, problem.bounds
        self._angles = [within(side[0], ANGLE_MARGIN * setup.plant.resolution[0]) for side in sides]
        self._rates = [max(-speed, min(speed, within(side[1], rate_margin))) for side in sides]
        self._return = RETURN_SHARE * min(-self._rates[0], self._rates[1])

    def __call__(self, angle: float, rate: float, f: float, u: float) -> float:
        """The input nearest to `u` that keeps the bounds, if the joint's own acceleration is `f`."""
        ahead = angle + rate * self._time
        slowest = max(self._rates[0], -self._speed(ahead - self._angles[0], f))
        fastest = min(self._rates[1], self._speed(self._angles[1] - ahead, -f))
        least, most = (((limit - rate) / self._time - f) / self._g for limit in (slowest, fastest))
        return max(least, min(most, u)) if self._g > 0 else min(least, max(most, u))

    def _speed(self, room: float, assisting: float) -> float:
        """The highest speed towards a bound that is `room` away. Past the bound it is negative."""
        braking = AUTHORITY * max(self._strongest + assisting, 0.1 * self._strongest)
        speed = min(math.sqrt(2 * braking * abs(room)), abs(room) / self._time)
        return speed if room > 0 else -min(speed, self._return)
