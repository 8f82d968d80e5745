"""Opening a model of any kind."""

from collections.abc import Callable
from pathlib import Path

from qube_rt.models.dnn import network
from qube_rt.models.gp import rig_model as gp_model
from qube_rt.models.koopman import rig_model
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.store import Stored, load_stored

KINDS: dict[str, Callable[[Stored, str], LearnedModel]] = {
    network.KIND: network.NetworkModel.from_stored,
    rig_model.KIND: rig_model.KoopmanModel.from_stored,
    gp_model.KIND: gp_model.GpModel.from_stored,
}


def load_learned(path: Path) -> LearnedModel:
    stored = load_stored(path)
    if stored.about.kind not in KINDS:
        raise InputError(f"{path} holds a {stored.about.kind}, not a model. `qube fit` makes models")
    return KINDS[stored.about.kind](stored, str(path))
