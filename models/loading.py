"""Opening a model of any kind."""

from pathlib import Path

from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.store import Stored, load_stored
from qube_rt.rt_core.registry import MODELS


def load_learned(path: Path) -> LearnedModel:
    return learned_from(load_stored(path), path)


def learned_from(stored: Stored, path: Path) -> LearnedModel:
    if stored.about.kind not in MODELS:
        raise InputError(f"{path} holds a {stored.about.kind}, not a model. `qube fit` makes models")
    model: LearnedModel = MODELS[stored.about.kind].from_stored(stored, str(path))
    return model
