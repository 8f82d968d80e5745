"""The wiring, limits and masses that a fitted rig inherits from the rigs in its logs, since no fit can find those."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from qube_rt.models.physics.parameters import default_rig
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Limits, Rig

logger = logging.getLogger("qube_rt")

WIRING = ("card", "reversed", "homing", "tests_off")


def inherit(start: Rig, logged: Sequence[Rig]) -> Rig:
    """`start` with the logs' wiring and masses where it states none of its own, and with the narrowest limits."""
    if not logged:
        return start
    usual, wiring = default_rig(start.plant), {}
    for name in WIRING:
        if getattr(start, name) != getattr(usual, name):
            continue
        if len(found := {getattr(rig, name) for rig in logged if not rig.simulated or rig.reversed}) > 1:
            logger.warning(
                "The logs differ in `%s`, so the fitted rig leaves that out. Set it in the file.", name
            )
        elif found:
            wiring[name] = found.pop()
    rigs = [*logged, start] if start.limits != usual.limits else logged
    limits = {name: min(getattr(rig.limits, name) for rig in rigs) for name in Limits.__struct_fields__}
    parameters = _told(start, logged) if start.parameters == usual.parameters else start.parameters
    return replace(start, parameters=parameters, limits=Limits(**limits), **wiring)


def _told(start: Rig, logged: Sequence[Rig]) -> dict[str, float]:
    """The logs' parameters, if they differ from `start` in those that a fit holds, as they do with a tip mass."""
    held = PLANTS[start.plant].default("fit.held", ())
    own, *found = (tuple(rig.parameters.get(name) for name in held) for rig in (start, *logged))
    if len(set(found)) > 1:
        logger.warning("The logs' rigs differ in %s, so the fit holds the usual values.", " or ".join(held))
    if len(set(found)) > 1 or found[0] == own:
        return start.parameters
    return {name: logged[0].parameters.get(name, value) for name, value in start.parameters.items()}
