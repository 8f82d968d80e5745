"""How much latency a period tolerates, and what to do about more."""

import math

from qube_rt.drivers.kind import driver_kind
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.rig import Rig

LATENCY_SHARE = 0.7  # of a period. The rest is left for the controller
LONGEST_GOOD_PERIOD = 0.01  # s. With latency that needs a longer one, no period balances well


class SlowLink(DeviceError):
    """The rig's voltages would come too long after their readings."""


def slow_link_remedy(rig: Rig, latency: float) -> str:
    remedy = driver_kind(rig.driver).latency_remedy(rig)
    if (period := math.ceil(latency / LATENCY_SHARE * 1e3) / 1e3) <= LONGEST_GOOD_PERIOD:
        remedy += f". Or use --period {period:g}"
    return remedy
