"""The plants' physical parameters: their names, their ranges, and the default rigs."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np

from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.rig_file import parse_rig
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.rig import Rig

_MOTOR = ("Rm", "km", "dead_band", "coulomb")
# In the order of dynamics.py's kinds, and of its parameter vectors.
NAMES = {
    "furuta": (*_MOTOR, "Jr", "br", "Jp", "mp", "r", "l", "bp", "ks", "theta0"),
    "disk": (*_MOTOR, "J", "b"),
    "link": ("J", "M", "l", "D"),
}
POSITIVE = {"Rm", "km", "Jr", "Jp", "mp", "r", "l", "J"}
# The integrator is accurate only for motions slower than this, in 1/s.
MAX_RATE = 400.0


@cache
def _default_text(name: str) -> str:
    return (files("qube_rt.models") / "rigs" / f"{name}.toml").read_text(encoding="utf-8")


def default_rig(name: str) -> Rig:
    """A plant's, or "datasheet"."""
    return rig_from_text(_default_text(name), name)


def rig_from_text(text: str, origin: str) -> Rig:
    """A simulated rig from a rig file that leaves nothing out."""
    return msgspec.convert(parse_rig(str(text), origin) | {"driver": "sim"}, Rig)


def pack(plant: str, parameters: Mapping[str, float]) -> tuple[int, Array]:
    """The kind and the vector that the compiled dynamics take."""
    return list(NAMES).index(plant), np.array([parameters[name] for name in NAMES[plant]], dtype=np.float64)


def pack_truth(rig: Rig, changed: Mapping[str, float] | None = None) -> tuple[int, Array]:
    """What a simulated rig really is."""
    kind, p = pack(rig.plant, {**rig.true_parameters, **(changed or {})})
    return (len(NAMES) if rig.simulation.equations == "umlauft" else kind), p


def check_parameters(plant: str, p: Mapping[str, float]) -> None:
    """Refuse values that no rig can have."""
    for name in NAMES[plant]:
        number(f"the parameter {name}", p[name], -np.inf if name == "theta0" else 0.0)
        if name in POSITIVE and p[name] == 0:
            raise InputError(f"the parameter {name} must be above 0")
    if plant == "furuta":
        least = (p["mp"] * p["r"] * p["l"]) ** 2 / p["Jp"]
        if p["Jr"] <= least:
            raise InputError(
                f"Jr must be above (mp r l)²/Jp = {least:.3g}. It is the arm's inertia including mp r², "
                "and Jp is taken about the pivot"
            )
        inertia = p["Jr"] - least
        rate = max(
            (p["km"] ** 2 / p["Rm"] + p["br"]) / inertia, (p["ks"] / inertia) ** 0.5, p["bp"] / p["Jp"]
        )
    elif plant == "disk":
        rate = (p["km"] ** 2 / p["Rm"] + p["b"]) / p["J"]
    else:
        rate = max(p["D"] / p["J"], (10 * p["M"] * p["l"] / p["J"]) ** 0.5)
    if rate > MAX_RATE:
        raise InputError(
            f"these parameters give a time constant of {1e3 / rate:.2g} ms, under the limit of "
            f"{1e3 / MAX_RATE:g} ms. Check that they are in SI units"
        )
