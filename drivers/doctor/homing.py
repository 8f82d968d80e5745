"""Touching both hard stops, to learn how far the arm may go and whether it rests midway."""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.drivers.doctor.findings import Check, Unfit
from qube_rt.drivers.doctor.mover import Hand, Mover
from qube_rt.rt_core.safety import Cause

SPEED = 1.0  # rad/s
STIFFNESS = 8.0  # 1/s, times the damping. The arm then yields enough to damp the pendulum too
PROGRESS, DWELL = 0.02, 0.6  # it has halted once it gains less than this many rad in this many s
LEG_TIMEOUT, SETTLING_TIME = 12.0, 2.5  # s
FARTHEST = 3.3  # rad: past this there is no stop, and the cable would wind up
APPROACH_TIME, ABRUPT_SPEED = 0.1, 0.75 * SPEED
OFF_CENTRE = 0.25  # rad: less than the room that braking leaves before a stop
LEAST_REACH = 1.0  # rad
RECENTRE = "Turn the plug of the pendulum's cable until the arm rests at the front, and check again"


class End(NamedTuple):
    angle: float
    is_stop: bool  # or else the cable held the arm back


class _Homing:
    """The arm follows a slow target, which never gets further ahead than takes the whole voltage."""

    def __init__(self, mover: Mover) -> None:
        self.ends: list[End] = []
        self.came_back = False
        self._volts, self._damping = mover.volts, mover.damping
        self._stiffness = STIFFNESS * mover.damping
        self._lead = (self._volts + self._damping * SPEED) / self._stiffness

    def __call__(self, hand: Hand) -> None:
        self._target = hand.now.x[0]
        for side in (1.0, -1.0):
            if end := self._feel(hand, side):
                self.ends.append(end)
        centre = sum(end.angle for end in self.ends) / 2 if self.found_both else 0.0
        deadline = hand.now.t + abs(centre - self._target) / SPEED + SETTLING_TIME
        while hand.now.t < deadline:
            self._follow(hand, centre)
        self.came_back = abs(hand.now.x[0] - centre) * self._stiffness < self._volts

    @property
    def found_both(self) -> bool:
        return [end.is_stop for end in self.ends] == [True, True]

    def _follow(self, hand: Hand, goal: float) -> float:
        angle, rate, step = hand.now.x[0], hand.now.x[2], SPEED * hand.now.period
        target = self._target + min(max(goal - self._target, -step), step)
        self._target = min(max(target, angle - self._lead), angle + self._lead)
        hand.apply(u := self._stiffness * (self._target - angle) - self._damping * rate)
        return float(u)

    def _feel(self, hand: Hand, side: float) -> End | None:
        """None if the time ran out."""
        rows, start = [], hand.now.t
        best, gained_at = -math.inf, start + self._lead / SPEED  # the target first has to come round
        while (t := hand.now.t) < gained_at + DWELL:
            if t > start + LEG_TIMEOUT:
                return None
            if (reach := side * hand.now.x[0]) > best + PROGRESS:
                best, gained_at = reach, max(t, gained_at)
            rows.append((t, reach, side * self._follow(hand, side * math.inf)))
        times, reaches, pushes = np.transpose(rows)
        arrival = times[np.argmax(reaches > reaches.max() - PROGRESS)]
        approach = (times > arrival - APPROACH_TIME) & (times <= arrival)
        speed = np.ptp(np.interp([arrival - APPROACH_TIME, arrival], times, reaches)) / APPROACH_TIME
        # The cable halts the arm gradually, and only once the voltage has run out.
        is_stop = speed > ABRUPT_SPEED or pushes[approach].mean() < 0.9 * self._volts
        return End(side * float(reaches.max()), bool(is_stop))


def check_centre(mover: Mover, measured: dict[str, float]) -> Check:
    mover.perform("arm centre", homing := _Homing(mover), FARTHEST, expected=[Cause.ARM_LIMIT])
    if len(homing.ends) < 2:
        finding = f"the arm met no stop within {FARTHEST:g} rad and {LEG_TIMEOUT:g} s"
        raise Unfit("arm centre", finding, f"Check that the module sits firmly. {RECENTRE}")
    high, low = homing.ends
    span = f"{low.angle:+.2f} and {high.angle:+.2f} rad"
    if min(high.angle, -low.angle) < LEAST_REACH:
        raise Unfit("arm centre", f"the arm gets only to {span}", f"Clear its way. {RECENTRE}")
    if not homing.came_back:
        raise Unfit(
            "arm centre", "the arm did not come back, or its encoder stopped", "Check that it turns freely"
        )
    if stops := [abs(end.angle) for end in homing.ends if end.is_stop]:
        measured["nearest_stop"] = min(stops)
    if homing.found_both:
        measured["arm_offset"] = offset = -(high.angle + low.angle) / 2
        finding = f"the stops are at {span}, so the arm's zero is {abs(offset):.2f} rad off centre"
        if abs(offset) > OFF_CENTRE:
            return Check("arm centre", "fail", finding, RECENTRE)
        return Check("arm centre", "pass", finding)
    if stops and max(high.angle, -low.angle) - stops[0] > 2 * OFF_CENTRE:
        return Check("arm centre", "fail", f"the arm gets to {span}, so its zero is off centre", RECENTRE)
    finding = f"at {mover.volts:g} V the arm gets to {span}, and its cable keeps it from touching both stops"
    return Check("arm centre", "skip", finding, "Centre it by eye before each run")
