"""The plots of an evaluation, and its page."""

import base64
import html
import io
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import replacing
from qube_rt.rt_core.log.plots import save_figure
from qube_rt.sim.evaluation.results import Evaluation, Row

PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>body{{font:15px system-ui;max-width:1200px;margin:2em auto;padding:0 1em}}img{{width:100%}}
table{{border-collapse:collapse;display:block;overflow-x:auto;font-variant-numeric:tabular-nums}}
td,th{{padding:.3em .7em;border-bottom:1px solid #ddd;text-align:left}}</style>
<h1>{title}</h1><table>{rows}</table>{notes}<img alt="Plots of the table" src="data:image/svg+xml;base64,{plots}">
"""
LEGEND = (
    "Figures are medians over the trials. Errors and effort are RMS, and the tick is the p99 of the controller's step. "
    "In the plots a dot is the median, and its bar spans the middle 80 % of trials, or success's 95 % interval. "
    "A median of `never` has no dot. "
    "A controller that looks ahead read the reference's future, which lowers its tracking error: "
    "--no-preview compares without that. Where the pendulum is raised by the energy law, the swing-up's figures "
    "are mostly that classical law's, whichever controller then balances."
)


def plot_evaluation(evaluation: Evaluation) -> Figure:
    """A row of panels for each task. In a sweep each controller is a line."""
    if not evaluation.rows:
        raise InputError("no trial was finished, so there is nothing to plot")
    labels = {
        "success": "success (%)",
        "catch_time": "catch or recovery (s)",
        "steady_error": evaluation.plant.labelled("steady error", "reference"),
        "effort": evaluation.plant.labelled("effort", "u"),
        "tick_time": "tick, p99 (µs)",
    }
    sweep = next((name for name in ("latency", "period") if evaluation.swept(name)), None)
    lines: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in evaluation:
        both = sweep == "latency" and evaluation.swept("period")
        line = evaluation.label(row.controller)
        lines[row.task][f"{line}, {row.period * 1e3:g} ms" if both else line].append(row)
    names = list(dict.fromkeys(name for task in lines.values() for name in task))
    slowest = max((row.tick_time for row in evaluation if np.isfinite(row.tick_time)), default=0.0)
    height = 2.4 if sweep else 1.0 + 0.28 * len(names)
    figure = plt.figure(figsize=(14, 0.9 + height * len(lines)), layout="constrained")
    grid = figure.subplots(len(lines), len(labels), sharex=bool(sweep), squeeze=False)
    for panels, (task, rows) in zip(grid, lines.items(), strict=True):
        for axes, (name, label) in zip(panels, labels.items(), strict=True):
            if task == "tracking" and name == "catch_time":
                name, label = "error", evaluation.plant.labelled("error", "reference")
            for index, line in enumerate(names):
                _draw(axes, rows[line], name, sweep, index)
            axes.set_title(f"{task}: {label}", fontsize=10)
            axes.grid(True, alpha=0.3)
            if name == "tick_time":
                (axes.set_yscale if sweep else axes.set_xscale)("log")
                (axes.set_ylim if sweep else axes.set_xlim)(0.5, max(1e4, 3e6 * slowest))
            elif name != "success":
                axes.update_datalim([(0, 0)], updatex=not sweep, updatey=bool(sweep))
                axes.autoscale_view()
            if sweep:
                axes.set_xlabel(f"{sweep} (ms)")
            else:
                shown = names if axes is panels[0] else [""] * len(names)
                axes.set_yticks(range(len(names)), shown, parse_math=False)
                axes.set_ylim(len(names) - 0.5, -0.5)
    if sweep:
        legend = figure.legend(
            grid[0, 0].containers, names, loc="outside lower center", ncols=min(4, len(names))
        )
        plt.setp(legend.get_texts(), parse_math=False)
    figure.suptitle(evaluation.title, parse_math=False)
    return figure


def _draw(axes: Axes, rows: list[Row], name: str, sweep: str | None, index: int) -> None:
    rows = sorted(rows, key=lambda row: getattr(row, sweep or "period"))
    low, middle, high = np.reshape([_spread(row, name) for row in rows], (-1, 3)).T
    bars, style = np.abs([middle - low, high - middle]), {"color": f"C{index}", "capsize": 3, "markersize": 5}
    if sweep:
        axes.errorbar([getattr(row, sweep) * 1e3 for row in rows], middle, yerr=bars, fmt="o-", **style)  # type: ignore[arg-type]
    else:
        axes.errorbar(middle, [index] * len(rows), xerr=bars, fmt="o", **style)  # type: ignore[arg-type]


def _spread(row: Row, name: str) -> list[float]:
    """The bar's low end, its dot and its high end. Trials with no finite value count as the largest finite one."""
    if name == "success":
        return [100 * row.interval[0], 100 * row.success, 100 * row.interval[1]]
    values = np.array([getattr(trial, name) for trial in row.trials])
    if not np.isfinite(middle := getattr(row, name)):
        return [np.nan] * 3
    low, high = np.quantile(np.minimum(values, values[np.isfinite(values)].max()), [0.1, 0.9])
    return [value * (1e6 if name == "tick_time" else 1) for value in (low, middle, high)]


def write_report(evaluation: Evaluation, path: Path) -> None:
    figure = plot_evaluation(evaluation)
    plt.close(figure)
    if path.suffix.lower() != ".html":
        save_figure(figure, path, overwrite=True)
        return
    figure.savefig(svg := io.BytesIO(), format="svg")
    rows = "".join(
        "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"
        for number, cells in enumerate(evaluation.cells())
        for tag in ["td" if number else "th"]
    )
    stopped = [f"The trials ended early: {evaluation.stopped.cause}"] if evaluation.stopped else []
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in (*stopped, *evaluation.skipped, LEGEND))
    plots = base64.b64encode(svg.getvalue()).decode()
    page = PAGE.format(title=html.escape(evaluation.title), rows=rows, notes=notes, plots=plots)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
