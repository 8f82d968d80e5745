"""The wiring and limits that a fitted rig inherits from the rigs in its logs, since no fit can find those."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from qube_rt.models.physics.parameters import default_rig
from qube_rt.rt_core.rig import Limits, Rig

logger = logging.getLogger("qube_rt")

WIRING = ("card", "reversed", "homing", "tests_off")


def inherit(start: Rig, logged: Sequence[Rig]) -> Rig:
    """`start` with the logs' wiring where it states none of its own, and with the narrowest limits."""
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
    return replace(start, limits=Limits(**limits), **wiring)
