"""How well a data set covers the states that a controller will visit."""

import math
from dataclasses import dataclass

import numpy as np

from qube_rt.models.data.dataset import Dataset
from qube_rt.rt_core.plant import Plant, wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Limits

BINS = 10
VISITS = 3  # rows that make a cell count
# Half-widths of the grid, in the joints' scales and those per time scale, unless the plant has "coverage.spans".
POSITION_SPAN, RATE_SPAN = math.pi / 2, 0.2
SWING_SPAN = 2.0  # rad per time scale: the rate at which a pendulum passes its rest after a fall
ZONES = {"upright": 0.3, "raised": math.pi / 2, "swinging": math.pi - 0.3, "hanging": 4}  # up to this lean


@dataclass(frozen=True)
class Coverage:
    """`cells` is the fraction of a 10 × 10 grid visited, for pairs of signals. `time` is the s in each zone of lean."""

    ranges: dict[str, tuple[float, float]]
    cells: dict[str, float]
    time: dict[str, float]


def coverage(data: Dataset, limits: Limits) -> Coverage:
    plant = PLANTS[data.plant]
    signals = dict(zip(plant.states, data.x.T, strict=True)) | {"u": data.u}
    for joint, target in plant.wrapping:
        signals[plant.joints[joint]] = target + wrap(data.angles[:, joint] - target)
    time = {}
    if plant.needs_raising:
        counts = np.histogram(plant.lean(data.angles, plant.target[0]), [0, *ZONES.values()])[0]
        time = dict(zip(ZONES, (counts * data.period).tolist(), strict=True))
    centres = dict(zip(plant.states, plant.target, strict=True)) | {"u": 0.0}
    spans = _usual_spans(plant) | plant.default("coverage.spans", {}) | {"u": limits.voltage}
    planes = [*((joint, f"{joint}_dot") for joint in plant.joints), (plant.joints[-1], "u")]
    cells = {}
    for across, up in plant.default("coverage.planes", planes):
        box = [(centres[name] - spans[name], centres[name] + spans[name]) for name in (across, up)]
        visits = np.histogram2d(signals[across], signals[up], BINS, box)[0]
        cells[f"{across} and {up}"] = float(np.mean(visits >= VISITS))
    return Coverage({name: (float(v.min()), float(v.max())) for name, v in signals.items()}, cells, time)


def _usual_spans(plant: Plant) -> dict[str, float]:
    spans = {}
    for index, (joint, scale) in enumerate(zip(plant.joints, plant.scales, strict=True)):
        swings = plant.needs_raising and index in plant.upright
        spans[joint] = math.pi if swings else POSITION_SPAN * scale
        rate = SWING_SPAN if swings else scale * (RATE_SPAN if len(plant.joints) == 1 else 1.0)
        spans[f"{joint}_dot"] = rate / plant.time_scale
    return spans
