"""Learning inside the loop: a small Gaussian process of the trained one's error over the last few seconds.

Adding to the trained process instead would pit each new point against hundreds of outdated ones.
"""

import numpy as np

from qube_rt.models.data import smoothing
from qube_rt.models.gp.arm import ArmModel, inputs_of, smoothing_time
from qube_rt.models.gp.process import GaussianProcess, Kernel
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Observation
from qube_rt.rt_core.registry import PLANTS

POINTS, SPACING = 150, 0.02  # so it remembers 3 s, on the Qube
CHANGE, GAIN_CHANGE = 1.0, 0.2  # how large a change is expected, as shares of the acceleration and of g


class OnlineLearner:
    def __init__(self, arm: ArmModel) -> None:
        assert arm.gp.f and arm.gp.noise  # noqa: PT018
        self._arm, self._every = arm, max(1, round(SPACING * PLANTS[arm.plant].slowness / arm.period))
        x, y, _ = arm.gp.points
        lengths = np.minimum(arm.gp.f.lengths, 3 * x.std(axis=0) + 1e-3)
        self.gp = GaussianProcess(
            Kernel(tuple(lengths), CHANGE * float(y.std())),
            Kernel(tuple(3 * lengths), GAIN_CHANGE * abs(arm.gp.b)),
            arm.gp.noise,
        )
        self.gp.fit(np.zeros((1, x.shape[1])), [0.0], optimise=False, room=POINTS)
        # The smoothing filters, as FIR weights that give the value at the middle of the window.
        reach = smoothing_time(arm.plant)
        middle = smoothing.margin(arm.period, reach) + 1
        rows = np.eye(2 * middle + 1)
        self._acceleration = smoothing.accelerations(rows, arm.period, reach)[middle]
        self._state, self._input = (
            smoothing.matching_filter(rows, arm.period, held, reach)[middle] for held in (False, True)
        )
        self._rate = smoothing.rates(rows, arm.period)
        self._window = np.zeros((len(rows), 1 + len(PLANTS[arm.plant].joints)))
        for _ in range(POINTS + 1):  # loads the compiled code for adding and for dropping
            self.gp.add(x[0].copy(), 0.0)
        self.reset()

    def reset(self) -> None:
        self.gp.clear()
        self._filled = 0

    def update(self, obs: Observation, effective_input: float) -> None:
        """`effective_input` is the input since the last tick, less friction."""
        window = self._window
        window[:-1] = window[1:]
        window[-2, 0], window[-1, 1:] = effective_input, obs.reading.angles
        self._filled = self._filled + 1 if obs.reading.dt < 1.5 * obs.period else 1
        if self._filled > len(window) and self._filled % self._every == 0:
            angles: Array = window[:, 1:]
            point = self._state @ inputs_of(self._arm.plant, np.hstack([angles, self._rate @ angles]))
            f, g = self._arm.gp.at(point)
            u = float(self._input @ window[:, 0])
            self.gp.add(point, self._acceleration @ angles[:, 0] - f - g * u, u)
