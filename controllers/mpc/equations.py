"""The plant's equations as the solver's model."""

import math
from collections.abc import Mapping
from typing import Any

from qube_rt.controllers.mpc.model import Model, Source
from qube_rt.models.physics.friction import Friction
from qube_rt.models.physics.parameters import pack
from qube_rt.rt_core.mechanism.scales import smooth
from qube_rt.rt_core.plant import Array, Joints

DIVERGED = 1e15

# What solver.py fills in. models/physics/kernels.py explains the functions.
JOINTS = SIZE = 0
ZEROS: Joints = ()
accelerations: Any = None
named: Any = None
positions: Any = None
rates: Any = None
add_scaled: Any = None


def source(plant: str, parameters: Mapping[str, float], latency: float) -> Source:
    p = pack(plant, smooth(parameters))[1]
    return Source((__name__,), p, latency=latency, friction=Friction.of(parameters), continuous=True)


def integrate(model: Model, p: Array, x: Array, push: Joints, out: Array) -> None:
    """By the midpoint rule. Both stages are at the same positions, so they share their sines and cosines."""
    parameters, q, v, u, h = named(p), positions(x), rates(x), x[SIZE], model.period / model.substeps
    for _ in range(model.substeps):
        size = abs(u)
        for joint in range(JOINTS):
            size += abs(q[joint]) + abs(v[joint])
        if not size < DIVERGED:  # the equations may raise on what is not finite, as np.linalg.solve does
            v = add_scaled(v, math.nan, ZEROS)
            break
        q = add_scaled(q, h / 2, v)
        halfway = add_scaled(v, h / 2, accelerations(q, v, u, parameters, push))
        v = add_scaled(v, h, accelerations(q, halfway, u, parameters, push))
        q = add_scaled(q, h / 2, v)
    for joint in range(JOINTS):
        out[joint] = v[joint] - x[JOINTS + joint]


def change(model: Model, x: Array, out: Array) -> None:
    integrate(model, model.data, x, ZEROS, out)
