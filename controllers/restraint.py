"""What keeps a plant within bounds while an open-loop signal drives it: a spring, and ways to end a whirl."""

import math

import numpy as np

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.mechanism.scales import can_brake, sample_states, scales_of, slopes
from qube_rt.rt_core.plant import Array, wrap
from qube_rt.rt_core.protocols import Setup

WHIRLING = 33.0  # rad/s: any faster, a Qube's pendulum overpowers the motor
COASTING_TIME = 0.4  # s for which its input then stays off
MOST_TURNS = 1.25  # that another plant's joint may make without turning back
BRAKING_RATE, MAX_LOOP_GAIN = 2.0, 0.3  # of the brake: per time scale, and at most per period and latency


def must_be_held(setup: Setup) -> bool:
    """Whether the plant starts where it would fall or run away by itself."""
    plant, limits = setup.plant, setup.limits
    if plant.has_motor or plant.needs_raising:
        return False
    return scales_of(plant, setup.parameters, limits.voltage, limits.arm).falls or not can_brake(plant)


def unit_input(setup: Setup) -> float:
    """The input that accelerates some joint, at the target, by its scale in the square of the time scale."""
    plant = setup.plant
    gains = slopes(plant, setup.parameters, plant.target)[1][len(plant.joints) :]
    return float(1 / np.abs(gains * plant.time_scale**2 / plant.scales).max())


class Spring:
    """Adds a spring and a damper to an input of this `amplitude`, if nothing else holds the first joint back."""

    def __init__(self, setup: Setup, amplitude: float) -> None:
        plant, model = setup.plant, SmoothModel(setup.plant.name, setup.parameters)
        joints, (drift, gain) = len(plant.joints), model.drift_and_gain(plant.rest)
        moving = [*plant.rest[:joints], 1e-3, *plant.rest[joints + 1 :]]
        damped = model.drift_and_gain(moving)[0] < drift - 1e-9 and plant.travel == math.inf
        hangs = plant.joints[0] in plant.wraps and 0 not in plant.cyclic
        self._centre, self._stiffness, self._damping = plant.rest[0], 0.0, 0.0
        if can_brake(plant) and not (plant.has_motor or damped or hangs):
            # The whole amplitude holds the joint half way to its limit, and the damping is critical.
            reach = min(setup.limits.arm, math.pi * plant.scales[0])
            self._stiffness = math.copysign(2 * amplitude / reach, gain)
            self._damping = 2 * math.sqrt(self._stiffness * gain) / gain

    def __call__(self, x: list[float], u: float) -> float:
        return u - self._stiffness * (x[0] - self._centre) - self._damping * x[len(x) // 2]


class Coast:
    """Leaves a Qube's whirling pendulum to the motor's back-EMF."""

    def __init__(self, setup: Setup) -> None:
        self._has_pendulum = setup.plant.has_pendulum

    def reset(self) -> None:
        self._until = 0.0

    def is_needed(self, t: float, x: list[float]) -> bool:
        if self._has_pendulum and abs(x[3]) > WHIRLING:
            self._until = t + COASTING_TIME
        return t < self._until

    def __call__(self, x: list[float]) -> float:
        return 0.0


class Brake:
    """Slows the joints that swing, by the speed-gradient law on the sum of their squared rates."""

    def __init__(self, setup: Setup) -> None:
        plant, self._model = setup.plant, SmoothModel(setup.plant.name, setup.parameters)
        self._joints = [joint for joint, _ in plant.wrapping if joint not in plant.cyclic]
        self._rates = [len(plant.joints) + joint for joint in self._joints]
        self._probe = setup.limits.voltage / 2
        strongest = max(np.square(self._gains(x)).sum() for *x, _ in sample_states(plant).tolist())
        rate = min(BRAKING_RATE / plant.time_scale, MAX_LOOP_GAIN / (setup.period + setup.latency))
        self._gain = rate / (strongest or 1.0)

    def reset(self) -> None:
        self._previous: list[float] | None = None
        self._swept = [0.0] * len(self._joints)  # by each joint, since it last turned back

    def is_needed(self, t: float, x: list[float]) -> bool:
        """Whether a joint has gone round and round, and has not yet turned back. Call it each tick."""
        for index, joint in enumerate(self._joints):
            step = wrap(x[joint] - (self._previous or x)[joint])
            self._swept[index] = step + self._swept[index] * (step * self._swept[index] >= 0)
        self._previous = x
        return any(abs(angle) > MOST_TURNS * math.tau for angle in self._swept)

    def __call__(self, x: list[float]) -> float:
        return float(-self._gain * self._gains(x) @ np.take(x, self._rates))

    def _gains(self, x: list[float]) -> Array:
        """Each swinging joint's acceleration for a unit of input."""
        change = np.subtract(self._model.derivative(x, self._probe), self._model.derivative(x, 0.0))
        return np.asarray(change[self._rates] / self._probe)
