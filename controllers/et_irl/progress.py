"""Ending a training that drives the motor and learns nothing."""

from qube_rt.rt_core.errors import QubeError
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Observation

MAX_TRIPS = 3
ENOUGH = 2.0  # s, on the Qube, of usable motion between trips that count as progress


class NoProgress(QubeError):
    """Raised in a tick, so that the loop brakes as for any error of the controller's."""


class Progress:
    """Raises NoProgress after `timeout` seconds with no usable motion, or after repeated limit trips."""

    def __init__(self, timeout: float, plant: Plant) -> None:
        self._timeout, self._unit = timeout, plant.joint_units[0] or "units"
        self._t = self._seconds = self._idle = self._gained = 0.0
        self._trips, self._restarted = 0, False

    def restart(self) -> None:
        self._restarted = True

    def check(self, obs: Observation, seconds: float, cooling: bool) -> None:
        """`seconds` of usable motion are known so far. While `cooling`, the probe is off and none is expected."""
        if obs.t <= self._t:  # the start, or the warm-up before it
            self._seconds, self._idle = seconds, 0.0
        elif self._restarted:
            self._trips, self._gained = 1 if self._gained >= ENOUGH else self._trips + 1, 0.0
        gained = max(0.0, seconds - self._seconds)
        self._gained += gained
        self._idle = 0.0 if gained else self._idle + obs.period * (not cooling)
        self._t, self._seconds, self._restarted = obs.t, seconds, False
        if self._trips >= MAX_TRIPS:
            raise NoProgress(f"{MAX_TRIPS} limit trips in a row, with next to no usable motion between them")
        if self._idle > self._timeout:
            rate = obs.x[len(obs.x) // 2]
            raise NoProgress(
                f"no usable motion for {self._timeout:.3g} s, with the first joint now at {obs.x[0]:.3g} {self._unit} "
                f"and {rate:.3g} {self._unit}/s"
            )
