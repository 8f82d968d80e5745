"""The learned acceleration as a model like the others, and its plot."""

import math
from typing import TYPE_CHECKING

import numpy as np

from qube_rt.models.gp.arm import ArmModel, inputs_of
from qube_rt.models.physics.parameters import rig_from_text
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.io.store import Stored, reporting_damage
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND = "gp"
BAND = 3.0  # standard deviations


class GpModel(LearnedModel):
    def __init__(self, rig: Rig, arm: ArmModel) -> None:
        super().__init__(rig, arm.period, memory=1)
        self.arm, self.plant = arm, arm.plant

    def step(self, x: Array, inputs: Array, period: float) -> Array:
        """By the midpoint rule."""
        return x + period * self._derivative(x + period / 2 * self._derivative(x, inputs[:, 0]), inputs[:, 0])

    def _derivative(self, x: Array, u: Array) -> Array:
        rates = x[:, x.shape[1] // 2 :]
        arm = self.arm.gp.mean(inputs_of(self.plant, x), self.arm.friction.effective_input(u, rates[:, 0]))
        if not PLANTS[self.plant].has_pendulum:
            return np.column_stack([rates, arm])
        return np.column_stack([rates, arm, self.arm.pendulum_acceleration(x[:, 1], x[:, 2], x[:, 3], arm)])

    def stored(self) -> Stored:
        return self.arm.stored(KIND, rig=rig_toml(self.rig))

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> "GpModel":
        with reporting_damage(name):
            rig = rig_from_text(stored.about.details["rig"], name)
        return cls(rig, ArmModel.from_stored(stored, name))

    def plot(self) -> "Figure":
        """f̂ and ĝ along each state, with the others at zero."""
        import matplotlib.pyplot as plt

        states, points = PLANTS[self.plant].states, self.arm.gp.points[0]
        # Paired from the end, since the rates come last in both the states and the GP's inputs.
        seen = dict(zip(states[::-1], np.abs(points).max(axis=0)[::-1], strict=False))
        spans = dict.fromkeys(states, math.pi) | {n: 1.3 * s for n, s in seen.items() if n.endswith("_dot")}
        spans |= {"theta": 2.0} if PLANTS[self.plant].has_pendulum else {}
        shown = states[1:] if PLANTS[self.plant].is_rotor else states
        figure = plt.figure(figsize=(3.2 * len(shown) + 2, 6), layout="constrained")
        grid = figure.subplots(2, len(shown), sharex="col", squeeze=False)
        for column, name in zip(grid.T, shown, strict=True):
            x = np.zeros((200, len(states)))
            x[:, states.index(name)] = along = np.linspace(-spans[name], spans[name], len(x))
            found = self.arm.gp.predict(inputs_of(self.plant, x))
            for axes, mean, variance in zip(column, found[::2], found[1::2], strict=True):
                band = BAND * np.sqrt(variance)
                axes.fill_between(along, mean - band, mean + band, alpha=0.25, linewidth=0)
                axes.plot(along, mean)
                axes.grid(True, alpha=0.3)
            column[1].set_xlabel(f"{name} (rad{'/s' if name.endswith('_dot') else ''})")
        grid[0, 0].set_ylabel("f (rad/s²)")
        grid[1, 0].set_ylabel(f"g (rad/s² per {PLANTS[self.plant].input_unit})")
        figure.suptitle(f"Mean ±{BAND:g}σ, with the other states at zero")
        return figure
