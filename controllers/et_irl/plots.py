"""The figure of an et-irl run: its events, threshold, residual and weights."""

import re

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.log.plots import draw
from qube_rt.rt_core.log.run import Run


def plot_learning(run: Run) -> Figure:
    if "threshold" not in run.all_ticks:
        raise InputError("this is not a run of et-irl")

    def numbered(letter: str) -> list[str]:
        return [name for name in run.all_ticks if re.fullmatch(rf"{letter}\d+", name)]

    panels = {
        "z": numbered("z"),
        f"u ({run.plant.input_unit})": ["u"],
        "trigger": ["gap", "threshold"],
        "Bellman residual": ["residual"],
        "weights": numbered("w"),
        "gain at zero": numbered("k"),
    }
    figure, grid = plt.subplots(len(panels) + 1, sharex=True, figsize=(10, 12), layout="constrained")
    for axes, (label, names) in zip(grid, panels.items(), strict=False):
        for name in names:
            draw(axes, run.t, run[name], name)
        axes.set_ylabel(label)
        if len(names) > 1:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(names) // 6, fontsize="small")
    events = run.t[run["event"] > 0]
    draw(grid[-1], events[1:], np.diff(events), style=".")
    grid[-1].set(xlabel="t (s)", ylabel="since last event (s)")
    figure.suptitle(f"et-irl on the {run.plant.name}: events on {len(events)} of {len(run.t)} ticks")
    return figure
