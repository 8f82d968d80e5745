"""The start-up in its order: the pulse, and then the centre."""

import logging
import math
from collections.abc import Mapping

import numpy as np

from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.startup.checks import CheckFailed
from qube_rt.drivers.startup.homing import CHECK, MOST_VOLTS, RECENTRE, bring_back, home
from qube_rt.drivers.startup.memory import Centre
from qube_rt.drivers.startup.mover import Mover
from qube_rt.drivers.startup.pulse import check_pulse
from qube_rt.drivers.startup.stops import find_centre
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.mechanism.declaration import OUT_OF_BALANCE
from qube_rt.rt_core.mechanism.scales import NEGLIGIBLE, can_brake, slopes, smooth
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

logger = logging.getLogger("qube_rt")

LEAST_REACH = 0.4  # share of the rig's hard_stop
OFF_CENTRE, USABLE = 0.5, 0.9  # rad; share of the arm's limit


def is_homed(rig: Rig) -> bool:
    return PLANTS[rig.plant].homed and rig.homing and driver_kind(rig.driver).homed


def unsafe_to_drive(plant: Plant, parameters: Mapping[str, float]) -> str | None:
    """Why a real rig of this plant could not be zeroed, checked or stopped."""
    if plant.has_motor:
        return None
    if not can_brake(plant):
        return f"its input does not always push {plant.joints[0]} the same way, so nothing could brake it"
    poles = np.linalg.eigvals(slopes(plant, parameters, plant.rest)[0])
    moving = np.abs(plant.evaluate(plant.rest, 0.0, smooth(parameters))) * plant.time_scale**2 / plant.scales
    if poles.real.max() * plant.time_scale > NEGLIGIBLE or moving.max() > OUT_OF_BALANCE:
        return (
            "with no input it does not stay at its `rest`, where the encoders are zeroed and the motor is "
            "turned off. Declare as `rest` the positions in which it hangs or lies"
        )
    return None


def start_up(rig: Rig, mover: Mover, centre: Centre | None) -> Centre:
    """Check the signs, the module and the encoders, and find where the first joint is to read 0, if not known."""
    try:
        if "pulse" not in rig.tests_off:
            list(check_pulse(rig, mover))
        if not is_homed(rig):  # friction keeps the disk from coming all the way back
            free = mover.plant.is_rotor and rig.limits.hard_stop == math.inf and "pulse" not in rig.tests_off
            return Centre(mover.angle - mover.plant.rest[0] if free else 0.0, rig.limits.hard_stop, 0.0)
        if not mover.plant.has_motor:
            logger.warning("Homing: %s slowly touches both its stops. Keep clear.", mover.plant.joints[0])
            return find_centre(mover)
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
