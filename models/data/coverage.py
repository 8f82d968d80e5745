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
# The box that matters: a swing-up's for the pendulum, brisk moves for the others. A disk's angle has no effect.
SPANS = {
    "furuta": {"theta": 1.5, "alpha": math.pi, "theta_dot": 10.0, "alpha_dot": 22.0},
    "disk": {"q_dot": 100.0},
    "link": {"q": math.pi / 2, "q_dot": 2.0},
}
PLANES = {
    "furuta": (("theta", "theta_dot"), ("alpha", "alpha_dot"), ("alpha", "u")),
    "disk": (("q_dot", "u"),),
    "link": (("q", "q_dot"), ("q", "u")),
}


@dataclass(frozen=True)
class Coverage:
    """`cells` is the share of a 10 × 10 grid that was visited, for pairs of signals. `time` is in s."""

    ranges: dict[str, tuple[float, float]]
    cells: dict[str, float]
    time: dict[str, float]


def coverage(data: Dataset, limits: Limits) -> Coverage:
    signals = dict(zip(PLANTS[data.plant].states, data.x.T, strict=True)) | {"u": data.u}
    time = {}
    if "alpha" in signals:
        signals["alpha"] = wrap(signals["alpha"])
        counts = np.histogram(np.abs(signals["alpha"]), [0, 0.3, math.pi / 2, math.pi - 0.3, 4])[0]
        time = dict(
            zip(("upright", "raised", "swinging", "hanging"), (counts * data.period).tolist(), strict=True)
        )
    spans = SPANS[data.plant] | {"u": limits.voltage}
    cells = {}
    for across, up in PLANES[data.plant]:
        box = [(-spans[name], spans[name]) for name in (across, up)]
        cells[f"{across} and {up}"] = float(
            np.mean(np.histogram2d(signals[across], signals[up], BINS, box)[0] >= VISITS)
        )
    return Coverage({name: (float(v.min()), float(v.max())) for name, v in signals.items()}, cells, time)
