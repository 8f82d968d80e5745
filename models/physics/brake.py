"""The braking law, and a prediction of how far the arm travels under it.

A whirling pendulum can throw the arm harder than the motor holds it, so no fixed deceleration is
both safe and usable. The equations are run ahead instead, with a weakened motor.
"""

import math
from collections.abc import Sequence

import numpy as np

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.models.physics.parameters import pack
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

LOOP_GAIN = 0.6  # per period. Near 1 the loop would ring, as its rates are half a period old
WEAKENING = 1.5  # factor on the motor's resistance in the prediction, as a safety margin
CLEARANCE = 0.125  # margin from the hard stop, as a fraction of its angle


class ModelBrake:
    def __init__(self, setup: Setup) -> None:
        plant, limits = setup.plant, setup.limits
        # At rest the arm's inertia is least, so its input gain is highest.
        input_gain = SmoothModel(plant.name, setup.parameters).drift_and_gain(plant.rest)[1]
        lag = RateFilter[float]().lag(setup.period)
        self._gain = LOOP_GAIN / (input_gain * (2 * lag + setup.latency))
        self._hard_stop = limits.hard_stop
        self.allowed = (1 - CLEARANCE) * limits.hard_stop
        # No help is expected from friction or the cable.
        weak = {**setup.parameters, "coulomb": 0.0, "ks": 0.0, "br": 0.0}
        self._dynamics, self._p = pack(plant.name, weak | {"Rm": WEAKENING * weak.get("Rm", 0.0)})
        self._design = np.array(
            [self._gain, limits.hard_stop, limits.voltage, setup.period, setup.latency, lag]
        )
        # Load the compiled code now, not in a tick.
        self.voltage(0.0, 0.0)
        self.reach(plant.rest, 0.0, 0.0)

    def voltage(self, angle: float, rate: float) -> float:
        return self._dynamics.braking_input(self._gain, self._hard_stop, angle, rate)

    def reach(self, x: Sequence[float], applied: float, request: float) -> float:
        if self._hard_stop == math.inf:
            return abs(x[0])
        return self._dynamics.braking_reach(self._p, self._design, np.array(x), applied, request)

    def reaches(self, x: Array, applied: Array, requests: Array) -> Array:
        if self._hard_stop == math.inf:
            return np.abs(x[:, 0])
        return self._dynamics.braking_reaches(self._p, self._design, x, applied, requests)
