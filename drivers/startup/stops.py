"""Homing for a plant that is no Qube: its first joint creeps to each stop, under the fault detector."""

import math

from qube_rt.drivers.startup.checks import CheckFailed
from qube_rt.drivers.startup.memory import Centre
from qube_rt.drivers.startup.mover import Actuator, Mover

CHECK = "centre"
# Lengths are in the first joint's scale, and times in the plant's time scale.
SPEED, GATHERING = 0.05, 3.0  # and the time in which it is taken up
INTEGRAL_RATE, APPROACH_RATE, BREAKAWAY = (
    0.8,
    0.2,
    4.0,
)  # the last is the time in which a stalled input rises fully
PRESSING = 2 / 3  # of the mover's largest input
PROGRESS, DWELL = 0.01, 1.5  # it has halted if the full input gains less than this in this time
OVERRUN, LEAST_REACH = 1.25, 0.4  # the longest and the shortest travel, as shares of what the limits say
ARRIVED = 0.03


class _Search:
    """A PI loop on the first joint's speed."""

    def __init__(self, mover: Mover) -> None:
        self._mover, self._plant, self._most = mover, mover.plant, PRESSING * mover.volts
        self._scale, self._time = mover.plant.scales[0], mover.plant.time_scale
        self._top, self._span = SPEED * self._scale / self._time, 2 * OVERRUN * mover.limits.hard_stop
        self._speed = self._holding = 0.0
        self.ends: list[float] = []
        self.centre: Centre | None = None

    def __call__(self, actuator: Actuator) -> None:
        self._actuator, start = actuator, actuator.now.reading.angles[0]
        for side in (1.0, -1.0):
            if (end := self._seek(side)) is None:
                return
            self.ends.append(end)
        (high, low), rest = self.ends, self._plant.rest[0]
        middle = (high + low) / 2
        goal = max(low, min(high, middle + rest)) if 0 in self._plant.cyclic else start
        if self._park(goal):
            self.centre = Centre(middle, (high - low) / 2, goal - middle - rest)

    @property
    def _position(self) -> float:
        return self._actuator.now.reading.angles[0]

    def _move(self, speed: float) -> bool:
        """For one tick. Returns whether the input is at its limit."""
        now, damping, step = self._actuator.now, self._mover.damping, self._mover.period / self._time
        change = self._top * step / GATHERING
        self._speed += max(-change, min(change, speed - self._speed))
        rate = now.x[len(self._plant.joints)]
        self._holding += INTEGRAL_RATE * damping * (self._speed - rate) * step
        if abs(rate) < abs(self._speed) / 10 and self._speed == speed:
            self._holding += math.copysign(self._most * step / BREAKAWAY, speed * damping)
        self._holding = max(-self._most, min(self._most, self._holding))
        u = self._holding + damping * (self._speed - rate)
        self._actuator.apply(max(-self._most, min(self._most, u)))
        return bool(abs(u) >= self._most)

    def _seek(self, side: float) -> float | None:
        start = best = farthest = side * self._position
        pressed_for, end = 0.0, self._actuator.now.t + 2 * self._span / self._top + 20 * self._time
        progress = max(PROGRESS * self._scale, 3 * self._plant.resolution[0])
        while pressed_for < DWELL * self._time:
            if farthest > start + self._span or self._actuator.now.t > end:
                return None
            pressed_for += self._mover.period * self._move(side * self._top)
            if (farthest := max(farthest, side * self._position)) > best + progress:
                best, pressed_for = farthest, 0.0
        self._speed = self._holding = 0.0
        return side * farthest

    def _park(self, goal: float) -> bool:
        end = self._actuator.now.t + 2 * self._span / self._top + 20 * self._time
        near = max(ARRIVED * self._scale, 3 * self._plant.resolution[0])
        while abs(distance := goal - self._position) > near and self._actuator.now.t < end:
            self._move(max(-self._top, min(self._top, APPROACH_RATE * distance / self._time)))
        return abs(distance) <= near


def find_centre(mover: Mover) -> Centre:
    """Touch both stops, and park at the plant's rest."""
    search, name, hard_stop = _Search(mover), mover.plant.joints[0], mover.limits.hard_stop
    mover.perform(CHECK, search, tests_off=("contact",))
    if len(search.ends) < 2:
        finding = f"{name} met no stop within {2 * OVERRUN * hard_stop:.3g}"
        raise CheckFailed(
            CHECK, finding, "Check the plant's `hard_stop`, or centre it by hand with homing = false"
        )
    if (span := search.ends[0] - search.ends[1]) < 2 * LEAST_REACH * hard_stop:
        remedy = "Clear its way. If its travel really is so short, lower limits.hard_stop and limits.arm"
        raise CheckFailed(CHECK, f"{name} moves through only {span:.3g}", remedy)
    if not search.centre:
        raise CheckFailed(CHECK, f"{name} did not come back", "Check that it moves freely")
    return search.centre
