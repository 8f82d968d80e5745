"""Formatting results, as text and as JSON fields."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from qube_rt.rt_core.io.files import check_writable
from qube_rt.rt_core.io.rig_file import logged_rig
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.log.summary import STEADY_TIME

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qube_rt.models.data.coverage import Coverage


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def labelled(lines: Mapping[str, str]) -> str:
    return table(list(lines.items()))


def errors_text(errors: Mapping[str, float]) -> str:
    return ", ".join(f"{joint} {error:.4f} rad" for joint, error in errors.items())


def coverage_lines(coverage: "Coverage") -> dict[str, str]:
    lines = {
        "Ranges": ", ".join(
            f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in coverage.ranges.items()
        ),
        "Covered": "; ".join(f"{share:.0%} of {plane}" for plane, share in coverage.cells.items()),
        "Time": ", ".join(f"{seconds:.0f} s {where}" for where, seconds in coverage.time.items()),
    }
    return {label: text for label, text in lines.items() if text}


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the fraction that is done. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda share: bar.update(task, completed=share)


def check_figure(path: Path | None, overwrite: bool) -> None:
    """Refuse a bad name for a plot before the work is done."""
    if path:
        from qube_rt.rt_core.log.plots import SUFFIXES

        check_writable(path, overwrite, SUFFIXES)


def write_figure(draw: Callable[[], "Figure"], path: Path | None, overwrite: bool) -> None:
    if path:
        from qube_rt.rt_core.log.plots import save_figure

        save_figure(draw(), path, overwrite)


def summary_fields(run: Run) -> dict[str, object]:
    about = {
        "controller": run.header.controller["name"],
        "driver": run.header.driver,
        "plant": run.plant.name,
    }
    return {**about, "ok": run.ok, **dataclasses.asdict(run.summary), "log": str(run.log)}


def summary_lines(run: Run, figures: bool) -> dict[str, str]:
    summary, header = run.summary, run.header
    joint, unit = run.plant.joints[0], run.plant.input_unit
    lines = {
        "Run": f"{header.controller['name']} on {header.driver} ({header.plant}), {header.period * 1e3:g} ms",
        "Ended": f"{summary.cause} after {summary.duration:g} s",
    }
    if figures and summary.ticks:
        steady = f"{joint} error {summary.steady_error:.4f} rad, u {summary.steady_u:.2f} {unit}"
        if summary.steady_alpha is not None:
            caught = summary.catch_time
            lines["Pendulum"] = "not upright at the end" if caught is None else f"upright from {caught:.2f} s"
            steady = f"alpha {summary.steady_alpha:.4f} rad, {steady}"
        lines[f"Last {min(STEADY_TIME, summary.duration):g} s"] = f"RMS {steady}"
        lines["Peaks"] = (
            f"{joint} {summary.peak_angle:.2f} rad; u clamped on {summary.clamped} of {summary.ticks} ticks"
        )
    if header.clock != "virtual":
        lines["Timing"] = (
            f"{summary.missed} missed; wake-up p99 {summary.lateness_p99 * 1e6:.0f} us, "
            f"worst {summary.lateness_max * 1e6:.0f}; read to write p99 {summary.busy_p99 * 1e6:.0f} us, "
            f"worst {summary.busy_max * 1e6:.0f}"
        )
        lines["Granted"] = summary.granted or "no real-time priority, pinning or locked memory"
    if summary.protection:
        lines["Guarded"] = f"by {summary.protection}"
    if header.rig and (off := logged_rig(header.rig).tests_off):
        lines["Tests off"] = ", ".join(off)
    return lines
