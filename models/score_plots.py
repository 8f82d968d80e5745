"""Predictions laid over the recording, and how their error grows."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from qube_rt.models.data.dataset import Dataset, around
from qube_rt.models.prediction import Model
from qube_rt.models.scoring import Score, heading, predict, window_starts
from qube_rt.rt_core.registry import PLANTS

EXAMPLES = 4


def plot_scores(models: Mapping[str, Model], data: Dataset, scores: Sequence[Score]) -> Figure:
    """Plot example windows and the error by horizon. Examples are picked by their motion, never by a model's error."""
    horizon, plant = max(score.horizon for score in scores), PLANTS[data.plant]
    joints = [heading(plant, joint) for joint in plant.joints]
    starts = window_starts(data, horizon)
    moves = np.ptp(data.angles[around(starts, 0, horizon)], axis=1) / plant.scales
    ranked = starts[np.argsort(moves.sum(axis=1))]
    shown = ranked[np.unique(np.linspace(len(ranked) // 2, len(ranked) - 1, EXAMPLES).astype(int))]
    figure = plt.figure(figsize=(3 * len(shown) + 3, 2.7 * len(joints) + 0.7), layout="constrained")
    grid = figure.subplots(len(joints), len(shown) + 1, squeeze=False)
    t = np.arange(1, horizon + 1) * data.period
    curves = {"recorded": data.angles[around(shown, 1, horizon)]}
    curves |= {name: predict(model, data, shown, horizon) for name, model in models.items()}
    growth = {score.model: score.by_tick for score in scores if score.horizon == horizon}
    for joint, row in enumerate(grid):
        for index, (name, angles) in enumerate(curves.items()):
            colour, width = (f"C{index - 1}", 1.1) if index else ("0.75", 4)
            for axes, window in zip(row, angles, strict=False):
                axes.plot(t, window[:, joint], color=colour, linewidth=width)
            if index:
                row[-1].semilogy(t, growth[name][:, joint], color=colour)
        row[0].set_ylabel(joints[joint])
        row[-1].set_ylabel(f"RMSE of {joints[joint]}")
    for axes, title in zip(grid[0], [*(f"from row {start}" for start in shown), "all windows"], strict=True):
        axes.set_title(title)
    for axes in grid[-1]:
        axes.set_xlabel("time ahead (s)")
    legend = figure.legend(grid[0, 0].lines, list(curves), loc="outside upper center", ncols=len(curves))
    plt.setp(legend.get_texts(), parse_math=False)
    return figure
