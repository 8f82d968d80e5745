"""Seeded starts, and seeded rigs that differ from what their controller is told."""

import math

import numpy as np
from msgspec.structs import replace

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import COUNTS_PER_TURN
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

START_SPREAD = 0.3  # rad
SPREADS = {"Jr": 0.2, "J": 0.2, "Rm": 0.2, "Jp": 0.05}
HALVED_TO_DOUBLED = ("br", "bp", "coulomb", "ks", "dead_band", "b", "D")
CABLE_REST_SPREAD = 0.5  # rad
MAX_LATENCY = 0.004
MAX_OFFSET_COUNTS = 2


def start_state(plant: str, seed: int, spread: float = START_SPREAD) -> list[float]:
    """At rest, with the first joint somewhere within ±`spread`."""
    angle = np.random.default_rng([seed, 0]).uniform(-spread, spread)
    return [angle, *PLANTS[plant].rest[1:]]


def varied(rig: Rig, seed: int) -> Rig:
    """A copy of `rig` with random true parameters. Its `parameters`, which controllers are told, are unchanged."""
    if not rig.simulated or rig.simulation.model:
        raise InputError("only a rig that is simulated by the equations can be varied")
    uniform = np.random.default_rng([seed, 1]).uniform
    true = rig.true_parameters
    for name in sorted(true):
        if name in SPREADS:
            true[name] *= 1 + uniform(-SPREADS[name], SPREADS[name])
        elif name in HALVED_TO_DOUBLED:
            true[name] *= 2 ** uniform(-1, 1)
        elif name == "theta0":
            true[name] += uniform(-CABLE_REST_SPREAD, CABLE_REST_SPREAD)
    latency = uniform(0, MAX_LATENCY)
    offset = uniform(-MAX_OFFSET_COUNTS, MAX_OFFSET_COUNTS) * math.tau / COUNTS_PER_TURN
    return replace(
        rig, simulation=replace(rig.simulation, parameters=true, latency=latency, alpha_offset=offset)
    )
