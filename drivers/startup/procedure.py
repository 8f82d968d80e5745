"""The start-up in its order: the pulse, and then the centre."""

import logging

from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.startup.checks import CheckFailed
from qube_rt.drivers.startup.homing import CHECK, MOST_VOLTS, RECENTRE, bring_back, home
from qube_rt.drivers.startup.memory import Centre
from qube_rt.drivers.startup.mover import Mover
from qube_rt.drivers.startup.pulse import check_pulse
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

logger = logging.getLogger("qube_rt")

LEAST_REACH = 0.4  # share of the rig's hard_stop
OFF_CENTRE, USABLE = 0.5, 0.9  # rad; share of the arm's limit


def is_homed(rig: Rig) -> bool:
    return PLANTS[rig.plant].homed and rig.homing and driver_kind(rig.driver).homed


def start_up(rig: Rig, mover: Mover, centre: Centre | None) -> Centre:
    """Check the signs, the module and the encoders, and find where the first joint is to read 0, if not known."""
    try:
        if "pulse" not in rig.tests_off:
            list(check_pulse(rig, mover))
        if not is_homed(rig):  # friction keeps the disk from coming all the way back
            return Centre(mover.angle if mover.plant.is_rotor else 0.0, rig.limits.hard_stop, 0.0)
        if not centre:
            centre = _find_centre(rig, mover)
        elif abs(centre.angle + centre.rest) > OFF_CENTRE:
            logger.warning("Turning the arm back to its centre. Keep clear of it.")
            bring_back(mover, centre.angle + centre.rest)
        if abs(centre.rest) > USABLE * (limit := rig.limits.within(centre.reach).arm):
            finding = (
                f"the cable pulls the arm {abs(centre.rest):.2f} rad off centre, and its limit is ±{limit:g}"
            )
            raise CheckFailed(CHECK, finding, RECENTRE)
    except CheckFailed as failure:
        raise DeviceError(f"the rig failed its start-up check: {failure}") from None
    if abs(centre.rest) > OFF_CENTRE:
        logger.warning("The cable pulls the arm %.1f rad off centre. %s.", abs(centre.rest), RECENTRE)
    return centre


def _find_centre(rig: Rig, mover: Mover) -> Centre:
    logger.warning(
        "Homing: the arm slowly touches both its stops, for about 10 s. Keep clear of its whole circle."
    )
    travel = home(mover, MOST_VOLTS, 2 * rig.limits.hard_stop)  # farther would wind the cable up
    if travel.reach < LEAST_REACH * rig.limits.hard_stop:
        finding = f"the arm turns through only {2 * travel.reach:.2f} rad"
        remedy = "Clear its way. If its travel really is so short, lower limits.hard_stop and limits.arm"
        if not travel.found_both:
            remedy = "Raise limits.voltage, or centre it by hand and set homing = false in a rig file"
        raise CheckFailed(CHECK, finding, remedy)
    tried_all = travel.high.halted and travel.low.halted and rig.limits.voltage >= MOST_VOLTS
    return Centre(travel.centre, travel.reach, travel.rest - travel.centre, travel.found_both or tried_all)
