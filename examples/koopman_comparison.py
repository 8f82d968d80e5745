"""Bruder et al.'s comparison of models, on recordings of a real Servo 2.

    python examples/koopman_comparison.py FOLDER

FOLDER holds `train` and `validation` from svanesch/tustinNetTransferLearning. The error is the paper's: the mean
distance between prediction and recording, over the recording's mean distance from the origin: hanging rest.
"""

import math
import sys
from pathlib import Path

import numpy as np

import qube_rt
from qube_rt.models.data.dataset import around
from qube_rt.models.scoring import predict, window_starts
from qube_rt.rt_core.plant import wrap

HORIZON = 100


def normalised_error(model, data) -> float:
    starts = window_starts(data, HORIZON)
    recorded = data.angles[around(starts, 1, HORIZON)]
    miss = np.linalg.norm(predict(model, data, starts, HORIZON) - recorded, axis=-1)
    return float(miss.mean() / np.hypot(recorded[..., 0], wrap(recorded[..., 1] - math.pi)).mean())


def compare(folder: Path, effort: float = 1.0) -> dict[str, float]:
    train, validation = (
        qube_rt.import_data(folder / part, columns="u,theta,alpha,t", negate="u")
        for part in ("train", "validation")
    )
    models = {
        "linear state-space": qube_rt.fit_koopman(train, "linear", degree=1, harmonics=0),
        "linear Koopman": qube_rt.fit_koopman(train, "linear", auto=True),
        "nonlinear Koopman": qube_rt.fit_koopman(train, "nonlinear", auto=True),
        "DNN": qube_rt.fit_dnn(train, effort=effort),
    }
    return {name: normalised_error(model, validation) for name, model in models.items()}


if __name__ == "__main__":
    for name, error in compare(Path(sys.argv[1])).items():
        print(f"{name:<20}{error:.1%}")
