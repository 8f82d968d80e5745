"""A Gaussian process as the solver's model."""

import math
from typing import NamedTuple

import numpy as np

from qube_rt.controllers.mpc.model import Model, Source
from qube_rt.models.gp.arm import input_joints
from qube_rt.models.gp.rig_model import GpModel
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

DIFFERENCE = 1e-3
WORK_PER_POINT = 150  # both kernels, at both stages of a step
HALVINGS = 8  # of an exponent, before its series is summed
FARTHEST = 40.0  # an exponent beyond which a kernel is as good as zero

JOINTS = SIZE = 0  # solver.py fills these in


class Process(NamedTuple):
    """The posterior mean: `weights[part, point]` times the kernels of f and g, with the prior mean `b` of g."""

    points: Array
    inverse_lengths: Array
    weights: Array
    b: float
    pendulum: Array  # as in `ArmModel`, and then its `centrifugal`
    positions: int  # how many inputs are positions
    target: float  # of the last joint
    point: Array  # scratch, like `row`
    row: Array


def source(model: GpModel, setup: Setup) -> Source:
    gp, plant = model.arm.gp, setup.plant
    points, inverse_lengths, weights = gp.expansion()
    scratch = np.zeros(len(points)), np.zeros(gp.count)
    pendulum = np.array([*model.arm.pendulum, model.arm.centrifugal])
    layout = len(input_joints(plant)[0]), float(plant.target[len(plant.joints) - 1])
    data = Process(points, inverse_lengths, weights, float(gp.b), pendulum, *layout, *scratch)
    return Source(
        (__name__,),
        data,
        latency=model.rig.true_latency,
        friction=model.arm.friction,
        continuous=True,
        difference=DIFFERENCE,
        work=WORK_PER_POINT * gp.count,
    )


def _first_acceleration(process: Process, u: float) -> float:
    """f + g u at `process.point`."""
    row, total = process.row, process.b * u
    for part in range(2):
        for i in range(len(row)):
            row[i] = 0.0
        for axis in range(len(process.point)):
            values, centre, scale = (
                process.points[axis],
                process.point[axis],
                process.inverse_lengths[part, axis],
            )
            for i in range(len(row)):
                distance = (values[i] - centre) * scale
                row[i] += distance * distance
        weights = process.weights[part]
        for i in range(len(row)):  # exp(−row / 2), in a form that the processor's vector units can take
            z = -min(row[i] / 2, FARTHEST) / 2**HALVINGS
            z = 1 + z * (1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720))))))
            for _ in range(HALVINGS):
                z *= z
            row[i] = z * weights[i]
        even = odd = 0.0
        for i in range(len(row) // 2):
            even, odd = even + row[2 * i], odd + row[2 * i + 1]
        total += (even + odd + len(row) % 2 * row[-1]) * (u if part else 1.0)
    return total


def change(model: Model, x: Array, out: Array) -> None:
    """By the midpoint rule, with the inputs of `inputs_of` and the pendulum of `ArmModel`."""
    process, half, last = model.data, model.period / 2, JOINTS - 1
    point, (gravity, coupling, damping, centrifugal) = process.point, process.pendulum
    angle = x[last] + half * x[JOINTS + last] - process.target
    sine, cosine = math.sin(angle), math.cos(angle)
    if process.positions:
        point[0] = x[0] + half * x[JOINTS]
    if len(point) > process.positions + JOINTS:
        point[process.positions], point[process.positions + 1] = sine, cosine
    for stage in range(2):
        for joint in range(JOINTS):
            point[joint - JOINTS] = x[JOINTS + joint] + (out[joint] / 2 if stage else 0.0)
        first = _first_acceleration(process, x[SIZE])
        out[0] = model.period * first
        if JOINTS > 1:
            whirl = centrifugal * sine * point[-2] ** 2
            swing = gravity * sine + cosine * (coupling * first + whirl) - damping * point[-1]
            out[1] = model.period * swing
