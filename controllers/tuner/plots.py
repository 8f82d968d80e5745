"""The figure of a study."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import ArrayLike

from qube_rt.controllers.tuner.search.acquisition import Search
from qube_rt.controllers.tuner.search.space import Values, values_text
from qube_rt.controllers.tuner.storage.record import TuningTrial
from qube_rt.rt_core.log.plots import draw
from qube_rt.rt_core.log.reader import load

COLUMNS = 4
FAR_OFF = 10.0  # times the least cost, beyond which the scale turns logarithmic


def plot_study(
    trials: Sequence[TuningTrial],
    first: TuningTrial,
    best: TuningTrial,
    search: Search,
    response: Callable[[Values], tuple[ArrayLike, ArrayLike]] | None,
) -> Figure:
    rows = math.ceil(len(search.space) / COLUMNS)
    figure = plt.figure(figsize=(12, 4 + 2.8 * rows), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(4, 2.8 * rows), squeeze=False)[:, 0]
    pair = {"before": first, "after": best}
    logs = {label: Path(trial.log) for label, trial in pair.items() if trial.log}
    logged = len(logs) == 2 and all(log.is_file() for log in logs.values())
    left, *right = top.subplots(1, 2 if response or logged else 1, squeeze=False)[0]
    _convergence(left, trials)
    for axes in right:
        for label, trial in pair.items():
            if response:
                t, output = map(np.asarray, response(trial.values))
            else:
                run = load(logs[label])
                t, output = run.t, run.x[:, 0]
            draw(axes, t, output, f"{label}: cost {trial.cost:.4g}")
        if not response:
            draw(axes, run.t, run.reference, "reference", "k--")
        axes.set(
            xlabel="t (s)",
            ylabel="output" if response else run.plant.labelled(run.plant.joints[0], "reference"),
        )
        axes.legend()
    _posterior(bottom, trials, best, search, rows)
    figure.suptitle(f"Best: {values_text(best.values)}", parse_math=False, wrap=True)
    return figure


def _convergence(axes: Axes, trials: Sequence[TuningTrial]) -> None:
    costs = np.array([trial.cost for trial in trials], dtype=np.float64)
    earlier = sum(trial.earlier for trial in trials)
    numbers = np.arange(len(costs)) + 1 - earlier  # earlier experiments come before trial 1
    axes.plot(numbers, costs, "o", label="trial")
    axes.step(numbers, np.fmin.accumulate(costs), where="post", label="least so far")
    if (bad := numbers[np.isnan(costs)]).size:
        axes.plot(bad, [0.97] * len(bad), "rx", label="bad trial", transform=axes.get_xaxis_transform())
    wide = np.nanmax(costs) > FAR_OFF * np.nanmin(costs) > 0
    axes.set(xlabel="trial", ylabel="cost", yscale="log" if wide else "linear")
    axes.locator_params(axis="x", integer=True)
    axes.grid(True, alpha=0.3)
    axes.legend()


def _posterior(
    figure: SubFigure, trials: Sequence[TuningTrial], best: TuningTrial, search: Search, rows: int
) -> None:
    """Along each parameter, with the others at their best."""
    space, shares = search.space, np.linspace(0, 1, 200)
    model, centre = search.surrogate, space.points([best.values])
    grid = figure.subplots(rows, math.ceil(len(space) / rows), squeeze=False, sharey=True).ravel()
    highest = -math.inf
    for axis, (axes, (name, limits)) in enumerate(zip(grid, space.ranges.items(), strict=False)):
        points, values = np.repeat(centre, len(shares), axis=0), limits.at(shares)
        points[:, axis] = limits.share(values)
        mean, deviation = model.predict(points)
        highest = max(highest, model.cost(mean).max())
        band = model.cost(mean - 2 * deviation), model.cost(mean + 2 * deviation)
        axes.plot(values, model.cost(mean), label="posterior mean")
        axes.fill_between(values, *band, alpha=0.2, label="± 2 σ")
        axes.plot(values, model.cost(search.bound(points)), "--", label="acquisition (lower bound)")
        shading = {"color": "0.5", "alpha": 0.15, "linewidth": 0, "transform": axes.get_xaxis_transform()}
        axes.fill_between(values, 0, 1, where=~search.allowed(points), label="kept out of", **shading)
        if len(space) == 1:
            axes.plot([t.values[name] for t in trials], [t.cost for t in trials], "ko", ms=3)
        axes.plot(best.values[name], best.cost, "r*", markersize=10, label="best")
        if limits.log:
            axes.set_xscale("symlog", linthresh=min(abs(limits.low), abs(limits.high)))
            ticks = [float(f"{tick:.2g}") for tick in limits.at(np.linspace(0, 1, 5))]
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlabel(name, parse_math=False)
    for axes in grid[len(space) :]:
        axes.set_visible(False)
    lowest = min(axes.dataLim.y0 for axes in grid[: len(space)])
    span = highest - lowest or 1.0  # the band's top can be far higher, and would flatten the rest
    grid[0].set(ylabel="cost", ylim=(lowest - 0.1 * span, highest + 0.5 * span))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
