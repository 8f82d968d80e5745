"""The MPC's defaults, derived from the plant's own time scales and limits, so that they hold in any units."""

import math
from dataclasses import dataclass

import numpy as np

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

# Times are in units of 1 / `Scales.frequency`.
HORIZON = 7.0
SHORTEST_STEP = 0.075  # a plan's step spans as many ticks as it takes to reach this
LONGEST_TICK = 0.2  # a stable plant is asked for no more speed than this allows
KNEE = 3.0
SWING = 1.7
LEAD = 0.5  # the first joint's limit applies to where it will be after this time
AMPLE_INPUT = 4.0  # times the input that gives the first joint its scale of acceleration
# The cost of each of these at its own scale, where that of a position is 1.
RATE_WEIGHT, EFFORT, SMOOTHNESS = 0.5, 0.5, 0.015
WALL, SPEED_WALL, FALL_WALL = (
    100.0,
    1000.0,
    500.0,
)  # beyond the soft limits: position, speed and a pendulum's lean


@dataclass(frozen=True)
class Scales:
    """The sizes that are usual for a plant.

    Attributes:
        frequency: In 1/s. It is that of the slowest fall from the target, or else what the input can bring about.
        fastest: The fastest mode, in 1/s.
        positions: An error that is large, for each joint.
        input: An input that is large.
        gain: The first joint's acceleration for a unit of input.
    """

    frequency: float
    fastest: float
    positions: Array
    input: float
    gain: float

    @classmethod
    def of(cls, setup: Setup, voltage: float) -> "Scales":
        plant, joints = setup.plant, len(setup.plant.joints)
        equations = SmoothModel(plant.name, setup.parameters)
        if not (gain := equations.drift_and_gain(plant.target)[1]):
            raise InputError(f"at its target, the {plant.name}'s input does not move its first joint")
        a, b = equations.linearize(plant.target)[:2]
        poles, acceleration = np.linalg.eigvals(a), abs(gain) * voltage
        fastest, wraps = float(np.abs(poles).max()), [joint in plant.wraps for joint in plant.joints]
        first = setup.limits.arm / 2 if setup.limits.arm < math.inf else 1.0
        if len(falls := poles.real[poles.real > 0.02 * fastest + 1e-6]):
            frequency = float(falls.min())
            reach = acceleration / frequency**2
            first = min(first, reach) if wraps[0] or setup.limits.arm < math.inf else reach
        else:
            swings = poles.imag[poles.imag > 0.02 * fastest + 1e-6] if joints > 1 else []
            frequency = min(math.sqrt(acceleration / first), LONGEST_TICK / setup.period, *swings)
        # A joint that does not wrap is measured by how far it moves with the first.
        response = np.abs(np.linalg.solve(frequency * (1 + 1j) * np.eye(2 * joints) - a, b))[:joints, 0]
        others = [1.0 if wraps[j] else first * max(response[j] / response[0], 1e-6) for j in range(1, joints)]
        ample = AMPLE_INPUT * first * max(frequency, fastest) * frequency / abs(gain)
        if len(falls) and any(wraps):
            push = np.abs(b[joints:, 0])
            ample = SWING * frequency**2 / push[wraps].min()
            first = min(setup.limits.arm / 2, ample * push[0] / frequency**2, 1.0 if wraps[0] else math.inf)
            ample *= 2
        return cls(frequency, fastest, np.array([first, *others]), min(voltage, ample), gain)

    @property
    def states(self) -> Array:
        return np.concatenate([self.positions, self.frequency * self.positions])

    def weights(self, step: float) -> tuple[list[float], float, float]:
        """Q, R and S for a plan whose steps last `step` s."""
        q = np.repeat([1.0, RATE_WEIGHT], len(self.positions)) / self.states**2
        return q.tolist(), EFFORT / self.input**2, SMOOTHNESS / (self.input * self.frequency * step) ** 2


def terminal_weights(transition: Array, scales: Array, Q: Array, R: float, S: float) -> Array:
    """The cost of an endless linear-quadratic horizon, as a matrix on the positions and rates.

    `transition` is [A B] at the target, for a state that ends in the past inputs. `scales` are for its columns.
    """
    from scipy.linalg import solve_discrete_are

    size, last = len(transition), len(Q)
    change = np.eye(size + 1)[size] - np.eye(size + 1)[last]
    cost = (np.diag(np.r_[Q, np.zeros(size - last), R]) + S * np.outer(change, change)) * np.outer(
        scales, scales
    )
    cost += 1e-9 * cost.max() * np.eye(size + 1)  # so that a weight of zero leaves a solution
    scaled = transition * scales / scales[:size, None]
    try:
        p = solve_discrete_are(
            scaled[:, :size], scaled[:, size:], cost[:size, :size], cost[size:, size:], s=cost[:size, size:]
        )
    except ValueError:
        raise InputError("by this model, no input can hold the plant at its target") from None
    # The past inputs are taken to be the best for the state.
    p = p[:last, :last] - p[:last, last:] @ np.linalg.solve(p[last:, last:], p[last:, :last])
    return np.ascontiguousarray(p / np.outer(scales[:last], scales[:last]))
