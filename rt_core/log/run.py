"""A finished run, whether from the loop or from a log."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qube_rt.rt_core.errors import unknown
from qube_rt.rt_core.io.destinations import check_apart
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.log.recorder import Event, Header
from qube_rt.rt_core.log.summary import SummaryAccumulator
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import FIGURES
from qube_rt.rt_core.safety.causes import Cause, Stop, fatal_stop, main_stop

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run:
    """The record of a run, as `run` and `load` return it. Signals are arrays with one entry for each tick.

    `t`, `x`, `u`, `reference` and `run[name]` span the duration that was asked for.

    Attributes:
        all_ticks: Every column by its name, including the braking after that duration.
        summary: Why the run ended, and its performance and timing figures.
        events: Its start, commands, stops and end.
        header: What it was asked to do: the rig, controller, reference and seed.
        log: The log's path, or None.
    """

    def __init__(
        self,
        header: Header,
        rows: Array,
        events: list[Event],
        tally: SummaryAccumulator,
        log: Path | None = None,
    ) -> None:
        self.header, self.events, self.log = header, events, log
        self.plant = tally.plant
        self.all_ticks: dict[str, Array] = dict(zip(header.columns, rows.T, strict=True))
        self._rows = rows[: np.searchsorted(rows[:, 0], (header.duration or math.inf) - 1e-9)]
        notes = {event.kind: event.detail for event in events}
        self.summary = tally.summarise(_outcome(events), notes.get("start", ""), notes.get("powered", ""))
        self.error: BaseException | None = None  # what the controller raised, with its traceback

    def __getitem__(self, name: str) -> Array:
        """A column, such as "theta" or a controller's signal. Raises InputError if there is none."""
        if name not in self.all_ticks:
            raise unknown("signal", name, self.all_ticks)
        return self.all_ticks[name][: len(self._rows)]

    def __repr__(self) -> str:
        name = self.header.controller.get("name", "")
        return f"<Run of {name} on {self.plant.name}: {self.summary.duration:g} s, {self.summary.cause}>"

    @property
    def t(self) -> Array:
        """The time of each tick, in s."""
        return self["t"]

    @property
    def x(self) -> Array:
        """The estimated state, with a row for each tick: angles in rad, then rates in rad/s."""
        return self._rows[:, 1 : 1 + len(self.plant.states)]

    @property
    def u(self) -> Array:
        """The input that was applied. `run["u_request"]` is what the controller asked for."""
        return self["u"]

    @property
    def reference(self) -> Array:
        """The reference for the first joint, in rad."""
        return self["reference"]

    @property
    def ok(self) -> bool:
        """Whether it ran to its end, or until told to stop."""
        return self.summary.cause.ok

    def fault(self, *tolerated: Cause) -> Stop | None:
        """Why a job must not power the rig again, if so. The end, limit trips and `tolerated` do not count."""
        return fatal_stop((Stop(e.cause, e.detail) for e in self.events if e.cause), *tolerated)

    def plot(self, *signals: str | Iterable[str], timing: bool = False) -> "Figure":
        """Return a figure of the named `signals` (by default the states and `u`), or with `timing` of latencies."""
        names = [name for given in signals for name in ([given] if isinstance(given, str) else given)]
        figure: Figure = FIGURES["timing"](self) if timing else FIGURES["runs"]([self], *names)
        return figure

    def export(self, path: PathLike, *, all_ticks: bool = False, overwrite: bool = False) -> None:
        """Write every column to a file.

        Args:
            path: A .csv, .npz or .mat file, which may not be the run's own log.
            all_ticks: Whether to include the braking after the run.
            overwrite: Whether to replace an existing file. Otherwise it raises InputError.
        """
        from qube_rt.rt_core.log.export import export

        check_apart({"the table": path}, [self.log])
        columns = self.all_ticks if all_ticks else {name: self[name] for name in self.all_ticks}
        export(columns, as_path(path), overwrite)


def _outcome(events: list[Event]) -> Stop:
    """The main stop since the run last resumed."""
    events = events[max((i for i, event in enumerate(events) if event.kind == "resume"), default=0) :]
    return main_stop(Stop(event.cause, event.detail) for event in events if event.cause)


class Interrupted(KeyboardInterrupt):
    """Raised once the motor is off and the log complete. `run` holds what had happened."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"the motor is off{f'; the log is {run.log}' if run.log else ''}")
        self.run = run
