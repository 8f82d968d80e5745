"""A learned model for the MPC, and the form in which a log keeps it."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from msgspec.structs import replace

from qube_rt.controllers.mpc.model import Source
from qube_rt.models.loading import learned_from, load_learned
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.errors import InputError, brief
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.store import Storable, Stored, check_fits
from qube_rt.rt_core.protocols import Setup

KIND = "mpc"
# By the kind that a model's file states: the module whose `source` adapts it for the solver.
ADAPTERS = {kind: f"{__package__}.{kind}" for kind in ("dnn", "gp", "koopman")}


@dataclass(frozen=True)
class MpcModel(Storable):
    """A learned `model`, and the `name` of the file that it came from. It is stored as the model is, as kind "mpc"."""

    model: LearnedModel
    name: str

    @classmethod
    def of(cls, model: PathLike | LearnedModel) -> "MpcModel":
        if isinstance(model, LearnedModel):
            return cls(model, "")
        if not isinstance(model, str | Path):
            raise InputError(f"model must be a file from `qube fit`, not {brief(model)}")
        return cls(load_learned(as_path(model)), str(model))

    def source(self, setup: Setup) -> Source:
        name, kind = self.name or "the model", self.model.stored().about.kind
        check_fits(name, (self.model.plant, self.model.period), setup.plant.name, setup.period)
        if kind not in ADAPTERS:
            raise InputError(
                f"{name} is a {kind} model. mpc has compiled code only for {', '.join(ADAPTERS)}"
            )
        source: Source = import_module(ADAPTERS[kind]).source(self.model, setup)
        return source

    def stored(self) -> Stored:
        inner = self.model.stored()
        details = inner.about.details | {"model_kind": inner.about.kind, "model_name": self.name}
        return Stored(replace(inner.about, kind=KIND, details=details), inner.arrays)

    @classmethod
    def from_stored(cls, stored: Stored, path: Path) -> "MpcModel":
        details = stored.about.details
        about = replace(stored.about, kind=str(details.get("model_kind")))
        return cls(learned_from(Stored(about, stored.arrays), path), str(details.get("model_name")))
