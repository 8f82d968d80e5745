"""The ordinary loop, advanced one tick at a time by its caller."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple, Protocol

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.safety.causes import TOLERATED_IN_GYMNASIUM, Cause, fatal_stop, main_stop
from qube_rt.rt_core.safety.machine import Mode


class StepResult(NamedTuple):
    """The state, and the input that led to it. `cause` is empty while the episode goes on."""

    x: list[float]
    applied: float
    cause: str = ""
    detail: str = ""
    fatal: bool = False  # a real rig must not be powered again


class Stepper(Protocol):
    """What an environment drives: a `SteppedLoop`, in this process or in another."""

    def reset(self, seed: int) -> StepResult: ...

    def step(self, u: float) -> StepResult: ...

    def close(self) -> None: ...


class SteppedLoop:
    """`connect` gives the rig for a seed, at rest. `begin` opens an episode on it.

    The amplifier comes on at the first step, so a pause after `reset` is harmless.
    """

    def __init__(
        self, connect: Callable[[int], Connection], begin: Callable[[], AbstractContextManager[Loop]]
    ) -> None:
        self._connect, self._begin = connect, begin
        self._episode = ExitStack()
        self._loop: Loop | None = None

    @property
    def powered(self) -> bool:
        return self._loop is not None and self._loop.safety.mode is not Mode.OFF

    def reset(self, seed: int) -> StepResult:
        self.close()
        connection, self._loop = self._connect(seed), None
        self._last = StepResult(
            list(RateFilter[float]().for_plant(connection.setup.plant).update(connection.idle())), 0.0
        )
        return self._last

    def step(self, u: float) -> StepResult:
        if self._last.cause:
            return self._last
        first = self._loop is None
        loop = self._loop = self._loop or self._episode.enter_context(self._begin())
        with loop.catching_device_errors():
            if loop.safety.mode is Mode.CONTROL:  # a stop may have come between episodes
                if first:
                    self._episode.enter_context(loop.powered())
                    loop.sense()
                loop.act(u)
                applied = loop.safety.applied
                self._last = StepResult(loop.sense().x.tolist(), applied)
                if loop.safety.mode is not Mode.CONTROL:
                    loop.act(math.nan)
        if loop.safety.mode is not Mode.CONTROL:
            self.stop(Cause.FINISHED, "")
        return self._last

    def stop(self, cause: Cause, detail: str) -> None:
        """Brake and turn the motor off. If the run had already stopped, the earlier cause is reported."""
        if loop := self._loop:
            loop.safety.stop(cause, detail)
            with loop.catching_device_errors():
                self._episode.close()
            fatal = fatal_stop(loop.safety.stops, TOLERATED_IN_GYMNASIUM)
            cause, detail = fatal or main_stop(loop.safety.stops)
            self._last = StepResult(self._last.x, self._last.applied, str(cause), detail, bool(fatal))

    def fault(self) -> StepResult | None:
        """End any episode. Returns its last result if a real rig must stay off after it."""
        self.close()
        return self._last if self._loop and self._last.fatal else None

    def close(self) -> None:
        self.stop(Cause.FINISHED, "the environment was reset or closed")
