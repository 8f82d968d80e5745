"""Incremental encoders: counting through wraps, finding their zero, and their signs."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence

from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.plant import COUNTS_PER_TURN, PLANTS
from qube_rt.rt_core.rig import Rig

logger = logging.getLogger("qube_rt")

RADIANS_PER_COUNT = math.tau / COUNTS_PER_TURN
STILL_COUNTS = 2  # peak to peak
STILL_TIME = 1.0  # s: longer than one swing, so that a turning point does not pass for rest
STILL_TIMEOUT = 30.0


class NotStill(DeviceError):
    """The rig never came to rest."""


class Signs:
    """From a Qube's raw counts and volts to Quanser's conventions."""

    def __init__(self, rig: Rig) -> None:
        self.joints = len(PLANTS[rig.plant].joints)
        # The pendulum's conventions negate the voltage and the arm; the disk's negate nothing.
        driven = -1.0 if self.joints == 2 else 1.0
        usual = {"motor": driven, "arm": driven, "pendulum": 1.0}
        self.motor, self._arm, self._pendulum = (
            -sign if part in rig.reversed else sign for part, sign in usual.items()
        )

    def angles(self, counts: Sequence[int], zero: Sequence[int]) -> tuple[float, ...]:
        arm = self._arm * (counts[0] - zero[0]) * RADIANS_PER_COUNT
        if self.joints == 1:
            return (arm,)
        return arm, math.pi + self._pendulum * (counts[1] - zero[1]) * RADIANS_PER_COUNT


class Counters:
    """Sums differences wrapped to 16 bits: immune to 24- and 32-bit wraps and to jumps of 2¹⁶ counts."""

    def __init__(self) -> None:
        self._raw: list[int] = []
        self._totals: list[int] = []

    def update(self, raw: Sequence[int]) -> list[int]:
        raw = list(raw)
        self._totals = [
            total + (now - before + 0x8000) % 0x10000 - 0x8000
            for total, now, before in zip(self._totals or [0] * len(raw), raw, self._raw or raw, strict=True)
        ]
        self._raw = raw
        return self._totals


def counts_at_rest(sample: Callable[[], Sequence[int]], period: float) -> list[int]:
    """Wait until every joint is still, and return its count. `sample` blocks for one period."""
    window: deque[Sequence[int]] = deque(maxlen=round(STILL_TIME / period))
    for tick in range(round(STILL_TIMEOUT / period)):
        window.append(sample())
        if len(window) == window.maxlen:
            spans = [(min(joint), max(joint)) for joint in zip(*window, strict=True)]
            if all(high - low <= STILL_COUNTS for low, high in spans):
                return [(low + high) // 2 for low, high in spans]
            if tick + 1 == window.maxlen:
                logger.warning("Waiting for the rig to be still. Centre the arm, and steady the pendulum.")
    swinging = any(high - low > STILL_COUNTS for low, high in spans[1:])
    raise NotStill(
        f"the {'swinging pendulum' if swinging else 'rig'} was still moving after {STILL_TIMEOUT:g} s, "
        "so its zero is unknown. Steady it by hand, on a firm table, and try again"
    )
