"""What is recorded of a run, and handing it to the log, the bus and memory."""

from array import array
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import msgspec
import numpy as np

from qube_rt.rt_core.log.summary import SummaryAccumulator
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.safety.causes import Cause, Stop

LOG_FORMAT = 2
BLOCK_TICKS = 256


def tick_columns(plant: Plant) -> tuple[str, ...]:
    """The standard columns of a log, in the order of the loop's rows. A controller's signals follow them."""
    return (
        *("t", *plant.states, "u", "u_request", "reference", "current"),
        *(f"{joint}_raw" for joint in plant.joints),
        *("dt", "status", "mode", "heat", "missed", "lateness", "busy"),
    )


class Header(msgspec.Struct, kw_only=True):
    """What a run was asked to do: with the readings, enough to repeat it."""

    format: int = LOG_FORMAT
    version: str = ""
    started: str | None = None  # ISO 8601; None in virtual time, so that such logs repeat exactly
    plant: str
    outline: dict[str, Any] | None = None  # of a user's plant
    plant_source: str = ""  # its code, to read. It is never run
    period: float
    duration: float | None  # None: until stopped
    columns: tuple[str, ...]
    clock: str = "virtual"
    driver: str = "sim"
    rig: str = ""  # as a rig file
    # The limits `arm` and `hard_stop` before homing, if it narrowed them in `rig`.
    narrowed_from: tuple[float, float] | None = None
    controller: dict[str, Any] = msgspec.field(default_factory=dict)
    offered: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)  # other controllers, by name
    reference: dict[str, Any] = msgspec.field(default_factory=dict)
    estimator: dict[str, Any] = msgspec.field(default_factory=dict)
    seed: int | None = None
    x0: list[float] | None = None
    files: dict[str, bytes] = msgspec.field(default_factory=dict)  # trained files that the run used


class Event(msgspec.Struct, frozen=True):
    t: float
    kind: Literal["start", "powered", "stop", "resume", "command", "end"]
    cause: Cause | None = None
    detail: str = ""
    command: dict[str, Any] | None = None


class Sink(Protocol):
    """Takes JSON messages without blocking a tick."""

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        """Returns a reason to stop the run, if there is one."""


class Recorder:
    """Collects a run's ticks and events, and passes them to its sinks.

    With `keep=False` it holds only the summary's statistics and no commands, so its memory does not grow.
    """

    def __init__(self, header: Header, keep: bool = True) -> None:
        self.header = header
        self.plant = PLANTS[header.plant]
        self.signals = header.columns[len(tick_columns(self.plant)) :]
        self.sinks: list[Sink] = []
        self.events: list[Event] = []
        self.tally = SummaryAccumulator(self.plant, header.columns, header.period)
        self._keep = keep
        self._values = array("d")
        self._keys = ("seq", *header.columns)
        self._timing = header.columns.index("lateness") if header.clock != "virtual" else None
        self._count = self._event_count = 0
        self._encode = msgspec.json.Encoder().encode
        self.t = 0.0

    def tick(self, row: Sequence[float]) -> Stop | None:
        self.t = row[0]
        if at := self._timing:  # clocks count nanoseconds, and further digits would be a tenth of the log
            row = (*row[:at], round(row[at], 9), round(row[at + 1], 9), *row[at + 2 :])
        self._values.extend(row)
        stop = None
        if self.sinks:
            message = self._encode(dict(zip(self._keys, (self._count, *row), strict=True)))
            for sink in self.sinks:
                stop = sink.send(b"tick", message) or stop
        self._count += 1
        if not self._keep and self._count % BLOCK_TICKS == 0:
            self.flush()
        return stop

    def event(self, event: Event) -> None:
        message = self._encode({"seq": self._event_count, **msgspec.structs.asdict(event)})
        self._event_count += 1
        if self._keep or not event.command:
            self.events.append(event)
        for sink in self.sinks:
            sink.send(b"event", message)

    def flush(self) -> Array:
        """Add the buffered rows to the summary's statistics. Returns them, or no rows if `keep` is off."""
        rows = np.frombuffer(self._values).reshape(-1, len(self.header.columns))
        self._values = array("d")
        self.tally.add(rows)
        return rows if self._keep else rows[:0]
