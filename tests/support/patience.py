"""Keeps a test with real processes from asserting speed: a busy machine may pause any of them for a while.

A `paced` stand-in moves by one period at each read, however late that comes. The time-outs between processes,
which go by the wall clock, are lengthened here. benchmarks/guard_time.py measures them at their true values.
"""

import sys

PAUSE = 2.0  # s: the longest that is tolerated


def be_patient(device, set_attribute=setattr):
    if driver := sys.modules.get("qube_rt.drivers.quanser.driver"):
        set_attribute(driver.QuanserQube, "now", staticmethod(device.now))
    if guard := sys.modules.get("qube_rt.rt_core.safety.guard"):
        set_attribute(guard, "HEARTBEAT_TIMEOUT", 2 * PAUSE)
    if remote := sys.modules.get("qube_rt.sessions.remote"):
        set_attribute(remote, "MAX_SILENCE", PAUSE)
