"""The ordinary loop, turned inside out: whoever holds it calls for each tick."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple, Protocol

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.safety.causes import LIMIT_TRIPS, RIG_FAULTS, Cause
from qube_rt.rt_core.safety.machine import Mode

MAY_GO_ON = (Cause.FINISHED, Cause.LATE, *LIMIT_TRIPS)  # after any other, a real rig is not powered again


class Frame(NamedTuple):
    """`cause` is empty while the episode goes on."""

    x: list[float]
    applied: float
    cause: str = ""
    detail: str = ""


class Session(Protocol):
    def reset(self, seed: int) -> Frame: ...

    def step(self, u: float) -> Frame: ...

    def close(self) -> None: ...


class SteppedLoop:
    """`connect` gives the rig for a seed, at rest. `begin` opens an episode on it.

    The amplifier comes on at the first step, so a pause after `reset` is harmless.
    """

    def __init__(
        self,
        connect: Callable[[int], Connection],
        begin: Callable[[Connection], AbstractContextManager[Loop]],
    ) -> None:
        self._connect, self._begin = connect, begin
        self._episode = ExitStack()
        self._loop: Loop | None = None

    @property
    def powered(self) -> bool:
        return self._loop is not None and self._loop.safety.mode is not Mode.OFF

    def reset(self, seed: int) -> Frame:
        self.close()
        self._rig, self._loop = self._connect(seed), None
        self._frame = Frame(list(RateFilter[float]().update(self._rig.idle())), 0.0)
        return self._frame

    def step(self, u: float) -> Frame:
        if self._frame.cause:
            return self._frame
        first = self._loop is None
        loop = self._loop = self._loop or self._episode.enter_context(self._begin(self._rig))
        with loop.surviving_the_device():
            if loop.safety.mode is Mode.CONTROL:  # a stop may have come between episodes
                if first:
                    self._episode.enter_context(loop.powered())
                    loop.sense()
                loop.act(u)
                applied = loop.safety.applied
                self._frame = Frame(loop.sense().x.tolist(), applied)
                if loop.safety.mode is not Mode.CONTROL:
                    loop.act(math.nan)
        if loop.safety.mode is not Mode.CONTROL:
            self.stop(Cause.FINISHED, "")
        return self._frame

    def stop(self, cause: Cause, detail: str) -> None:
        """Brake and turn the motor off. An earlier cause stands."""
        if loop := self._loop:
            loop.safety.stop(cause, detail)
            with loop.surviving_the_device():
                self._episode.close()
            # The first fault, if there was one.
            stops = loop.safety.stops
            cause, detail = min(
                stops, key=lambda stop: (stop.cause not in RIG_FAULTS, stop.cause in MAY_GO_ON)
            )
            self._frame = self._frame._replace(cause=str(cause), detail=detail)

    def fault(self) -> Frame | None:
        """End any episode. Returns its last frame if a real rig must stay off after it."""
        self.close()
        return self._frame if self._loop and self._frame.cause not in MAY_GO_ON else None

    def close(self) -> None:
        self.stop(Cause.FINISHED, "the environment was reset or closed")
