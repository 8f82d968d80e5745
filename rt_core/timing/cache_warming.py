"""A dry run of the tick, on objects of its own, that refills the processor's caches.

After a sleep the caches are cold, and a tick takes several times as long as it does in a busy loop.
"""

import math
from collections.abc import Callable
from typing import Any

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import make_reference
from qube_rt.rt_core.log.recorder import Header, Recorder, tick_columns
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.protocols import Observation, Reading, Setup
from qube_rt.rt_core.timing.pacing import VirtualPacer


class _Dummy:
    """A driver with no device, and a controller that asks for nothing."""

    def __init__(self, setup: Setup) -> None:
        self._reading = Reading(setup.plant.rest[: len(setup.plant.joints)], 0.0, setup.period)

    def read(self, periods: int) -> Reading:
        return self._reading

    def step(self, obs: Observation) -> float:
        return float(obs.x.tolist()[0] * obs.x[0])

    def _nothing(self, *arguments: object) -> Any:
        pass

    enable = write = disable = close = reset = _nothing


class _NoRecorder(Recorder):
    def tick(self, row: object) -> None:
        pass


def rehearsal(rig: Connection) -> Callable[[], None]:
    """A function that runs one dummy tick, and touches neither the rig nor the real controller."""
    setup, dummy = rig.setup, _Dummy(rig.setup)
    header = Header(
        plant=setup.plant.name, period=setup.period, duration=None, columns=tick_columns(setup.plant)
    )
    dummy_rig = Connection(setup, dummy, VirtualPacer(), rig.brake)
    loop = Loop(dummy_rig, RateFilter[float](), make_reference(0.0), math.inf, _NoRecorder(header))
    return lambda: loop.act(loop.ask(dummy, loop.sense()))
