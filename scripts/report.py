"""Showing results and progress: tables, a bar and figures."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from qube_rt.rt_core.io.files import check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qube_rt.models.data.coverage import Coverage


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def labelled(lines: Mapping[str, str]) -> str:
    return table(list(lines.items()))


def coverage_lines(coverage: "Coverage") -> dict[str, str]:
    ranges = (f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in coverage.ranges.items())
    lines = {
        "Ranges": ", ".join(ranges),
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


def check_result(path: Path, overwrite: bool, is_data: bool = False) -> None:
    """Refuse a bad name for a model, a trained controller or a data set before the work is done."""
    from qube_rt.rt_core.io.store import DATA_SET, check_savable

    check_savable(path, overwrite, DATA_SET if is_data else "")


def check_figure(path: Path | None, overwrite: bool) -> None:
    """Refuse a bad name for a plot before the work is done."""
    if path:
        from qube_rt.rt_core.log.plots import SUFFIXES

        check_writable(path, overwrite, SUFFIXES)


def write_figure(draw: Callable[[], "Figure"], path: Path | None, overwrite: bool) -> None:
    if path:
        from qube_rt.rt_core.log.plots import save_figure

        draw_without_windows()
        save_figure(draw(), path, overwrite)


def draw_without_windows() -> None:
    """A plot that only goes to a file must not depend on Tk, which is often broken in a venv on Windows."""
    import matplotlib

    matplotlib.use("agg")
