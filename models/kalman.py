"""The two steps of a Kalman filter whose measurements are the encoders' angles.

The state starts with the angles. The caller moves it with its own model, and gives that model's Jacobian.
All arrays are changed in place.
"""

import math

import numpy as np

from qube_rt.models.compiled import compiled, inlined, sandwich
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array

COUNT_NOISE = (math.tau / COUNTS_PER_TURN) ** 2 / 12  # the variance of an angle that is rounded to a count


@inlined
def propagate(covariance: Array, transposed: Array, scratch: Array) -> None:
    """P = F P Fᵀ, where `transposed` is Fᵀ."""
    for i in range(len(covariance)):  # rounding makes P asymmetric, and an unstable plant makes that grow
        for j in range(i):
            covariance[i, j] = covariance[j, i] = (covariance[i, j] + covariance[j, i]) / 2
    sandwich(transposed, covariance, scratch, covariance)


@inlined
def predict(covariance: Array, transposed: Array, process_noise: Array) -> None:
    """P = F P Fᵀ + Q."""
    propagate(covariance, transposed, np.empty_like(covariance))
    for i in range(len(covariance)):
        for j in range(len(covariance)):
            covariance[i, j] += process_noise[i, j]


@inlined
def take_in(x: Array, covariance: Array, joint: int, angle: float, variance: float, cross: Array) -> None:
    """Correct by one measured angle. `cross` is scratch. States beyond the covariance's size are left alone."""
    innovation = angle - x[joint]
    for i in range(len(cross)):
        cross[i] = covariance[joint, i]
    for i in range(len(cross)):
        gain = cross[i] / (cross[joint] + variance)
        x[i] += gain * innovation
        for j in range(len(cross)):
            covariance[i, j] -= gain * cross[j]


@inlined
def correct(x: Array, covariance: Array, angles: Array) -> None:
    """Take in the angles one by one, which needs no inverse."""
    cross = np.empty(len(covariance))
    for joint in range(len(angles)):
        take_in(x, covariance, joint, angles[joint], COUNT_NOISE, cross)


@compiled
def update_batch(x: Array, covariance: Array, transposed: Array, process_noise: Array, angles: Array) -> None:
    """Both steps, for a filter in each row. They share the process noise."""
    for row in range(len(x)):
        predict(covariance[row], transposed[row], process_noise)
        correct(x[row], covariance[row], angles[row])
