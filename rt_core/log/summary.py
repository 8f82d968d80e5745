"""A run's summary statistics, accumulated block by block in fixed memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.machine import Mode

UPRIGHT = 0.1  # rad
STEADY_TIME = 3.0  # s
_EDGES = np.geomspace(1e-7, 100.0, 2085)  # s, 1 % apart


@dataclass(frozen=True)
class Summary:
    """In SI units. `steady_*` are RMS values over the controller's last 3 s. A figure that does not apply is None."""

    cause: Cause
    detail: str
    duration: float
    ticks: int
    catch_time: float | None
    steady_alpha: float | None
    steady_error: float | None
    steady_u: float | None
    peak_angle: float
    clamped: int
    missed: int
    lateness_p99: float
    lateness_max: float
    busy_p99: float
    busy_max: float
    granted: str
    protection: str


class _DurationHistogram:
    def __init__(self) -> None:
        self._counts = np.zeros(len(_EDGES) + 1, dtype=np.int64)
        self.max = 0.0

    def add(self, seconds: Array) -> None:
        self._counts += np.bincount(np.searchsorted(_EDGES, seconds), minlength=len(self._counts))
        self.max = max(self.max, float(seconds.max()))

    @property
    def p99(self) -> float:
        """Rounded up by 1 % at most."""
        bin_index = np.searchsorted(self._counts.cumsum(), 0.99 * self._counts.sum())
        return min(float(_EDGES[min(bin_index, len(_EDGES) - 1)]), self.max)


class SummaryAccumulator:
    """Accumulates the statistics for a `Summary` from blocks of ticks."""

    def __init__(self, plant: Plant, columns: Sequence[str], period: float) -> None:
        self.plant, self._index = plant, {name: index for index, name in enumerate(columns)}
        # The encoders' own angles, since the state may come from a user's estimator.
        self._angles = [self._index[f"{joint}_raw"] for joint in plant.joints]
        self._period = period
        self._tail = np.empty((0, len(columns)))
        self._lateness, self._busy = _DurationHistogram(), _DurationHistogram()
        self._ticks = self._missed = self._clamped = 0
        self._peak = 0.0
        self._upright_since: float | None = None

    def add(self, rows: Array) -> None:
        if not len(rows):
            return
        index = self._index
        self._missed += int(rows[:, index["missed"]].sum())
        self._lateness.add(rows[:, index["lateness"]])
        self._busy.add(rows[:, index["busy"]])
        self._peak = float(np.fmax.reduce(np.abs(rows[:, self._angles[0]]), initial=self._peak))
        rows = rows[rows[:, index["mode"]] == Mode.CONTROL]
        self._ticks += len(rows)
        self._clamped += int(np.count_nonzero(rows[:, index["u"]] != rows[:, index["u_request"]]))
        window = max(1, round(STEADY_TIME / self._period))
        self._tail = np.concatenate([self._tail, rows[-window:]])[-window:]
        if self.plant.upright:
            if (fallen := np.flatnonzero(~(self._lean(rows) < UPRIGHT))).size:
                self._upright_since, rows = None, rows[fallen[-1] + 1 :]
            if self._upright_since is None and len(rows):
                self._upright_since = float(rows[0, 0])

    def _lean(self, rows: Array) -> Array:
        return self.plant.lean(rows[:, self._angles], rows[:, self._index["reference"]])

    def summarise(self, stop: Stop, granted: str, protection: str) -> Summary:
        tail = self._tail

        def rms(values: Array) -> float | None:
            return math.sqrt(np.mean(values**2)) if len(values) else None

        return Summary(
            cause=stop.cause,
            detail=stop.detail,
            duration=round(float(tail[-1, 0]) + self._period, 9) if len(tail) else 0.0,
            ticks=self._ticks,
            catch_time=self._upright_since,
            steady_alpha=rms(self._lean(tail)) if self.plant.upright else None,
            steady_error=rms(
                self.plant.errors(tail[:, self._angles], tail[:, self._index["reference"]])[:, 0]
            ),
            steady_u=rms(tail[:, self._index["u"]]),
            peak_angle=self._peak,
            clamped=self._clamped,
            missed=self._missed,
            lateness_p99=self._lateness.p99,
            lateness_max=self._lateness.max,
            busy_p99=self._busy.p99,
            busy_max=self._busy.max,
            granted=granted,
            protection=protection,
        )
