"""Training the MPC's model from data, and its file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from qube_rt.controllers.koopman_mpc.model import dynamics_of
from qube_rt.controllers.shipped import load_shipped
from qube_rt.models.data.dataset import Dataset, unbroken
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
from qube_rt.models.units import MAX_GAIN, Units, stride, turning
from qube_rt.rt_core.errors import InputError, unknown, whole_number
from qube_rt.rt_core.io.store import About, Storable, Stored, reporting_damage
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.plant import Plant, wrap
from qube_rt.rt_core.registry import PLANTS

KIND = "koopman-mpc"
# In the Qube's units.
BALANCING = 0.35  # rad from the target, within which the linear form learns
NEAR = 1.5  # rad: the same for a joint that does not turn freely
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
    """The Koopman model of a rig without its `friction`. `file` is where it was read from.

    The model is in `units`, and each of its steps is `hold` ticks with one input.
    """

    plant: str
    period: float
    koopman: Koopman
    friction: Friction
    sources: list[str]
    units: Units
    hold: int = 1
    file: Path | None = None

    def stored(self) -> Stored:
        settings, arrays = pack_koopman(self.koopman)
        details: dict[str, Any] = {"koopman": settings, "friction": asdict(self.friction)}
        details |= {"units": asdict(self.units), "hold": self.hold}
        return Stored(About(KIND, self.plant, self.period, {"sources": self.sources}, details), arrays)

    @classmethod
    def from_stored(cls, stored: Stored, path: Path) -> "TrainedMpc":
        about, koopman = stored.about, unpack_koopman(stored, str(path))
        layout, dictionary = koopman.layout, koopman.dictionary
        last = [layout.states // 2 - 1]
        angles = [*dictionary.angles] if dictionary.harmonics else last
        if (layout.delays, layout.input_delays, dictionary.centres, angles) != (0, INPUT_DELAYS, 0, last):
            raise InputError(f"{path} is damaged: its model is not one that the MPC can use")
        with reporting_damage(path):
            friction = msgspec.convert(about.details.get("friction"), Friction)
            units = Units.from_stored(about.details.get("units"), layout.states // 2)
        hold = whole_number(f"hold in {path}", about.details.get("hold", 1), 1, 10**6)
        sources = about.origin.get("sources", [])
        return cls(about.plant, about.period, koopman, friction, sources, units, hold, path)

    @classmethod
    def shipped(cls, plant: str, form: str) -> "TrainedMpc":
        return cls.from_stored(*load_shipped(KIND, plant, form))


def train(data: Dataset, form: str | None = None) -> TrainedMpc:
    plant = PLANTS[data.plant]
    form, units, hold = form_for(plant, form), Units.of(plant), stride(plant, data.period)
    data.require(MIN_TIME[form] * units.second, "training the MPC")
    _check_covers(data, form == "bilinear")
    frictionless, friction = without_friction(data)
    if is_own(plant.name):
        if form == "linear":
            frictionless = _near_target(frictionless, units)
            frictionless.require(MIN_TIME[form] * units.second, "training the MPC on motion near the target")
        # The costs would take too much of an input that is far stronger than the Qube's.
        steps = _in_steps(frictionless, units, hold)
        gains = dynamics_of(_fit(steps, "linear"), steps.period).gains
        units = replace(
            units, volt=units.volt / max(1.0, float(np.abs(gains).max()) / steps.period / MAX_GAIN)
        )
        frictionless = _in_steps(frictionless, units, hold)
    koopman = _fit(frictionless, form)
    return TrainedMpc(data.plant, data.period, koopman, friction, list(data.sources), units, hold)


def _check_covers(data: Dataset, swings: bool) -> None:
    plant = PLANTS[data.plant]
    if not (joints := turning(plant)):
        return
    leans = np.abs(wrap(data.angles - plant.target[: len(plant.joints)])[:, joints]).max(axis=1)
    sectors = np.histogram(leans, [0, BALANCING, 1, 2, 4])[0] * data.period
    least = MIN_UPRIGHT_TIME * plant.slowness
    if sectors[0] < least or (swings and sectors.min() < plant.slowness):
        raise InputError(
            f"the MPC needs {least:.3g} s of balancing in its data{', and swing-ups' * swings}; "
            f"this has {sectors[0]:.1f} s near the target. `qube collect` gathers both"
        )


def _near_target(data: Dataset, units: Units) -> Dataset:
    """The stretches in which each joint that affects the motion is `NEAR` to a pose that may be asked for."""
    plant = PLANTS[data.plant]
    errors = plant.errors(data.angles, data.angles[:, 0] if plant.travel < np.inf else plant.target[0])
    good = np.delete(np.abs(errors) / units.radians, plant.cyclic, axis=1).max(axis=1, initial=0) < NEAR
    return data.take(unbroken(good, np.isin(np.arange(1, len(data)), data.bounds)))


def _in_steps(data: Dataset, units: Units, hold: int) -> Dataset:
    """The data in `units`, with a row for every `hold` ticks and their mean input. Each phase is an episode."""
    angles, inputs = [], []
    for rows in data.episodes:
        positions = (data.angles[rows] - units.zeros) / units.radians
        means = np.convolve(data.u[rows], np.ones(hold))[hold - 1 : len(positions)] / hold / units.volt
        for phase in range(min(hold, len(means))):
            angles.append(positions[phase : len(means) : hold])
            inputs.append(means[phase::hold])
    bounds, period = np.cumsum([0, *map(len, inputs)]), hold * data.period / units.second
    return Dataset(data.plant, period, np.concatenate(angles), np.concatenate(inputs), bounds)


def _fit(steps: Dataset, form: str) -> Koopman:
    plant = PLANTS[steps.plant]
    settings: dict[str, Any] = {"ridge": RIDGE, "saturate": False}
    if form == "linear" and (plant.has_pendulum or is_own(plant.name)):
        settings["harmonics"] = 0
    elif is_own(
        plant.name
    ):  # a slow plant's data holds few swings, so it keeps the dictionary's larger ridge
        del settings["ridge"]
    # `default_koopman` takes the period in the plant's own time.
    koopman = default_koopman(plant.name, form, steps.period * plant.slowness, **settings)
    return koopman.fit(*episodes_of(steps, 0.0, BALANCING if form == "linear" else np.inf))
