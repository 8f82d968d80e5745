"""A plant's parameters: its default rig, the values that are possible, and the vector that compiled code takes."""

from collections.abc import Mapping
from importlib.resources import files
from types import SimpleNamespace

import msgspec
import numpy as np

from qube_rt.models.physics.dynamics import Dynamics, dynamics_of
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.rig_file import parse_rig
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Limits, Rig

POSITIVE = {"Rm", "km", "Jr", "Jp", "mp", "r", "l", "J"}
# The integrator is accurate only for motions slower than this, in 1/s.
MAX_RATE = 400.0


def default_rig(name: str) -> Rig:
    """The default rig of a plant, or a built-in rig file by its name, such as "datasheet"."""
    if name not in PLANTS:
        file = files("qube_rt.models.plants") / f"{name}.toml"
        return rig_from_text(file.read_text(encoding="utf-8"), name)
    plant = PLANTS[name]
    limits = Limits(plant.input_limit, plant.travel, plant.hard_stop, plant.speed_limit)
    return Rig("sim", name, dict(plant.parameters), limits)


def rig_from_text(text: str, origin: str) -> Rig:
    """A simulated rig from a rig file that leaves nothing out."""
    return msgspec.convert(parse_rig(str(text), origin) | {"driver": "sim"}, Rig)


def pack(plant: str, parameters: Mapping[str, float]) -> tuple[Dynamics, Array]:
    """The plant's compiled equations, and the parameter vector that they take."""
    values = [parameters[name] for name in PLANTS[plant].parameters]
    return dynamics_of(plant), np.array(values, dtype=np.float64)


def pack_truth(rig: Rig, changed: Mapping[str, float] | None = None) -> tuple[Dynamics, Array]:
    """Like `pack`, for a simulated rig's true equations and parameters."""
    plant = rig.plant if rig.simulation.equations == "own" else rig.simulation.equations
    return pack(plant, {**PLANTS[plant].parameters, **rig.true_parameters, **(changed or {})})


def check_parameters(name: str, p: Mapping[str, float]) -> None:
    """Refuse values that no rig can have."""
    plant = PLANTS[name]
    for key, usual in plant.parameters.items():
        number(f"the parameter {key}", p[key], -np.inf if key == "theta0" or usual < 0 else 0.0)
        if key in POSITIVE and p[key] == 0:
            raise InputError(f"the parameter {key} must be above 0")
    if plant.fastest_rate and (rate := plant.fastest_rate(SimpleNamespace(**p))) > MAX_RATE:
        raise InputError(
            f"these parameters give a time constant of {1e3 / rate:.2g} ms, under the limit of "
            f"{1e3 / MAX_RATE:g} ms. Check that they are in SI units"
        )
