"""Incremental encoders: counting through wraps, and finding their zero."""

import logging
from collections import deque
from collections.abc import Callable, Sequence

from qube_rt.rt_core.errors import DeviceError

logger = logging.getLogger("qube_rt")

STILL_COUNTS = 2  # peak to peak
STILL_TIME = 1.0  # s: longer than one swing, so that a turning point does not pass for rest
STILL_TIMEOUT = 30.0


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
    raise DeviceError(
        f"the rig was still moving after {STILL_TIMEOUT:g} s, so its zero is unknown. "
        "Let the pendulum hang still, and try again"
    )
