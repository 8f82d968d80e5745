"""Figures of a run."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.files import check_writable, replacing
from qube_rt.rt_core.log.decimation import decimate
from qube_rt.rt_core.log.replay import Replay
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.safety.causes import Cause

SUFFIXES = (".png", ".pdf", ".svg")
MAX_POINTS, MAX_RUNS = 20_000, 10


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    check_writable(path, overwrite, SUFFIXES)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)


def draw(axes: Axes, t: Array, values: Array, label: str | None = None, style: str = "-") -> None:
    """Plot a line, decimated if it is long."""
    axes.plot(*decimate(t, values, MAX_POINTS), style, label=label, linewidth=1)
    axes.grid(True, alpha=0.3)


def plot_runs(runs: Iterable[Run], *signals: str) -> Figure:
    """Plot up to 10 runs over each other, with one panel for each signal.

    Args:
        runs: Runs of plants with the same states.
        *signals: Names of columns. By default the angles and `u`, and for a single run the rates too.

    Returns:
        A matplotlib figure.

    Raises:
        InputError: A signal is unknown, or the runs do not go together.
    """
    runs = list(runs)
    if not 0 < len(runs) <= MAX_RUNS:
        raise InputError(f"a plot holds 1 to {MAX_RUNS} runs, not {len(runs)}")
    plant, alone = runs[0].plant, len(runs) == 1
    if others := {run.plant.name for run in runs if run.plant.states != plant.states}:
        raise InputError(f"a run of the {plant.name} and one of the {others.pop()} have different signals")
    rates = plant.states[len(plant.joints) :]
    rate_panels = [rates] if set(plant.joint_units) == {"rad"} else [(rate,) for rate in rates]
    usual = [*((joint,) for joint in plant.joints), *(rate_panels if alone else []), ("u",)]
    panels: Sequence[tuple[str, ...]] = [(name,) for name in signals] if signals else usual
    for name in signals:
        if not any(name in run.all_ticks for run in runs):
            raise unknown("signal", name, runs[0].all_ticks)
    figure, grid = plt.subplots(
        len(panels), sharex=True, squeeze=False, figsize=(9, 1 + 1.7 * len(panels)), layout="constrained"
    )
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        for index, run in enumerate(runs):
            _draw_run(axes, run, panel, None if alone else f"C{index}")
        if alone and len(panel) + (panel == plant.joints[:1]) > 1:
            axes.legend(loc="upper right", ncols=2)
        axes.set_ylabel(plant.labelled(panel[0] if len(panel) == 1 else "rates", panel[0]))
    grid[-1, 0].set_xlabel("t (s)")
    if alone:
        return _titled(figure, runs[0])
    labels = [
        f"{run.log.stem if run.log else n + 1}: {run.header.controller.get('name')}"
        for n, run in enumerate(runs)
    ]
    handles = [Line2D([], [], color=f"C{index}") for index in range(len(runs))]
    for text in figure.legend(
        handles, labels, loc="outside upper center", ncols=min(3, len(runs))
    ).get_texts():
        text.set_parse_math(False)
    return figure


def _draw_run(axes: Axes, run: Run, names: tuple[str, ...], colour: str | None) -> None:
    for name in (name for name in names if name in run.all_ticks):
        values = run[name].copy()
        if name in run.plant.wraps:  # no line across the wrap at ±π
            values[1:][np.abs(np.diff(values)) > np.pi] = np.nan
        draw(axes, run.t, values, name, f"{colour or ''}-")
    if names == run.plant.joints[:1]:
        draw(axes, run.t, run.reference, "reference", "k--")
    for event in run.events:
        if event.cause and event.cause is not Cause.FINISHED:
            axes.axvline(event.t, color=colour or "tab:red", linewidth=1)
    if commands := [event.t for event in run.events if event.command]:
        axes.vlines(
            commands, 0, 1, colour or "grey", "dotted", linewidth=1, transform=axes.get_xaxis_transform()
        )


def plot_replay(replay: Replay) -> Figure:
    figure, (both, gap) = plt.subplots(2, sharex=True, figsize=(9, 5), layout="constrained")
    draw(both, replay.t, replay.logged, "logged")
    draw(both, replay.t, replay.replayed, "replayed", "--")
    draw(gap, replay.t, replay.replayed - replay.logged)
    both.set_ylabel("u requested")
    both.legend(loc="upper right", ncols=2)
    gap.set(xlabel="t (s)", ylabel="replayed − logged")
    return figure


def plot_timing(run: Run) -> Figure:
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


def _titled(figure: Figure, run: Run) -> Figure:
    header = run.header
    title = f"{header.controller.get('name')} on {header.driver} ({header.plant}): {run.summary.cause}"
    figure.suptitle(title, parse_math=False)
    return figure
