"""Judging what homing finds: how far the arm may go, and whether it rests midway."""

from collections.abc import Mapping

from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.drivers.startup.homing import CHECK, RECENTRE, home
from qube_rt.drivers.startup.mover import Mover
from qube_rt.rt_core.rig import Rig

FARTHEST = 3.3  # rad: past this a centred arm has no stop, and the cable would wind up
OFF_CENTRE = 0.25  # rad: less than the room that braking leaves before a stop
EASING = 0.15  # V taken off, beyond friction. A cable then pulls the arm back, while at a stop it stays
WELL_INSIDE = 0.85  # of the rig's hard_stop
LEAST_REACH = 1.0  # rad
AGAIN = f"{RECENTRE}, and check again"


def check_centre(rig: Rig, fitted: Mapping[str, float], mover: Mover, measured: dict[str, float]) -> Check:
    eased = mover.volts - EASING - 2 * fitted["coulomb"] * fitted["Rm"] / fitted["km"]
    travel = home(mover, mover.volts, FARTHEST, eased if eased > fitted["dead_band"] else 0.0)
    ends = high, low = travel.high, travel.low
    if not (high.halted and low.halted):
        raise CheckFailed(
            CHECK, "the arm met no stop on one side", f"Check that the module sits firmly. {AGAIN}"
        )
    span = f"{low.angle:+.2f} and {high.angle:+.2f} rad"
    if min(high.angle, -low.angle) < LEAST_REACH:
        raise CheckFailed(CHECK, f"the arm gets only to {span}", f"Clear its way. {AGAIN}")
    measured["clear_travel"] = clear = min(high.angle, -low.angle)
    if stops := [abs(end.angle) for end in ends if end.is_stop]:
        measured["nearest_stop"] = min(stops)
    if travel.found_both:
        measured["arm_offset"] = -travel.centre
        finding = f"the stops are at {span}, so the arm rests {abs(travel.centre):.2f} rad off centre"
        if abs(travel.centre) > OFF_CENTRE:
            return Check(CHECK, "fail", finding, AGAIN)
    elif stops and max(high.angle, -low.angle) - stops[0] > 2 * OFF_CENTRE:
        return Check(CHECK, "fail", f"the arm gets to {span}, so it rests off centre", AGAIN)
    if stops and min(stops) < WELL_INSIDE * rig.limits.hard_stop:
        finding = (
            f"the arm meets a stop after {min(stops):.2f} rad; the limits assume {rig.limits.hard_stop:g}"
        )
        remedy = (
            f"Clear its way. {AGAIN}. If its travel really is so short, lower limits.hard_stop and limits.arm"
        )
        return Check(CHECK, "fail", finding, remedy)
    if travel.found_both:
        return Check(CHECK, "pass", finding)
    finding = (
        f"at {mover.volts:g} V the arm gets to {span}, where its cable may hide a stop, "
        f"so the limits are kept within {clear:.2f} rad"
    )
    return Check(CHECK, "skip", finding)
