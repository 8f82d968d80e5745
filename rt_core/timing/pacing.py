"""The host's clocks. A card that has its own clock brings its own pacer."""

import time
from collections.abc import Callable

# Sleep overshoots by a few hundred microseconds, so the last SPIN seconds are a busy wait.
SPIN = 0.0009
MAX_SPIN_SHARE = 0.45
COLD_REHEARSAL, WARM_REHEARSAL = 3e-4, 8e-5  # s that must be left for a first dry run, and for another


class VirtualPacer:
    """Time that passes only when the loop asks for it."""

    name = "virtual"

    def start(self) -> None:
        pass

    def wait(self) -> tuple[int, float]:
        return 1, 0.0

    def now(self) -> float:
        return 0.0


class DeadlinePacer:
    """Absolute deadlines. A tick more than half a period late is skipped, never caught up."""

    name = "host"

    def __init__(
        self,
        period: float,
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._period = period
        self._spin = min(SPIN, MAX_SPIN_SHARE * period)
        self._clock = clock
        self._sleep = sleep
        self.rehearse: Callable[[], None] = lambda: None  # a dry run of the tick: see cache_warming.py
        self.start()

    def start(self) -> None:
        self._origin = self._clock()
        self._tick = 0

    def wait(self) -> tuple[int, float]:
        clock, previous = self._clock, self._tick
        while True:
            self._tick = max(self._tick + 1, round((clock() - self._origin) / self._period))
            deadline = self._origin + self._tick * self._period
            if (idle := deadline - self._spin - clock()) > 0:
                self._sleep(idle)
                needed = COLD_REHEARSAL
                while deadline - clock() > needed:
                    self.rehearse()
                    needed = WARM_REHEARSAL
            while (now := clock()) < deadline:
                pass
            if now - deadline <= self._period / 2:
                return self._tick - previous, now - deadline

    def now(self) -> float:
        return self._clock()
