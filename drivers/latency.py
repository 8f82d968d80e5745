"""How much latency a period bears, and what to do about more."""

import math
from pathlib import Path

from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.rig import Rig

LATENCY_SHARE = 0.7  # of a period. The rest is left for the controller
LONGEST_GOOD_PERIOD = 0.01  # s. Latency that needs a longer one spoils balancing at any period


class SlowLink(DeviceError):
    """The rig's voltages would come too long after their readings."""


def slow_link_remedy(rig: Rig, latency: float) -> str:
    remedy = "Use a USB port of the computer itself, with no hub or virtual machine between"
    if rig.simulated:
        remedy = "Lower the latency in the rig file"
    elif rig.driver == "serial":
        timer = f"/sys/bus/usb-serial/devices/{Path(rig.card).resolve().name}/latency_timer"
        remedy += (
            f". Set an FTDI adapter's latency timer to 1 ms: on Linux in {timer}, "
            "on Windows in Device Manager under the port's Advanced settings"
        )
    if (period := math.ceil(latency / LATENCY_SHARE * 1e3) / 1e3) <= LONGEST_GOOD_PERIOD:
        remedy += f". Or use --period {period:g}"
    return remedy
