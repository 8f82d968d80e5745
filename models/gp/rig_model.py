"""The learned acceleration as a model like the others, and its plot."""

import math
from typing import TYPE_CHECKING

import numpy as np

from qube_rt.models.gp.arm import ArmModel, input_joints, inputs_of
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
        """f̂ and ĝ along each state, with the others at the target."""
        import matplotlib.pyplot as plt

        plant, points = PLANTS[self.plant], self.arm.gp.points[0]
        states, count, target = plant.states, len(plant.joints), np.array(plant.target)
        positions, angles = input_joints(plant)
        # How far to each side. A position comes first among the GP's inputs, and the rates last.
        spans = {j: 1.3 * np.abs(points[:, j] - target[j]).max() for j in positions} | dict.fromkeys(
            angles, math.pi
        )
        spans |= {count + j: 1.3 * np.abs(points[:, j - count]).max() for j in range(count)}
        figure = plt.figure(figsize=(3.2 * len(spans) + 2, 6), layout="constrained")
        grid = figure.subplots(2, len(spans), sharex="col", squeeze=False)
        for column, (index, span) in zip(grid.T, spans.items(), strict=True):
            x = np.tile(target, (200, 1))
            x[:, index] = along = target[index] + np.linspace(-span, span, len(x))
            found = self.arm.gp.predict(inputs_of(self.plant, x))
            for axes, mean, variance in zip(column, found[::2], found[1::2], strict=True):
                band = BAND * np.sqrt(variance)
                axes.fill_between(along, mean - band, mean + band, alpha=0.25, linewidth=0)
                axes.plot(along, mean)
                axes.grid(True, alpha=0.3)
            unit = plant.units.get(states[index])
            column[1].set_xlabel(states[index] + f" ({unit})" * bool(unit))
        unit = f"{plant.joint_units[0] or 1}/s²"
        grid[0, 0].set_ylabel(f"f ({unit})")
        grid[1, 0].set_ylabel(f"g ({unit} per {plant.input_unit or 'unit of input'})")
        figure.suptitle(f"Mean ±{BAND:g}σ, with the other states at the target")
        return figure
