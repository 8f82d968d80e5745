"""Touching both hard stops, to learn where the arm's centre is and how far it may go."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qube_rt.drivers.startup.checks import REPAIR, CheckFailed
from qube_rt.drivers.startup.creep import APPROACH_RATE, FAST, SLOW, Creep, EncoderFrozen
from qube_rt.drivers.startup.mover import Actuator, Mover
from qube_rt.rt_core.rig import MAX_TRAVEL

CHECK = "arm centre"
MOST_VOLTS = 4.5  # under the card's stall warning
MORE_VOLTS = 0.15  # the step by which the voltage limit rises against a stiff cable
PROGRESS, DWELL = 0.03, 0.25  # the arm has halted if full voltage gains under this many rad in this many s
LEG_TIMEOUT = 12.0  # s
MARGIN = 0.25  # rad: the arm has slowed down this far before any angle that it has not yet visited
APPROACH_TIME, ABRUPT_SPEED = 0.1, 0.75 * SLOW
SPARE_SHARE = 0.9  # of the voltage: an arm that halts on less has met a stop
EASING_TIME = 0.6  # s
PULLED = 0.15  # V: a pull of the cable that is too strong for friction to hold
RECENTRE = "Turn the plug of the pendulum's cable until the arm rests at the front"


class End(NamedTuple):
    """The farthest that the arm has been on one side."""

    angle: float
    halted: bool
    is_stop: bool  # if not, it may be the cable, or a stop that the arm barely touched


class Travel(NamedTuple):
    """Angles are from where the arm started. It may go `reach` each side of `centre`, and is left at `rest`."""

    high: End
    low: End
    centre: float
    reach: float
    rest: float

    @property
    def found_both(self) -> bool:
        return self.high.is_stop and self.low.is_stop


class _Homing:
    def __init__(self, mover: Mover, most_volts: float, farthest: float, eased: float) -> None:
        self._mover, self._most_volts, self._farthest, self._eased = mover, most_volts, farthest, eased
        self._cruising: list[tuple[float, float, float]] = []  # angle, direction and voltage

    def __call__(self, creep: Creep) -> tuple[Travel, bool]:
        """Find both ends and park. Returns the travel, and whether the arm got to its parking angle."""
        self._creep, start, hard_stop = creep, creep.angle, self._mover.limits.hard_stop
        high = self._seek_stop(1.0, start, self._farthest)
        farthest = 2 * MAX_TRAVEL + MARGIN - high.angle if high.is_stop else hard_stop
        low = self._seek_stop(-1.0, start, farthest)
        reach, centre = (high.angle - low.angle) / 2, (high.angle + low.angle) / 2
        if reach > hard_stop and not (high.halted and low.halted):  # then it may stay near its start
            reach, centre = hard_stop, max(low.angle + hard_stop, min(high.angle - hard_stop, 0.0))
        # A cable that pulls hard has put the arm where it started. On a slack one it stays anywhere.
        travel = Travel(high, low, centre, reach, 0.0 if self._stiffness() * abs(centre) > PULLED else centre)
        return travel, creep.park(travel.rest)

    def _seek_stop(self, side: float, start: float, farthest: float) -> End:
        creep, actuator, rows = self._creep, self._creep.actuator, []
        best, holding = side * creep.angle, creep.holding
        saturated_for, end = 0.0, actuator.now.t + LEG_TIMEOUT
        while saturated_for < DWELL and (reach := side * creep.angle) < farthest and actuator.now.t < end:
            if reach > best + PROGRESS:
                # A stop would not have given way, so this is the cable.
                if saturated_for > APPROACH_TIME / 4 and reach > side * start:
                    creep.volts = min(creep.volts + MORE_VOLTS, self._most_volts)
                best, holding, saturated_for = reach, creep.holding, 0.0
                if creep.speed == side * SLOW:
                    self._cruising.append((creep.angle, side, creep.u))
            creep.move(side * max(SLOW, min(FAST, SLOW + APPROACH_RATE * (side * start - reach - MARGIN))))
            saturated_for += actuator.now.period * (side * creep.u >= creep.volts)
            rows.append((actuator.now.t, side * creep.angle, side * creep.u))
        times, reaches, voltages = np.transpose(rows or [(0.0, best, 0.0)])
        reach = float(reaches.max())
        if saturated_for < DWELL:
            return End(side * reach, halted=False, is_stop=False)
        arrival = times[np.argmax(reaches > reach - PROGRESS)]
        approach = (times > arrival - APPROACH_TIME) & (times <= arrival)
        speed = np.ptp(np.interp([arrival - APPROACH_TIME, arrival], times, reaches)) / APPROACH_TIME
        # The cable halts the arm gradually, and only once the voltage has run out.
        is_stop = speed > ABRUPT_SPEED or voltages[approach].mean() < SPARE_SHARE * self._most_volts
        is_stop = bool(is_stop) or self._stays_when_eased(side, reach)
        creep.speed, creep.holding = 0.0, holding
        return End(side * reach, halted=True, is_stop=is_stop)

    def _stays_when_eased(self, side: float, reach: float) -> bool:
        gaps = []
        for _ in range(round(EASING_TIME / self._creep.actuator.now.period) if self._eased else 0):
            self._creep.apply(side * self._eased)
            gaps.append(reach - side * self._creep.angle)
        return bool(gaps and np.median(gaps) < PROGRESS)  # the swinging pendulum may lift it off for a moment

    def _stiffness(self) -> float:
        """The cable's stiffness in V/rad, fitted to the voltages at constant speed."""
        angles, sides, volts = np.reshape(self._cruising, (-1, 3)).T
        return float(np.linalg.lstsq(np.column_stack([angles, sides, sides**2]), volts, rcond=None)[0][0])


def home(mover: Mover, most_volts: float, farthest: float, eased: float = 0.0) -> Travel:
    """Find the arm's travel, seeking the first stop no farther than `farthest` rad.

    If `eased` is given, a doubtful stop is tested at that lower voltage, at which a cable would pull the arm back.
    """
    most_volts, results = min(most_volts, mover.limits.voltage), []
    homing = _Homing(mover, most_volts, farthest, eased)
    _creep(mover, most_volts, lambda creep: results.append(homing(creep)))
    travel, came_back = results[0]
    if not came_back:
        raise CheckFailed(
            CHECK, "the arm did not come back, or its encoder stopped", "Check that it turns freely"
        )
    return travel


def bring_back(mover: Mover, goal: float) -> None:
    _creep(mover, mover.volts, lambda creep: creep.park(goal))


def _creep(mover: Mover, volts: float, movement: Callable[[Creep], object]) -> None:
    frozen = False

    def move(actuator: Actuator) -> None:
        nonlocal frozen
        try:
            movement(Creep(actuator, mover))
        except EncoderFrozen:
            frozen = True

    mover.perform(CHECK, move, math.inf, volts=volts)
    if frozen:
        finding = "the arm's encoder stopped counting while the arm moved, or something touched the pendulum"
        raise CheckFailed(CHECK, finding, REPAIR)
