"""A neural network as the solver's model: alone, or as residual torques on the equations."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qube_rt.controllers.mpc import equations
from qube_rt.controllers.mpc.model import Model, Source
from qube_rt.models.dnn.network import NetworkModel, creep_decay
from qube_rt.models.physics.friction import Friction
from qube_rt.rt_core.plant import Array, Joints
from qube_rt.rt_core.protocols import Setup

# The finite differences are wide, to see past the kinks of the network, and of the friction that it has learned.
RESIDUAL_DIFFERENCE, DIFFERENCE = 0.05, 0.15

# What solver.py fills in.
JOINTS = LAST = SIZE = 0
integrate: Any = None
pushes: Any = None


class Network(NamedTuple):
    """Each member's layers in turn, end to end. A layer is a row of biases, and then a row for each input."""

    weights: NDArray[np.float32]
    widths: NDArray[np.int64]
    members: int
    residual: bool
    torques: bool
    spans: Array  # for each joint, then the widths of the two signs
    parameters: Array  # of the equations
    units: NDArray[np.float32]  # scratch


def source(model: NetworkModel, setup: Setup) -> Source:
    weights, biases = model.layers[::2], model.layers[1::2]
    layers = [np.concatenate([bias, weight], axis=1) for weight, bias in zip(weights, biases, strict=True)]
    flat = np.concatenate([layer[member].ravel() for member in range(model.members) for layer in layers])
    widths = np.array([weights[0].shape[1], *(weight.shape[2] for weight in weights)], dtype=np.int64)
    physics = equations.source(model.plant, model.rig.parameters, model.rig.true_latency)
    units = np.zeros((len(widths), widths.max()), dtype=np.float32)
    design = model.design
    spans = np.array([*design.spans, design.sign_rate, design.sign_input])
    own = replace(
        physics,
        modules=(*physics.modules, __name__),
        data=Network(
            flat, widths, model.members, bool(model.residual), design.torques, spans, physics.data, units
        ),
        memory=model.memory(model.period) - 1,
        continuous=False,
        difference=RESIDUAL_DIFFERENCE,
        decay=creep_decay(model.plant, model.period),
        work=len(flat),
    )
    return own if model.residual else replace(own, latency=0.0, friction=Friction(), difference=DIFFERENCE)


def _fill_features(x: Array, spans: Array, out: NDArray[np.float32]) -> None:
    """As `features` in models/dnn/network.py."""
    hidden = len(x) - SIZE - 1
    for joint in range(JOINTS):
        out[joint], out[JOINTS + joint] = math.sin(x[joint] / spans[joint]), math.cos(x[joint] / spans[joint])
        out[LAST + joint] = x[JOINTS + joint]
    for i in range(hidden):
        out[LAST + JOINTS + i] = x[SIZE + 1 + i]
    out[LAST + JOINTS + hidden] = x[SIZE]
    for i in range(LAST, SIZE):
        out[JOINTS + hidden + 1 + i] = x[i]
    signs = JOINTS + hidden + 1 + SIZE
    out[signs] = math.tanh(x[JOINTS] / spans[JOINTS])
    out[signs + 1], out[signs + 2] = math.tanh(x[SIZE] / spans[-1]), math.tanh(x[LAST] / spans[-1])


def change(model: Model, x: Array, out: Array) -> None:
    network, at = model.data, 0
    widths, units = network.widths, network.units
    _fill_features(x, network.spans, units[0])
    for joint in range(JOINTS):
        out[joint] = 0.0
    for _ in range(network.members):
        for layer in range(1, len(widths)):
            width, sums = widths[layer], units[layer]
            for j in range(width):
                sums[j] = network.weights[at + j]
            for i in range(widths[layer - 1]):
                at, value = at + width, units[layer - 1, i]
                if value > 0 or layer == 1:  # the ReLU
                    row = network.weights[at : at + width]
                    for j in range(width):
                        sums[j] += value * row[j]
            at += width
        for joint in range(JOINTS):
            out[joint] += units[-1, joint] / network.members
    if network.residual and network.torques:
        torques: Joints = pushes(out[0], out[JOINTS - 1])
        integrate(model, network.parameters, x, torques, out)
    elif network.residual:
        for joint in range(JOINTS):
            units[0, joint] = out[joint]
        integrate(model, network.parameters, x, pushes(0.0, 0.0), out)
        for joint in range(JOINTS):
            out[joint] += units[0, joint]
