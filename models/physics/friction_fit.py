"""Estimating the dead band and dry friction from data, so that a smooth model can be fitted without them."""

from dataclasses import replace

import numpy as np

from qube_rt.models.data.dataset import Dataset
from qube_rt.models.koopman.rig_model import default_koopman, episodes_of
from qube_rt.models.physics.friction import FADE_RATE, FADE_VOLTS, Friction
from qube_rt.rt_core.registry import PLANTS

NEAR = 0.35  # rad from upright, or else from hanging, within which a pendulum is linear enough
MIN_ROWS, REFINEMENTS = 300, 4
MAX_VOLTS = 0.6


def without_friction(data: Dataset) -> tuple[Dataset, Friction]:
    """The data with the effective input in place of `u`, and the friction that was estimated."""
    if not PLANTS[data.plant].has_motor:  # it is driven by a torque, with no amplifier
        return data, Friction()
    rate = data.x[:, data.angles.shape[1]]
    motion = (rate + np.roll(rate, -1)) / 2  # over the period that follows each row
    friction = Friction()
    for _ in range(REFINEMENTS):  # the dead band's size also sets its shape
        width = max(friction.dead_band, FADE_VOLTS)
        signs = [(data.u / width).clip(-1, 1), (motion / FADE_RATE).clip(-1, 1)]
        friction = _regress(replace(data, u=np.column_stack([data.u, *signs])))
    return replace(data, u=friction.effective_input(data.u, motion)), friction


def _regress(data: Dataset) -> Friction:
    """Fit a linear model with both signs as extra inputs. Their gains, relative to u's, are the losses in V."""
    for centre in (0.0, np.pi):
        x, u = episodes_of(data, centre, NEAR)
        if sum(len(episode) - 10 for episode in x) > MIN_ROWS:
            linear = default_koopman(data.plant, "linear", data.period, harmonics=0).fit(x, u)
            row, layout = linear.weights[linear.layout.states // 2], linear.layout
            effects = row[linear.size :] + row[layout.states : layout.span].reshape(-1, 3).sum(axis=0)
            return Friction(*np.clip(np.nan_to_num(-effects[1:] / effects[0]), 0.0, MAX_VOLTS).tolist())
    return Friction()
