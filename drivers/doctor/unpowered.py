"""The checks that need no power: the software, stillness, and this computer's timing."""

import numpy as np

from qube_rt.drivers.encoders import RADIANS_PER_COUNT, counts_at_rest
from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.latency import LATENCY_SHARE, slow_link_remedy
from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.machine import MAX_SILENCE
from qube_rt.rt_core.timing.realtime import real_time

TIMING_TIME = 2.0  # s
MISSED_SHARE = 0.01


def check_sdk(rig: Rig) -> Check:
    if rig.simulated:
        return Check("SDK", "skip", "a simulated rig needs none")
    return Check("SDK", "pass", driver_kind(rig.driver).check_software())


def wait_until_still(connection: Connection) -> None:
    """For the simulator. A real rig's driver does this as it opens."""
    period = connection.setup.period
    counts_at_rest(
        lambda: [round(angle / RADIANS_PER_COUNT) for angle in connection.idle().angles],
        period,
        connection.setup.plant,
    )


def check_timing(rig: Rig, connection: Connection, measured: dict[str, float]) -> Check:
    pacer, period = connection.pacer, connection.setup.period
    if pacer.name == "virtual":
        return Check("timing", "skip", "time is virtual")
    ticks, elapsed = [], 0.0
    with real_time(pin=False) as granted:
        pacer.start()
        while elapsed < TIMING_TIME:
            (passed, late), woke_at = pacer.wait(), pacer.now()
            connection.driver.read(passed)
            connection.driver.write(0.0)
            ticks.append((passed, late, pacer.now() - woke_at))
            elapsed += passed * period
    periods, lateness, busy = np.transpose(ticks)
    measured["read_to_write"] = usual = float(np.median(busy))
    if usual > LATENCY_SHARE * period:
        finding = f"{usual * 1e3:.1f} ms from a read until its write is done, too slow for a period of {period * 1e3:g}"
        raise CheckFailed("latency", finding, slow_link_remedy(rig, usual))
    missed, due = int(periods.sum() - len(periods)), int(periods.sum())
    measured |= {"missed_share": missed / due, "lateness_max": float(lateness.max())}
    finding = (
        f"{missed} of {due} ticks missed at {period * 1e3:g} ms, and the worst wake-up was "
        f"{lateness.max() * 1e3:.2f} ms late; granted: {', '.join(granted) or 'no real-time priority'}"
    )
    if missed <= MISSED_SHARE * due and (periods * period + lateness).max() < MAX_SILENCE:
        return Check("timing", "pass", finding)
    remedy = "Close other programs, turn off power saving, and grant real-time priority (docs/safety.md)"
    return Check("timing", "fail", finding, remedy)
