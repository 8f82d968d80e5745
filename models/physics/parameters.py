"""A plant's parameters: its default rig, the values that are possible, and the vector that compiled code takes."""

from collections.abc import Mapping
from importlib.resources import files
from types import SimpleNamespace

import msgspec
import numpy as np
from msgspec.structs import replace

from qube_rt.models.physics.dynamics import Dynamics, dynamics_of
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.rig_file import parse_rig
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.mechanism.own import is_own, version_of
from qube_rt.rt_core.mechanism.scales import slopes
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Change, Limits, Rig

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
    return Rig("sim", name, dict(plant.parameters), limits, version=version_of(name))


def rig_from_text(text: str, origin: str) -> Rig:
    """A simulated rig from a rig file that leaves nothing out."""
    return msgspec.convert(parse_rig(str(text), origin) | {"driver": "sim"}, Rig)


def fold_extras(rig: Rig) -> Rig:
    """The rig with its extras, such as a tip mass, worked into the parameters: as told, as true, and as changed.

    No extra is left in it. So all other code sees the whole rig, and no file that is written can add one again.
    """
    plant, simulation = PLANTS[rig.plant], rig.simulation
    changes = sorted(simulation.changes, key=lambda change: change.at)
    layers = [rig.parameters, simulation.parameters, *(change.parameters for change in changes)]
    if not any(name in layer for layer in layers for name in plant.extras):
        return rig
    given: dict[str, float] = {}
    whole: dict[str, float] = {}
    folded = []
    for layer in layers:  # each overrides those before it
        given |= layer
        bare = {name: value for name, value in given.items() if name not in plant.extras}
        check_parameters(rig.plant, bare)
        extras = {name: given[name] for name in plant.extras if name in given}
        before, whole = whole, {**bare, **plant.with_extras(SimpleNamespace(**bare), **extras)}
        folded.append(
            {name: value for name, value in whole.items() if name in layer or value != before[name]}
        )
    told, true, *changed = folded
    timed = tuple(Change(change.at, values) for change, values in zip(changes, changed, strict=True))
    return replace(rig, parameters=told, simulation=replace(simulation, parameters=true, changes=timed))


def pack(plant: str, parameters: Mapping[str, float]) -> tuple[Dynamics, Array]:
    """The plant's compiled equations, and the parameter vector that they take."""
    values = [parameters.get(name, usual) for name, usual in PLANTS[plant].parameters.items()]
    return dynamics_of(plant), np.array(values, dtype=np.float64)


def pack_truth(rig: Rig, changed: Mapping[str, float] | None = None) -> tuple[Dynamics, Array]:
    """Like `pack`, for a simulated rig's true equations and parameters."""
    plant = rig.plant if rig.simulation.equations == "own" else rig.simulation.equations
    return pack(plant, {**PLANTS[plant].parameters, **rig.true_parameters, **(changed or {})})


def check_parameters(name: str, p: Mapping[str, float]) -> None:
    """Refuse values that no rig can have."""
    plant = PLANTS[name]
    for key, usual in plant.parameters.items():
        signed = key in plant.signed or usual < 0 or (usual == 0 and is_own(name) and not plant.has_motor)
        number(f"the parameter {key}", p[key], -np.inf if signed else 0.0)
        if key in POSITIVE and usual and p[key] == 0:
            raise InputError(f"the parameter {key} must be above 0")
    if (rate := fastest_rate(plant, p)) > MAX_RATE:
        raise InputError(
            f"these parameters give a time constant of {1e3 / rate:.2g} ms, under the limit of "
            f"{1e3 / MAX_RATE:g} ms. Check that they are in SI units, or in those of the equations"
        )


def fastest_rate(plant: Plant, p: Mapping[str, float]) -> float:
    """The fastest mode at rest or at the target, in 1/s. It is 0 if the plant's code has not been named."""
    if plant.fastest_rate:
        return plant.fastest_rate(SimpleNamespace(**p))
    try:
        matrices = [slopes(plant, p, x)[0] for x in (plant.rest, plant.target) if plant.digest]
        return float(np.abs(np.linalg.eigvals(matrices)).max()) if matrices else 0.0
    except (ArithmeticError, ValueError) as error:
        raise InputError(f"with these parameters the equations fail with {describe(error)}") from None
