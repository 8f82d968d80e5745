"""Touching both hard stops, to learn how far the arm may go and whether it rests midway."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qube_rt.drivers.doctor.findings import REPAIR, Check, Unfit
from qube_rt.drivers.doctor.frozen import FrozenWatch
from qube_rt.drivers.doctor.mover import Hand, Mover
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety import Cause

SPEED = 1.0  # rad/s
STIFFNESS = 8.0  # 1/s, times the damping. The arm then yields enough to damp the pendulum too
PROGRESS, DWELL = 0.02, 0.6  # it has halted once it gains less than this many rad in this many s
LEG_TIMEOUT, SETTLING_TIME = 12.0, 2.5  # s
FARTHEST = 3.3  # rad: past this there is no stop, and the cable would wind up
APPROACH_TIME, ABRUPT_SPEED = 0.1, 0.75 * SPEED
SPARE_SHARE = 0.9  # of the voltage: an arm that halts on less has met a stop
OFF_CENTRE = 0.25  # rad: less than the room that braking leaves before a stop
EASING = 0.15  # V, beyond what friction can hold: a cable then pulls the arm back, and a stop does not
WELL_INSIDE = 0.85  # of the rig's hard_stop
LEAST_REACH = 1.0  # rad
RECENTRE = "Turn the plug of the pendulum's cable until the arm rests at the front, and check again"


class End(NamedTuple):
    angle: float
    is_stop: bool  # or else unproven: the cable, or a stop that the arm barely touched


class _Frozen(Exception):
    """The arm moves, and its encoder does not count."""


class _Homing:
    """The arm follows a slow target, which never gets further ahead than takes the whole voltage."""

    def __init__(self, mover: Mover, fitted: Mapping[str, float]) -> None:
        self.ends: list[End] = []
        self.came_back = self.frozen = False
        self._watch, self._dead_band = FrozenWatch(fitted), fitted["dead_band"]
        self._eased = mover.volts - EASING - 2 * fitted["coulomb"] * fitted["Rm"] / fitted["km"]
        self._volts, self._damping = mover.volts, mover.damping
        self._stiffness = STIFFNESS * mover.damping
        self._lead = (self._volts + self._damping * SPEED) / self._stiffness

    def __call__(self, hand: Hand) -> None:
        try:
            self._go_round(hand)
        except _Frozen:
            self.frozen = True

    def _go_round(self, hand: Hand) -> None:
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
        self._apply(hand, u := self._stiffness * (self._target - angle) - self._damping * rate)
        return float(u)

    def _apply(self, hand: Hand, u: float) -> None:
        if self._watch.moves_unseen(hand.now):
            raise _Frozen
        hand.apply(u)

    def _stays_when_eased(self, hand: Hand, side: float, reach: float) -> bool:
        if self._eased <= self._dead_band:  # friction alone might hold it
            return False
        gaps = []
        for _ in range(round(DWELL / hand.now.period)):
            self._apply(hand, side * self._eased)
            gaps.append(reach - side * hand.now.x[0])
        return bool(np.median(gaps) < PROGRESS)  # the swinging pendulum may lift it off for a moment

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
        is_stop = speed > ABRUPT_SPEED or pushes[approach].mean() < SPARE_SHARE * self._volts
        reach = float(reaches.max())
        return End(side * reach, bool(is_stop) or self._stays_when_eased(hand, side, reach))


def check_centre(rig: Rig, fitted: Mapping[str, float], mover: Mover, measured: dict[str, float]) -> Check:
    mover.perform(
        "arm centre", homing := _Homing(mover, {**measured, **fitted}), FARTHEST, expected=[Cause.ARM_LIMIT]
    )
    if homing.frozen:
        raise Unfit("arm centre", "the arm's encoder stopped counting while the arm moved", REPAIR)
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
    measured["clear_travel"] = clear = min(high.angle, -low.angle)
    if stops := [abs(end.angle) for end in homing.ends if end.is_stop]:
        measured["nearest_stop"] = min(stops)
    if homing.found_both:
        measured["arm_offset"] = offset = -(high.angle + low.angle) / 2
        finding = f"the stops are at {span}, so the arm's zero is {abs(offset):.2f} rad off centre"
        if abs(offset) > OFF_CENTRE:
            return Check("arm centre", "fail", finding, RECENTRE)
    elif stops and max(high.angle, -low.angle) - stops[0] > 2 * OFF_CENTRE:
        return Check("arm centre", "fail", f"the arm gets to {span}, so its zero is off centre", RECENTRE)
    if stops and min(stops) < WELL_INSIDE * rig.limits.hard_stop:
        finding = (
            f"the arm meets a stop after {min(stops):.2f} rad; the limits assume {rig.limits.hard_stop:g}"
        )
        remedy = f"Clear its way. {RECENTRE}. If its travel really is so short, lower limits.hard_stop and limits.arm"
        return Check("arm centre", "fail", finding, remedy)
    if homing.found_both:
        return Check("arm centre", "pass", finding)
    finding = (
        f"at {mover.volts:g} V the arm gets to {span}, where its cable may hide a stop, "
        f"so the limits are kept within {clear:.2f} rad"
    )
    return Check("arm centre", "skip", finding, "Centre it by eye before each run")
