"""The raw samples. They are taken at the driver, so that they outlive a movement that fails."""

import math
from array import array
from typing import Any, cast

import numpy as np

from qube_rt.drivers.encoders import RADIANS_PER_COUNT
from qube_rt.drivers.startup.mover import Checkable
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.protocols import Reading

WHOLE = ("periods", "arm_count", "pendulum_count", "flags", "powered")
COLUMNS = (*WHOLE, "t", "theta", "swing", "current", "read_at", "u", "written_at")


class Samples:
    """The ticks, in stretches. Each stretch is named for the check that began it."""

    def __init__(self) -> None:
        self._stretches: list[tuple[str, array[float]]] = []

    def begin(self, check: str) -> None:
        self.values = array("d")
        self._stretches.append((check, self.values))

    def tables(self) -> list[dict[str, Any]]:
        """The columns of each stretch. `t` counts from its first tick, and the host's clock from the very first."""
        tables: list[dict[str, Any]] = []
        for check, values in self._stretches:
            if values:
                columns = dict(zip(COLUMNS, np.array(values).reshape(-1, len(COLUMNS)).T, strict=True))
                if not tables:
                    origin = columns["read_at"][0]
                columns["t"] = (np.cumsum(columns["t"]) - columns["t"][0]).round(7)
                columns |= {name: (columns[name] - origin).round(7) for name in ("read_at", "written_at")}
                columns |= {name: columns[name].astype(np.int64) for name in WHOLE}
                tables.append({"check": check} | {name: column.tolist() for name, column in columns.items()})
        return tables


class Tap:
    """Stands in for a connection's driver, and adds each read, with the write that follows it, to `samples`."""

    def __init__(self, connection: Connection, samples: Samples) -> None:
        self._driver, self._now = cast(Checkable, connection.driver), connection.pacer.now
        self._encoders = getattr(self._driver, "encoders", None)
        self._samples, self._powered = samples, False

    @property
    def swing(self) -> float:
        return self._driver.swing

    @property
    def checking(self) -> bool:
        return self._driver.checking

    @checking.setter
    def checking(self, checking: bool) -> None:
        self._driver.checking = checking

    def enable(self) -> bool:
        self._powered = True
        return self._driver.enable()

    def read(self, periods: int) -> Reading:
        read_at, reading = self._now(), self._driver.read(periods)
        angles = reading.angles[0], self.swing
        counts = self._encoders.counts if self._encoders else np.rint(np.divide(angles, RADIANS_PER_COUNT))
        whole = periods, *counts, reading.status, self._powered
        self._samples.values.extend(
            array("d", (*whole, reading.dt, *angles, reading.current, read_at, math.nan, math.nan))
        )
        return reading

    def write(self, u: float) -> None:
        self._driver.write(u)
        self._samples.values[-2:] = array("d", (u, self._now()))

    def disable(self) -> None:
        self._driver.disable()
        self._powered = False

    def close(self) -> None:
        self._driver.close()
