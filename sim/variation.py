"""Seeded starts, and seeded rigs that differ from what their controller is told."""

import math

import numpy as np
from msgspec.structs import replace

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

START_SPREAD = 0.3  # of the first joint's scale
MAX_LATENCY = 0.004  # s, or less for a plant that is faster than the Qube
MAX_OFFSET_COUNTS = 2


def start_state(plant: str, seed: int, spread: float = START_SPREAD) -> list[float]:
    """At rest, with the first joint somewhere within ±`spread` times its scale."""
    first, *others = PLANTS[plant].rest
    return [
        first + PLANTS[plant].scales[0] * np.random.default_rng([seed, 0]).uniform(-spread, spread),
        *others,
    ]


def varied(rig: Rig, seed: int) -> Rig:
    """A copy of `rig` with random true parameters. Its `parameters`, which controllers are told, are unchanged."""
    if not rig.simulated or rig.simulation.model:
        raise InputError("only a rig that is simulated by the equations can be varied")
    uniform = np.random.default_rng([seed, 1]).uniform
    plant, true = Setup.of(rig, 0.0).plant, rig.true_parameters
    for name, spread in sorted(plant.spread.items()):
        if isinstance(spread, tuple):
            true[name] *= 2 ** uniform(math.log2(spread[0]), math.log2(spread[1]))
        elif name in plant.signed:
            true[name] += uniform(-spread, spread)
        else:
            true[name] *= 1 + uniform(-spread, spread)
    latency = uniform(0, MAX_LATENCY * min(1.0, plant.slowness))
    offset = uniform(-MAX_OFFSET_COUNTS, MAX_OFFSET_COUNTS) * (
        plant.resolution[1] if 1 in plant.upright else 0.0
    )
    return replace(
        rig, simulation=replace(rig.simulation, parameters=true, latency=latency, alpha_offset=offset)
    )
