"""The prediction score: open-loop error over windows that start every 0.5 s."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from qube_rt.models.data.dataset import Dataset, Rows, around
from qube_rt.models.prediction import Model, Past
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS

STRIDE = 0.5  # s
BLOCK_WINDOWS = 500


@dataclass(frozen=True)
class Score:
    """`rmse[joint]` in that joint's unit, over all windows and all ticks up to the horizon."""

    model: str
    horizon: int
    windows: int
    rmse: dict[str, float]
    by_tick: Array = field(repr=False)  # the RMSE at each tick ahead, [tick, joint]


def heading(plant: Plant, joint: str) -> str:
    """The joint's name, with its unit if that is known."""
    return f"{joint} ({unit})" if (unit := plant.units.get(joint)) else joint


def error_text(plant: Plant, joint: str, error: float) -> str:
    """An error in a joint's position, to about a ten-thousandth of its scale."""
    decimals = 4 - round(math.log10(plant.scales[plant.joints.index(joint)]))
    return f"{error:.{max(decimals, 0)}f}"


def window_starts(data: Dataset, horizon: int) -> Rows:
    stride = max(1, round(STRIDE / data.period))
    starts = data.starts(stride, horizon, stride)
    if not len(starts):
        longest = np.diff(data.bounds).max()
        raise InputError(
            f"a horizon of {horizon} needs an episode of over {stride + horizon} rows, not {longest}"
        )
    return starts


def predict(model: Model, data: Dataset, starts: Rows, horizon: int) -> Array:
    """Predict the angles in open loop. Of the data after each start, the model sees only the inputs."""
    with np.errstate(all="ignore"):  # a model may diverge
        return model.predict(Past.before(data, starts), data.u[around(starts, 0, horizon - 1)])


def _squared_errors(model: Model, data: Dataset, horizon: int, starts: Rows) -> Array:
    """Summed over the windows, as [tick, joint]."""
    errors = predict(model, data, starts, horizon) - data.angles[around(starts, 1, horizon)]
    return np.asarray((np.where(np.abs(errors) < 1e100, errors, np.inf) ** 2).sum(axis=0))


def score(name: str, model: Model, data: Dataset, horizons: Sequence[int]) -> list[Score]:
    """The model's `Score` at each horizon, over every window that is long enough for it."""
    starts = window_starts(data, min(horizons))
    window_starts(data, max(horizons))
    room = data.bounds[np.searchsorted(data.bounds, starts, side="right")] - starts - 1
    joints = PLANTS[data.plant].joints
    totals = {horizon: np.zeros((horizon, len(joints))) for horizon in horizons}
    for longest in totals:
        mine = starts[(room >= longest) & (room < min((h for h in totals if h > longest), default=np.inf))]
        blocks = [mine[first : first + BLOCK_WINDOWS] for first in range(0, len(mine), BLOCK_WINDOWS)]
        with ThreadPoolExecutor(os.cpu_count() if model.reentrant else 1) as pool:
            for squares in pool.map(partial(_squared_errors, model, data, longest), blocks):
                for horizon in (h for h in totals if h <= longest):
                    totals[horizon] += squares[:horizon]
    scores = []
    for horizon, total in totals.items():
        windows = int(np.count_nonzero(room >= horizon))
        rmse = dict(zip(joints, np.sqrt(total.mean(axis=0) / windows).tolist(), strict=True))
        scores.append(Score(name, horizon, windows, rmse, np.sqrt(total / windows)))
    return scores
