"""Training the MPC's model from data, and its file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec
import numpy as np

from qube_rt.controllers.shipped import load_shipped
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.koopman.estimator import Koopman
from qube_rt.models.koopman.rig_model import (
    INPUT_DELAYS,
    default_koopman,
    episodes_of,
    pack_koopman,
    unpack_koopman,
)
from qube_rt.models.physics.friction import Friction
from qube_rt.models.physics.friction_fit import without_friction
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.store import About, Storable, Stored
from qube_rt.rt_core.plant import Plant, wrap
from qube_rt.rt_core.registry import PLANTS

KIND = "koopman-mpc"
BALANCING = 0.35  # rad of α, within which the linear form learns
MIN_TIME = {"linear": 5.0, "bilinear": 30.0}  # s
MIN_UPRIGHT_TIME = 5.0  # s
RIDGE = 1e-7  # small, since the data is required to cover what the plan will do


def form_for(plant: Plant, form: str | None) -> str:
    forms = ("bilinear", "linear") if plant.has_pendulum else ("linear",)
    if form is not None and form not in forms:
        raise unknown(f"form for the {plant.name}:", form, forms)
    return form or forms[0]


@dataclass(frozen=True)
class TrainedMpc(Storable):
    """The Koopman model of a rig without its `friction`. `file` is where it was read from."""

    plant: str
    period: float
    koopman: Koopman
    friction: Friction
    sources: list[str]
    file: Path | None = None

    def stored(self) -> Stored:
        settings, arrays = pack_koopman(self.koopman)
        details = {"koopman": settings, "friction": asdict(self.friction)}
        return Stored(About(KIND, self.plant, self.period, {"sources": self.sources}, details), arrays)

    @classmethod
    def from_stored(cls, stored: Stored, path: Path) -> "TrainedMpc":
        about, koopman = stored.about, unpack_koopman(stored, str(path))
        layout, dictionary = koopman.layout, koopman.dictionary
        shape = layout.delays, layout.input_delays, dictionary.centres, [*dictionary.angles]
        if shape != (0, INPUT_DELAYS, 0, [layout.states // 2 - 1]):
            raise InputError(f"{path} is damaged: its model is not one that the MPC can use")
        try:
            friction = msgspec.convert(about.details.get("friction"), Friction)
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return cls(about.plant, about.period, koopman, friction, about.origin.get("sources", []), path)

    @classmethod
    def shipped(cls, plant: str, form: str) -> "TrainedMpc":
        return cls.from_stored(*load_shipped(KIND, plant, form))


def train(data: Dataset, form: str | None = None) -> TrainedMpc:
    plant = PLANTS[data.plant]
    form = form_for(plant, form)
    data.require(MIN_TIME[form], "training the MPC")
    balancing = plant.has_pendulum and form == "linear"
    if plant.has_pendulum:
        sectors = np.histogram(np.abs(wrap(data.angles[:, 1])), [0, BALANCING, 1, 2, 4])[0] * data.period
        if sectors[0] < MIN_UPRIGHT_TIME or (not balancing and sectors.min() < 1):
            more = "" if balancing else ", and swing-ups"
            raise InputError(
                f"the MPC needs {MIN_UPRIGHT_TIME:g} s of balancing in its data{more}; "
                f"this has {sectors[0]:.1f} s upright. `qube collect` gathers both"
            )
    koopman = default_koopman(
        data.plant, form, data.period, ridge=RIDGE, saturate=False, **({"harmonics": 0} if balancing else {})
    )
    frictionless, friction = without_friction(data)
    koopman.fit(*episodes_of(frictionless, 0.0, BALANCING if balancing else np.inf))
    return TrainedMpc(data.plant, data.period, koopman, friction, list(data.sources))
