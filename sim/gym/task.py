"""The reinforcement-learning task, for one rig or a batch: bring the state to zero, upright and centred."""

import numpy as np
from numpy.typing import NDArray

from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

BOUND = 1e6  # no observation comes near it; Gymnasium wants a finite one
REFERENCE_SPREAD = 1.0  # rad: range of starting angles with no pendulum, since zero is already the goal


def observe(x: Array, last_u: Array | float, setup: Setup) -> NDArray[np.float32]:
    """The observation: [θ, sin α, cos α, θ', α', last action] with a pendulum, else [q, q', last action]."""
    angles = [x[..., 0], np.sin(x[..., 1]), np.cos(x[..., 1])] if x.shape[-1] == 4 else [x[..., 0]]
    rates = np.moveaxis(x[..., x.shape[-1] // 2 :], -1, 0)
    return np.stack([*angles, *rates, np.divide(last_u, setup.limits.voltage)], axis=-1).astype(np.float32)


def reward(x: Array, u: Array | float, setup: Setup) -> Array:
    """From 0 to 1 a tick, so that ending an episode early never pays."""
    height = (1 + np.cos(x[..., 1])) / 2 if x.shape[-1] == 4 else 1.0
    speed_factor = 1 / (1 + 0.002 * np.sum(x[..., x.shape[-1] // 2 :] ** 2, axis=-1))
    effort_factor = 1 - 0.2 * np.square(np.divide(u, setup.limits.voltage))
    return np.asarray(height * speed_factor * effort_factor / (1 + x[..., 0] ** 2))
