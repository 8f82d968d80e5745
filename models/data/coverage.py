"""How well a data set covers the states that a controller will visit."""

import math
from dataclasses import dataclass

import numpy as np

from qube_rt.models.data.dataset import Dataset
from qube_rt.rt_core.plant import wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Limits

BINS = 10
VISITS = 3  # rows that make a cell count
# Half-widths of the grid, in rad and rad/s, unless the plant declares "coverage.spans".
ANGLE_SPAN, RATE_SPAN = math.pi / 2, 2.0
ZONES = {"upright": 0.3, "raised": math.pi / 2, "swinging": math.pi - 0.3, "hanging": 4}  # up to this |α|


@dataclass(frozen=True)
class Coverage:
    """`cells` is the fraction of a 10 × 10 grid visited, for pairs of signals. `time` is the s in each zone of α."""

    ranges: dict[str, tuple[float, float]]
    cells: dict[str, float]
    time: dict[str, float]


def coverage(data: Dataset, limits: Limits) -> Coverage:
    plant = PLANTS[data.plant]
    signals = dict(zip(plant.states, data.x.T, strict=True)) | {"u": data.u}
    time = {}
    if "alpha" in signals:
        signals["alpha"] = wrap(signals["alpha"])
        counts = np.histogram(np.abs(signals["alpha"]), [0, *ZONES.values()])[0]
        time = dict(zip(ZONES, (counts * data.period).tolist(), strict=True))
    usual = {name: ANGLE_SPAN if name in plant.joints else RATE_SPAN for name in plant.states}
    spans = plant.default("coverage.spans", usual) | {"u": limits.voltage}
    planes = [*((joint, f"{joint}_dot") for joint in plant.joints), (plant.joints[-1], "u")]
    cells = {}
    for across, up in plant.default("coverage.planes", planes):
        box = [(-spans[name], spans[name]) for name in (across, up)]
        visits = np.histogram2d(signals[across], signals[up], BINS, box)[0]
        cells[f"{across} and {up}"] = float(np.mean(visits >= VISITS))
    return Coverage({name: (float(v.min()), float(v.max())) for name, v in signals.items()}, cells, time)
