"""What designs need from the equations: linear models, input gains and holding voltages."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qube_rt.models.physics.parameters import pack
from qube_rt.rt_core.plant import Array


class StateSpace(NamedTuple):
    A: Array
    B: Array
    C: Array
    D: Array


def smooth(parameters: Mapping[str, float]) -> dict[str, float]:
    """The parameters without dead band and dry friction, which are not differentiable."""
    return {**parameters, "dead_band": 0.0, "coulomb": 0.0}


class SmoothModel:
    """The equations with `smooth` parameters."""

    def __init__(self, plant: str, parameters: Mapping[str, float]) -> None:
        self._dynamics, self._p = pack(plant, smooth(parameters))

    def derivative(self, x: Sequence[float] | Array, u: float) -> list[float]:
        state = tuple(x)
        return [*state[len(state) // 2 :], *self._dynamics.accelerations(self._p, state, u, 0.0, 0.0)]

    def drift_and_gain(self, x: Sequence[float]) -> tuple[float, float]:
        """f and g in the first joint's q'' = f + g u."""
        state, accelerations = tuple(x), self._dynamics.accelerations
        drift = accelerations(self._p, state, 0.0, 0.0, 0.0)[0]
        return drift, accelerations(self._p, state, 1.0, 0.0, 0.0)[0] - drift

    def input_for(self, x: Sequence[float], acceleration: float = 0.0) -> float:
        """The input that gives the first joint this acceleration."""
        drift, gain = self.drift_and_gain(x)
        return (acceleration - drift) / gain

    def linearize(self, x: Sequence[float]) -> StateSpace:
        """In continuous time, about `x` and the input that holds the first joint there."""
        point, n, h = np.array([*x, self.input_for(x)]), len(x), 1e-6

        def slope(nudge: Array) -> Array:
            ahead, behind = point + nudge, point - nudge
            change = np.subtract(self.derivative(ahead[:n], ahead[n]), self.derivative(behind[:n], behind[n]))
            return np.asarray(change / (2 * h))

        jacobian = np.column_stack([slope(nudge) for nudge in h * np.eye(n + 1)])
        return StateSpace(jacobian[:, :n], jacobian[:, n:], np.eye(n // 2, n), np.zeros((n // 2, 1)))


def discretize(model: StateSpace, period: float) -> StateSpace:
    """Discretise with a zero-order hold."""
    from scipy.linalg import expm

    n = len(model.A)
    both = expm(period * np.block([[model.A, model.B], [np.zeros((1, n + 1))]]))
    return StateSpace(both[:n, :n], both[:n, n:], model.C, model.D)


def with_latency(model: StateSpace, period: float, latency: float) -> tuple[Array, Array]:
    """Discrete A and B, for a state augmented with the delayed inputs, newest first."""
    n, pending = len(model.A), math.ceil(latency / period - 1e-9)
    whole = discretize(model, period)
    if not pending:
        return whole.A, whole.B
    newer = discretize(model, pending * period - latency).B
    # Columns: the state, then the inputs from the present one to the oldest.
    matrix = np.zeros((n + pending, n + pending + 1))
    matrix[:n, :n] = whole.A
    matrix[:n, -2:] = np.hstack([newer, whole.B - newer])
    matrix[n:, n:-1] = np.eye(pending)
    return np.delete(matrix, n, axis=1), matrix[:, n : n + 1]
