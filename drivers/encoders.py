"""Incremental encoders: counting through wraps, finding their zero, and their signs."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence

from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

logger = logging.getLogger("qube_rt")

RADIANS_PER_COUNT = math.tau / COUNTS_PER_TURN
STILL_COUNTS, STILL_SHARE = 2, 0.004  # peak to peak; or this share of a joint's scale, if that is more
STILL_TIME = 1.0  # s: longer than one swing, so that a turning point does not pass for rest
STILL_TIMEOUT = 30.0
MARK = 100  # counts. A pendulum that hangs this far from a whole turn has had its count shifted by `mark`


class NotStill(DeviceError):
    """The rig never came to rest."""


class Encoders:
    """From a Qube's raw counts and volts to Quanser's conventions. Both encoders are followed, even for the disk.

    `counts` are the card's own, summed as differences wrapped to 16 bits: immune to 24- and 32-bit wraps and to
    jumps of 2¹⁶ counts. `first` are those at opening.
    """

    def __init__(self, rig: Rig) -> None:
        self._plant = PLANTS[rig.plant]
        self._joints = len(self._plant.joints)
        # The pendulum's conventions negate the voltage and the arm; the disk's negate nothing.
        driven = -1.0 if self._joints == 2 else 1.0
        usual = {"motor": driven, "arm": driven, "pendulum": 1.0}
        self.motor_sign, self._arm, self._pendulum = (
            -sign if part in rig.reversed else sign for part, sign in usual.items()
        )
        self.counts: list[int] = []
        self.first, self.zero = self.counts, [0, 0]

    def update(self, raw: Sequence[int]) -> list[int]:
        """Returns the counts of the plant's own joints."""
        self.counts = [
            count + counts_apart(now, count) for now, count in zip(raw, self.counts or raw, strict=True)
        ]
        self.first = self.first or self.counts
        return self.counts[: self._joints]

    def take_zero(self, sample: Callable[[], Sequence[int]], period: float) -> None:
        """`sample` blocks for one period, and calls `update`."""
        self.zero = [*counts_at_rest(sample, period, self._plant), *self.counts[self._joints :]]

    @property
    def angles(self) -> tuple[float, ...]:
        arm = self._arm * (self.counts[0] - self.zero[0]) * RADIANS_PER_COUNT
        return (arm,) if self._joints == 1 else (arm, math.pi + self.swing)

    @property
    def swing(self) -> float:
        """The pendulum's angle from hanging."""
        return self._pendulum * (self.counts[1] - self.zero[1]) * RADIANS_PER_COUNT

    @property
    def marked(self) -> bool:
        """Whether the driver's `mark` has shifted the counts. After a reset, a hanging pendulum reads whole turns."""
        return abs(math.remainder(self.zero[1], COUNTS_PER_TURN)) > MARK

    def angle_of(self, count: int) -> float:
        return self._arm * counts_apart(count, self.zero[0]) * RADIANS_PER_COUNT

    def count_of(self, angle: float) -> int:
        return self.zero[0] + round(self._arm * angle / RADIANS_PER_COUNT)

    def move_zero(self, angle: float) -> None:
        """From now on the arm reads 0 where it has read `angle`."""
        self.zero[0] = self.count_of(angle)


def counts_apart(count: int, other: int) -> int:
    return (count - other + 0x8000) % 0x10000 - 0x8000


def still_counts(plant: Plant) -> list[int]:
    """The counts over which each joint may wander, and be at rest. A fine encoder shows every tremor."""
    sizes = zip(plant.scales, plant.resolution, strict=True)
    return [max(STILL_COUNTS, round(STILL_SHARE * scale / count)) for scale, count in sizes]


def counts_at_rest(sample: Callable[[], Sequence[int]], period: float, plant: Plant) -> list[int]:
    """Wait until every joint is still, and return its count. `sample` blocks for one period."""
    slowness, allowed = max(1.0, plant.slowness), still_counts(plant)
    window: deque[Sequence[int]] = deque(maxlen=round(STILL_TIME * slowness / period))
    for tick in range(round(STILL_TIMEOUT * slowness / period)):
        window.append(sample())
        if len(window) == window.maxlen:
            spans = [(min(joint), max(joint)) for joint in zip(*window, strict=True)]
            moving = [high - low > most for (low, high), most in zip(spans, allowed, strict=True)]
            if not any(moving):
                return [(low + high) // 2 for low, high in spans]
            if tick + 1 == window.maxlen:
                logger.warning("Waiting for the rig to be still. Steady the pendulum.")
    swinging = any(moving[1:]) and bool(plant.wraps)
    raise NotStill(
        f"the {'swinging pendulum' if swinging else 'rig'} was still moving after {STILL_TIMEOUT * slowness:.3g} s, "
        "so its zero is unknown. Steady it by hand, on a firm table, and try again"
    )
