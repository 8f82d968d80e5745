"""What designs need from the equations: linear models, input gains and holding voltages."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qube_rt.models.physics.parameters import pack
from qube_rt.rt_core.mechanism.scales import slopes, smooth
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS

KINK = 0.05  # the share by which a slope over a wide span may differ from the derivative, where all is smooth


class StateSpace(NamedTuple):
    A: Array
    B: Array
    C: Array
    D: Array


class SmoothModel:
    """The equations with `smooth` parameters."""

    def __init__(self, plant: str, parameters: Mapping[str, float]) -> None:
        self._dynamics, self._p = pack(plant, smooth(parameters))
        self._plant = known = PLANTS[plant]
        self._parameters = {**known.parameters, **parameters}
        self._drives_first_joint = known.has_motor or len(known.joints) == 1
        # Another plant may have a dead band under any name, or saturate, so a middling input measures its gain.
        self._probe = 1.0 if known.has_motor else known.input_limit / 2
        self._usual = np.divide(known.scales, known.time_scale**2)

    def derivative(self, x: Sequence[float] | Array, u: float) -> list[float]:
        state = tuple(x)
        return [*state[len(state) // 2 :], *self._dynamics.accelerations(self._p, state, u, 0.0, 0.0)]

    def drift_and_gain(self, x: Sequence[float]) -> tuple[float, float]:
        """f and g in the first joint's q'' = f + g u."""
        state, accelerations = tuple(x), self._dynamics.accelerations
        drift = accelerations(self._p, state, 0.0, 0.0, 0.0)[0]
        return drift, (accelerations(self._p, state, self._probe, 0.0, 0.0)[0] - drift) / self._probe

    def input_for(self, x: Sequence[float], acceleration: float = 0.0) -> float:
        """The input that gives the first joint this acceleration."""
        drift, gain = self.drift_and_gain(x)
        return (acceleration - drift) / gain

    def holding_input(self, x: Sequence[float]) -> float:
        """The input that comes nearest to holding the plant in this state."""
        if self._drives_first_joint:
            return self.input_for(x)
        state, accelerations = tuple(x), self._dynamics.accelerations
        drift, driven = (
            np.divide(accelerations(self._p, state, u, 0.0, 0.0), self._usual) for u in (0.0, self._probe)
        )
        return float(-self._probe * drift @ (driven - drift) / (np.sum((driven - drift) ** 2) or 1.0))

    def linearize(self, x: Sequence[float]) -> StateSpace:
        """The `jacobian`, without the kinks of any dead band or dry friction that is written into the equations."""
        exact = self.jacobian(x)
        if self._plant.has_motor:
            return exact
        a, b = slopes(self._plant, self._parameters, x, self.holding_input(x))
        coarse, fine = np.column_stack([a, b]), np.hstack([exact.A, exact.B])
        both = np.where(np.isclose(fine, coarse, KINK, 0.0), fine, coarse)
        return exact._replace(A=both[:, :-1], B=both[:, -1:])

    def jacobian(self, x: Sequence[float]) -> StateSpace:
        """In continuous time, about `x` and its `holding_input`."""
        point, n = np.array([*x, self.holding_input(x)]), len(x)
        steps = 1e-6 * np.r_[self._plant.scales, self._plant.scales, self._probe]

        def slope(nudge: Array) -> Array:
            ahead, behind = point + nudge, point - nudge
            change = np.subtract(self.derivative(ahead[:n], ahead[n]), self.derivative(behind[:n], behind[n]))
            return np.asarray(change / (2 * nudge.sum()))

        jacobian = np.column_stack([slope(nudge) for nudge in np.diag(steps)])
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
