"""A learned model in the place of the equations."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qube_rt.models.loading import load_learned
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.io.store import check_fits
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

MAX_RATE = 1000.0  # rad/s: far from its data a model may run away


class LearnedMotion:
    """Steps `count` rigs by a learned model. It has seen no impacts, so a hard stop simply halts the arm."""

    def __init__(self, model: LearnedModel, hard_stop: float, count: int) -> None:
        self._model, self._period, self._hard_stop = model, model.period, hard_stop
        self._max_rates = MAX_RATE * np.array(PLANTS[model.plant].scales)
        self.inputs = np.zeros((count, self._model.memory(model.period)))
        self.hidden = np.zeros((count, self._model.hidden))

    def step(self, state: Array, u: Array | float) -> NDArray[np.bool_]:
        """Advance `state` in place by one period. Returns which rigs met a hard stop."""
        self.inputs[:, 1:] = self.inputs[:, :-1]
        self.inputs[:, 0] = u
        n = state.shape[1]
        moved = self._model.step(np.concatenate([state, self.hidden], axis=1), self.inputs, self._period)
        state[:], self.hidden[:] = moved[:, :n], moved[:, n:]
        state[:, n // 2 :].clip(-self._max_rates, self._max_rates, out=state[:, n // 2 :])
        touched = np.abs(state[:, 0]) > self._hard_stop
        if touched.any():
            state[touched, 0], state[touched, n // 2] = np.copysign(self._hard_stop, state[touched, 0]), 0.0
        return touched


def learned_motion(
    rig: Rig, period: float, count: int, model: LearnedModel | None = None
) -> LearnedMotion | None:
    """A `LearnedMotion` for `model`, or else for the model that the rig names. None if there is neither."""
    if not (model or rig.simulation.model):
        return None
    model = model or load_learned(Path(rig.simulation.model))
    check_fits(rig.simulation.model or "the model", (model.plant, model.period), rig.plant, period)
    return LearnedMotion(model, rig.limits.hard_stop, count)
