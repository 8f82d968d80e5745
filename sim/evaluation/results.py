"""The results of trials: one row for each controller and condition, and the files made from them."""

import csv
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from qube_rt.rt_core.io.files import PathLike, as_path, check_writable, replacing
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import FIGURES
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.sim.evaluation.trials import Metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Z = statistics.NormalDist().inv_cdf(0.975)
MEDIANS = ("catch_time", "error", "effort", "steady_error", "steady_alpha", "steady_u", "tick_time")
TALLIES = ("safety_stops", "hard_stops", "failed_seeds", "looks_ahead", "raised_by")
REPORT_SUFFIXES = (".html", ".png", ".pdf", ".svg")


class Trial(Metrics, gc=False):
    """One trial's results. `tick_time` is the p99 of the controller's step. `hard_stop` is None on a real rig.

    `looks_ahead` is whether the controller read the reference's future. `raised_by` names the law that brought a
    hanging pendulum upright, if one did.
    """

    seed: int
    hard_stop: bool | None
    tick_time: float
    log: str | None
    looks_ahead: bool
    raised_by: str | None


class Condition(NamedTuple):
    """A `latency` of None is the rig's own."""

    controller: str
    task: str
    period: float
    latency: float | None


@dataclass(frozen=True)
class Row:
    """The trials of one condition. Each name in MEDIANS is an attribute: the median over the trials."""

    condition: Condition
    trials: list[Trial] = field(repr=False)

    def __getattr__(self, name: str) -> Any:
        if name in MEDIANS:
            return statistics.median(getattr(trial, name) for trial in self.trials)
        if name in Condition._fields:
            return getattr(self.condition, name)
        raise AttributeError(f"a row has no {name!r}")

    @property
    def success(self) -> float:
        return statistics.fmean(trial.success for trial in self.trials)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95 % interval for `success`."""
        share, spare = self.success, Z**2 / len(self.trials)
        half = math.sqrt(spare * share * (1 - share) + spare**2 / 4)
        low, high = ((share + spare / 2 + side * half) / (1 + spare) for side in (-1, 1))
        return max(0.0, min(low, share)), min(1.0, max(high, share))

    @property
    def safety_stops(self) -> int:
        return sum(trial.cause is not Cause.FINISHED for trial in self.trials)

    @property
    def hard_stops(self) -> int:
        return sum(bool(trial.hard_stop) for trial in self.trials)

    @property
    def failed_seeds(self) -> list[int]:
        return [trial.seed for trial in self.trials if not trial.success]

    @property
    def looks_ahead(self) -> bool:
        """Whether the controller read the reference's future in any trial."""
        return any(trial.looks_ahead for trial in self.trials)

    @property
    def raised_by(self) -> str | None:
        """What raised the pendulum, such as "energy law" or "itself". None if it was never raised."""
        return next((trial.raised_by for trial in self.trials if trial.raised_by), None)

    def fields(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("success", "interval", *MEDIANS, *TALLIES)}
        return self.condition._asdict() | {"trials": len(self.trials)} | figures


@dataclass
class Evaluation:
    """A sequence of rows. `skipped` says what was left out, and `stopped` why a real rig's trials ended early."""

    title: str
    plant: Plant
    rows: list[Row] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    stopped: Stop | None = None

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def cells(self) -> list[list[str]]:
        """The table as text, with its heading row. Columns that do not apply are left out."""
        labelled, lines = self.plant.labelled, []
        any_raised = any(row.raised_by for row in self.rows)
        for row in self.rows:
            low, high = row.interval
            line = {"controller": row.controller, "task": row.task}
            line |= {"period (ms)": f"{row.period * 1e3:g}"} if self.swept("period") else {}
            line |= {"latency (ms)": f"{row.latency * 1e3:g}"} if row.latency is not None else {}
            line["success % (95 % CI)"] = f"{100 * row.success:.4g} ({100 * low:.1f}-{100 * high:.1f})"
            line["catch (s)"] = _text(row.catch_time, 2)
            line[labelled("error", "reference")] = _text(row.error, 3)
            line[labelled("steady", "reference")] = _text(row.steady_error, 4)
            line |= {"steady α": _text(row.steady_alpha, 4)} if self.plant.upright else {}
            line |= {
                labelled("effort", "u"): _text(row.effort, 2),
                "tick (µs)": _text(row.tick_time * 1e6, 0),
            }
            line |= {"stops": str(row.safety_stops), "looks ahead": "yes" if row.looks_ahead else "no"}
            lines.append(line | ({"raised by": row.raised_by or "-"} if any_raised else {}))
        if not lines:
            return [["no trial was finished"]]
        return [list(lines[0]), *(list(line.values()) for line in lines)]

    def label(self, controller: str) -> str:
        """A controller's name in a plot, noting any preview, and any swing-up by another law."""
        rows = [row for row in self.rows if row.controller == controller]
        notes = ["looks ahead"] if any(row.looks_ahead for row in rows) else []
        notes += {f"raised by {row.raised_by}" for row in rows if row.raised_by not in (None, "itself")}
        return f"{controller} ({', '.join(notes)})" if notes else controller

    def swept(self, name: str) -> bool:
        return len({getattr(row, name) for row in self.rows}) > 1

    def plot(self) -> "Figure":
        figure: Figure = FIGURES["evaluation"](self)
        return figure

    def report(self, path: PathLike, *, overwrite: bool = False) -> None:
        """The table and the plots as one .html page, or the plots alone as .png, .pdf or .svg."""
        check_writable(as_path(path), overwrite, REPORT_SUFFIXES)
        FIGURES["evaluation page"](self, as_path(path))

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """A CSV file with one row a trial."""
        check_writable(as_path(path), overwrite, (".csv",))
        with replacing(as_path(path)) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow([*Condition._fields, *Trial.__struct_fields__])
            for row in self.rows:
                for trial in row.trials:
                    writer.writerow(map(_cell, (*row.condition, *msgspec.structs.astuple(trial))))


def _text(value: float, digits: int) -> str:
    return "-" if math.isnan(value) else "never" if math.isinf(value) else f"{value:.{digits}f}"


def _cell(value: object) -> object:
    """A CSV cell. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return int(value) if isinstance(value, bool) else value
