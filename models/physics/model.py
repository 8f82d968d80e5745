"""A rig's equations as a model."""

import math

import numpy as np

from qube_rt.models.physics.dynamics import Dynamics, input_memory
from qube_rt.models.physics.parameters import pack_truth
from qube_rt.models.prediction import StateModel
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.rig import Rig


class PhysicsModel(StateModel):
    """Predicts by integrating the equations. It has no hard stops, as a recording's zero does not locate them."""

    reentrant = True

    def __init__(self, rig: Rig) -> None:
        self.rig, self.plant, self.period = rig, rig.plant, None
        self._dynamics, self._p = pack_truth(rig)

    def memory(self, period: float) -> int:
        return input_memory(self.rig.true_latency, period)

    def step(self, x: Array, inputs: Array, period: float, torques: Array | None = None) -> Array:
        """Advance by one period. `torques[row, joint]` are external torques."""
        earlier, u = inputs[:, 1:], inputs[:, :1]
        return simulate(self._dynamics, self._p, self.rig.true_latency, x, earlier, u, period, torques)[:, 0]


def simulate(
    dynamics: Dynamics,
    p: Array,
    latency: float,
    x: Array,
    earlier: Array,
    u: Array,
    period: float,
    torques: Array | None = None,
) -> Array:
    """One rig from many starts `x`, after the `earlier` inputs, newest first. Returns [start, tick, state]."""
    blank = np.zeros((len(x), 1))
    given = x, np.hstack([earlier, blank]), u, blank if torques is None else torques
    x, inputs, u, pushes = (np.array(array, dtype=np.float64, order="C") for array in given)
    parameters = np.tile(p, (len(x), 1))
    return dynamics.rollout(parameters, x, inputs, u, blank[:, 0] + latency, period, math.inf, pushes)[0]
