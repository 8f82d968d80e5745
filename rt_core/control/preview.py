"""Reference preview: hiding the future reference from a controller, and detecting whether it reads it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from qube_rt.rt_core.control.contract import prepare, signals_of
from qube_rt.rt_core.control.reference import Reference, make_reference
from qube_rt.rt_core.protocols import Controller, Observation, Setup


class WithheldPreview:
    """Rewrites each observation so that the future reference equals the present one."""

    used = False

    def __init__(self) -> None:
        self._level, self._held = 0.0, make_reference(0.0)

    def show(self, obs: Observation) -> Observation:
        if obs.reference != self._level:  # a new object tells a controller that its cached preview is stale
            self._level, self._held = obs.reference, make_reference(obs.reference)
        return replace(obs, trajectory=self._held)


class WatchedPreview:
    """Wraps an observation's trajectory. `used` says whether a controller has read a future value."""

    def __init__(self) -> None:
        self.used, self._now = False, math.inf

    def show(self, obs: Observation) -> Observation:
        self._reference, self._now = obs.trajectory, obs.t
        return replace(obs, trajectory=cast(Reference, self))

    def value(self, t: float) -> float:
        self.used |= bool(t > self._now + 1e-9)
        return self._reference.value(t)

    __call__ = value

    def derivatives(self, t: float) -> tuple[float, float]:
        self.used |= bool(t > self._now + 1e-9)
        return self._reference.derivatives(t)

    @property
    def record(self) -> dict[str, Any]:
        self.used = True
        return self._reference.record

    @property
    def peak(self) -> float:
        return self._reference.peak


class WithoutPreview:
    """A controller that is shown only the present reference."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._preview = controller, WithheldPreview()

    @property
    def signals(self) -> Mapping[str, float]:
        return signals_of(self._controller)

    def prepare(self, setup: Setup) -> None:
        prepare(self._controller, setup)

    def reset(self) -> None:
        self._controller.reset()

    def step(self, obs: Observation) -> float:
        return self._controller.step(self._preview.show(obs))
