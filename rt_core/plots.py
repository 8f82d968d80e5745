"""Figures of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.files import check_writable, replacing
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.safety import Cause

if TYPE_CHECKING:
    from qube_rt.rt_core.result import Run

SUFFIXES = (".png", ".pdf", ".svg")
MAX_POINTS = 20_000


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    check_writable(path, overwrite, SUFFIXES)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)


def draw(axes: Axes, t: Array, values: Array, label: str | None = None, style: str = "-") -> None:
    """A line. A long one is thinned to each stretch's extremes, so that no spike is lost."""
    if len(t) > MAX_POINTS:
        starts = np.linspace(0, len(t), MAX_POINTS // 2, endpoint=False).astype(int)
        extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        t, values = np.repeat(t[starts], 2), np.column_stack(extremes).ravel()
    axes.plot(t, values, style, label=label, linewidth=1)
    axes.grid(True, alpha=0.3)


def plot_signals(run: "Run", signals: Sequence[str]) -> Figure:
    plant = run.plant
    units = dict.fromkeys(plant.states, "rad/s") | dict.fromkeys(plant.joints, "rad")
    units |= {"u": plant.input_unit, "current": "A"}
    rates = plant.states[len(plant.joints) :]
    usual = [*((joint,) for joint in plant.joints), rates, ("u",)]
    panels: Sequence[tuple[str, ...]] = [(name,) for name in signals] if signals else usual
    series = {name: run[name] for panel in panels for name in panel}
    figure, grid = plt.subplots(
        len(panels), sharex=True, squeeze=False, figsize=(9, 1 + 1.7 * len(panels)), layout="constrained"
    )
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        for name in panel:
            values = series[name].copy()
            if name == "alpha":  # no line across the wrap at ±π
                values[1:][np.abs(np.diff(values)) > np.pi] = np.nan
            draw(axes, run.t, values, name)
        if panel == plant.joints[:1]:
            draw(axes, run.t, run.reference, "reference", "k--")
        if len(axes.lines) > 1:
            axes.legend(loc="upper right", ncols=2)
        label = panel[0] if len(panel) == 1 else "rates"
        axes.set_ylabel(f"{label} ({units[panel[0]]})" if panel[0] in units else label)
        for event in run.events:
            if event.cause and event.cause is not Cause.FINISHED:
                axes.axvline(event.t, color="tab:red", linewidth=1)
    grid[-1, 0].set_xlabel("t (s)")
    return _titled(figure, run)


def plot_timing(run: "Run") -> Figure:
    if run.header.clock == "virtual":
        raise InputError("this run was made in virtual time (--fast), so it has no timing to plot")
    ticks = run.all_ticks
    figure, grid = plt.subplots(
        2, 2, figsize=(10, 6), width_ratios=(3, 1), sharey="row", layout="constrained"
    )
    labels = {"lateness": "wake-up lateness (µs)", "busy": "read to write (µs)"}
    for (over_time, spread), (name, label) in zip(grid, labels.items(), strict=True):
        micros = np.maximum(ticks[name] * 1e6, 0.1)
        draw(over_time, ticks["t"], micros)
        missed = ticks["missed"] > 0
        over_time.plot(ticks["t"][missed], micros[missed], "rx", label=f"{run.summary.missed} missed")
        over_time.set(yscale="log", ylabel=label, xlabel="t (s)")
        edges = np.geomspace(micros.min(initial=1.0), micros.max(initial=10.0), 50)
        spread.hist(micros, edges, orientation="horizontal", log=len(micros) > 0)
        p99, worst = (getattr(run.summary, f"{name}_{figure}") * 1e6 for figure in ("p99", "max"))
        spread.set(xlabel="ticks", title=f"p99 {p99:.0f}, worst {worst:.0f}")
    grid[0, 0].legend(loc="upper right")
    return _titled(figure, run)


def _titled(figure: Figure, run: "Run") -> Figure:
    header = run.header
    title = f"{header.controller.get('name')} on {header.driver} ({header.plant}): {run.summary.cause}"
    figure.suptitle(title, parse_math=False)
    return figure
