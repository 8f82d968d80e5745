"""The braking law, and a prediction of how far the arm travels under it.

A whirling pendulum can throw the arm harder than the motor holds it, so no fixed deceleration is
both safe and usable. The equations are run ahead instead, with a weakened motor.
"""

import math
from collections.abc import Sequence

import numpy as np

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.models.physics.parameters import fastest_rate, pack
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

LOOP_GAIN = 0.6  # per period. Near 1 the loop would ring, as its rates are half a period old
WEAKENING = 1.5  # the prediction's motor is this many times weaker, as a safety margin
CLEARANCE = 0.125  # margin from the hard stop, as a fraction of its angle
# For the Qube: the prediction's steps, in s and in number, and the gain in 1/s that pushes the arm back.
STEP, STEPS, RETURN_RATE = 0.0125, 28, 6.0
MAX_STEPS = 400
# A pendulum this fast in rad/s, and in rad a tick, throws the arm faster than a sampled brake can follow.
MAX_PENDULUM_SPEED, MAX_ANGLE_PER_TICK = 40.0, 0.8


class ModelBrake:
    """If the input cannot be relied on to slow the first joint, it gives no input, and the plant coasts."""

    def __init__(self, setup: Setup) -> None:
        plant, limits, model = setup.plant, setup.limits, SmoothModel(setup.plant.name, setup.parameters)
        # At rest the arm's inertia is least, so its input gain is highest.
        input_gain = model.drift_and_gain(plant.rest)[1] if can_brake(plant) else math.inf
        lag = RateFilter[float]().lag(setup.period)
        self._gain = LOOP_GAIN / (input_gain * (2 * lag + setup.latency) * max(1.0, plant.slowness))
        self._hard_stop = limits.hard_stop if self._gain else math.inf
        self.allowed = (1 - CLEARANCE) * limits.hard_stop
        self._target, self._coupling = plant.target, 0.0
        if plant.has_pendulum:  # gravity turns the pendulum, and the arm recoils so that its momentum is kept
            leaning = [plant.target[0], plant.target[1] + 1e-6, 0.0, 0.0]
            by_gravity = np.subtract(model.derivative(leaning, 0.0), model.derivative(plant.target, 0.0))[2:]
            self._coupling = float(by_gravity[0] / by_gravity[1])
        parameters, strength, whirling = dict(setup.parameters), 1.0, math.inf
        if plant.has_motor:  # no help is expected from friction or the cable
            parameters |= {"coulomb": 0.0, "ks": 0.0, "br": 0.0, "Rm": WEAKENING * parameters["Rm"]}
            step, steps, return_rate = STEP, STEPS, RETURN_RATE
            if plant.has_pendulum:
                whirling = max(MAX_PENDULUM_SPEED, MAX_ANGLE_PER_TICK / setup.period)
        else:
            strength = 1 / WEAKENING
            step, steps = _look_ahead(setup, strength * abs(input_gain) * limits.voltage)
            return_rate = RETURN_RATE * STEP * STEPS / (step * steps)
        stiffness = 0.0
        if (
            self._hard_stop < math.inf and not plant.has_motor
        ):  # a first joint that falls away is held back too
            stiffness = 2 * max(0.0, model.linearize(plant.target).A[len(plant.joints), 0]) / input_gain
        self._dynamics, self._p = pack(plant.name, parameters)
        self._law = self._gain, return_rate, float(stiffness), self._hard_stop
        self._design = np.array(
            [*self._law, limits.voltage, strength, setup.period, setup.latency, lag, step, steps, whirling]
        )
        # Load the compiled code now, not in a tick.
        self.voltage(0.0, 0.0)
        self.reach(plant.rest, 0.0, 0.0)

    def voltage(self, angle: float, rate: float) -> float:
        return self._dynamics.braking_input(*self._law, angle, rate)

    def reach(self, x: Sequence[float], applied: float, request: float) -> float:
        if self._hard_stop == math.inf:
            return abs(x[0])
        return self._dynamics.braking_reach(self._p, self._design, np.array(x), applied, request)

    def drift(self, x: Sequence[float]) -> float:
        return x[len(x) // 2] - self._coupling * math.cos(x[1] - self._target[1]) * x[-1]

    def reaches(self, x: Array, applied: Array, requests: Array) -> Array:
        if self._hard_stop == math.inf:
            return np.abs(x[:, 0])
        return self._dynamics.braking_reaches(self._p, self._design, x, applied, requests)


def _look_ahead(setup: Setup, deceleration: float) -> tuple[float, int]:
    """A step that the plant's fastest mode allows, and enough of them to halt from the highest speed."""
    if setup.limits.hard_stop == math.inf:
        return STEP, STEPS
    halting_time = 2 * math.sqrt(setup.limits.hard_stop / deceleration)
    span = max(STEP * STEPS * setup.plant.slowness, 1.5 * halting_time)
    step = min(STEP * setup.plant.slowness, 1.5 / (fastest_rate(setup.plant, setup.parameters) or 1e-9))
    return step, min(math.ceil(span / step), MAX_STEPS)
