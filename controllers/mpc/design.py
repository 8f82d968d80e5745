"""The MPC's defaults, derived from the plant's own time scales and limits, so that they hold in any units."""

import math
from dataclasses import dataclass

import numpy as np

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.mechanism.scales import can_brake, scales_of, slopes
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

# Times are in units of 1 / `Scales.frequency`.
HORIZON = 7.0
SHORTEST_STEP = 0.075  # a plan's step spans as many ticks as it takes to reach this
LONGEST_TICK = 0.2  # a stable plant is asked for no more speed than this allows
KNEE = 3.0
SWING = 1.7
LEAD = 0.5  # the first joint's limit applies to where it will be after this time
KNEE = 3.0  # the last state's cost grows ever more slowly beyond that of this long at a position's scale
# Accelerations, in a joint's own scales. The input's scale gives the first to the first joint, or the second to a joint
# that is held upright. The first joint's scale is then how far it is moved by an input that gives the third.
AMPLE, AMPLE_SWING, SWING = 4.0, 3.4, 1.7
# The cost of each of these at its own scale, where that of a position is 1.
RATE_WEIGHT, EFFORT, SMOOTHNESS = 0.5, 0.5, 0.015
# The same beyond the soft limits: of the first joint's position, of its speed, and of a pendulum's lean.
WALL, SPEED_WALL, FALL_WALL = 100.0, 1000.0, 500.0


@dataclass(frozen=True)
class Scales:
    """The plant's own scales, as they suit a plan.

    Attributes:
        frequency, fastest, positions: As in rt_core/mechanism/scales.py.
        input: An input that is large.
        holding: The input that holds the target.
        gain: The first joint's acceleration for a unit of input, or infinity if the input does not drive it.
        dead_band: Whether the equations have one that the controller does not know by name.
    """

    frequency: float
    fastest: float
    positions: Array
    input: float
    holding: float
    gain: float
    dead_band: bool

    @classmethod
    def of(cls, setup: Setup, voltage: float) -> "Scales":
        plant, travel = setup.plant, setup.limits.arm
        frequency, fastest, positions, falls = scales_of(plant, setup.parameters, voltage, travel)
        model, count = SmoothModel(plant.name, setup.parameters), len(positions)
        gains = slopes(plant, setup.parameters, plant.target)[1][count:]
        if swing := min((abs(gains[joint]) for joint in plant.upright if gains[joint]), default=0.0):
            # A swing-up takes as much room with a weak motor as with a strong one.
            room = 1.0 if 0 in plant.upright else SWING * abs(gains[0]) / swing or positions[0]
            positions[0], ample = min(room, travel / 2), AMPLE_SWING * frequency**2 / swing
        else:
            frequency = frequency if falls else min(frequency, LONGEST_TICK / setup.period)
            ample = AMPLE * max(frequency, fastest) * frequency / np.abs(gains / positions).max()
        holding, local = model.holding_input(plant.target), model.jacobian(plant.target).B[count:, 0]
        dead_band = bool(np.abs(local / positions).max() < np.abs(gains / positions).max() / 10)
        gain = float(gains[0]) if can_brake(plant) else math.inf
        return cls(frequency, fastest, positions, float(min(voltage, ample)), holding, gain, dead_band)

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
