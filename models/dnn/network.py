"""The neural network model. It runs on numpy; its arithmetic is written so that torch can train it too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import msgspec
import numpy as np

from qube_rt.models.physics.model import PhysicsModel
from qube_rt.models.physics.parameters import rig_from_text
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.io.store import About, Stored, reporting_damage
from qube_rt.rt_core.plant import Array, Joints
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

KIND = "dnn"
# The encoder cable creeps: it pulls the arm towards where it lately was. So the pendulum's network
# also sees how far the arm is from its own recent averages, over these times in s.
CREEP_TIMES = (0.2, 0.7)
SIGN_RATE, SIGN_VOLTS = 0.2, 0.1  # rad/s, V: widths of the smoothed signs of the arm's rate and the inputs

Tensor = Any  # a numpy array or a torch tensor; `xp` is its module
Step = Callable[[Tensor, Tensor], Tensor]  # the equations over one period, from a state and extra torques


@dataclass(frozen=True)
class Design:
    """How a network meets its plant. The defaults are the Qube's.

    Attributes:
        spans: The move of each joint that is a radian to the sines and cosines.
        sign_rate, sign_input: The widths of the smoothed signs.
        torques: Whether a residual acts as torques in the equations, and not as a change in the rates after them.
    """

    spans: Joints
    sign_rate: float = SIGN_RATE
    sign_input: float = SIGN_VOLTS
    torques: bool = True


def perceptron(layers: Sequence[Tensor], z: Tensor) -> Tensor:
    """ReLU layers and then a linear one. `layers` alternate between weights and biases."""
    for index in range(0, len(layers), 2):
        z = (z.clip(min=0) if index else z) @ layers[index] + layers[index + 1]
    return z


def features(xp: Any, x: Tensor, inputs: Tensor, design: Design) -> Tensor:
    """The network's inputs: the angles' sines and cosines, the other states, the inputs, and signs for friction."""
    joints = len(design.spans)
    angles = x[..., :joints] / xp.asarray(design.spans, dtype=x.dtype)
    first_rate = x[..., joints : joints + 1]
    signs = xp.tanh(xp.concatenate([first_rate / design.sign_rate, inputs[..., :2] / design.sign_input], -1))
    return xp.concatenate([xp.sin(angles), xp.cos(angles), x[..., joints:], inputs, signs], -1)


def creep_decay(plant: str, period: float) -> Array:
    cabled = PLANTS[plant].has_pendulum and PLANTS[plant].has_motor
    return np.array([math.exp(-period / time) for time in CREEP_TIMES if cabled])


def advance(
    xp: Any, x: Tensor, output: Tensor, decay: Tensor, period: float, physics: Step | None, design: Design
) -> Tensor:
    """The next state. The network's `output` is the change in the rates or, with `physics`, what that leaves out."""
    joints = output.shape[-1]
    if physics and design.torques:
        moved = physics(x[..., : 2 * joints], output)
    elif physics:
        moved = physics(x[..., : 2 * joints], output[..., :0]) + xp.concatenate(
            [period * output / 2, output], -1
        )
    else:
        rates = x[..., joints : 2 * joints]
        moved = xp.concatenate([x[..., :joints] + period * (rates + output / 2), rates + output], -1)
    creep = (x[..., 2 * joints :] + moved[..., :1] - x[..., :1]) * decay
    return xp.concatenate([moved, creep], -1)


@dataclass(frozen=True)
class TrainingRecord:
    """How a network was trained. `held_out` is each joint's RMSE, `horizon` ticks ahead."""

    settings: dict[str, Any]
    sources: list[str]
    rows: int
    horizon: int = 0
    held_out: dict[str, float] | None = None


class NetworkModel(LearnedModel):
    """An ensemble that predicts its members' mean. `layers[i][member]` include the input and output scaling."""

    def __init__(
        self,
        rig: Rig,
        period: float,
        layers: Sequence[Tensor],
        residual: bool,
        training: TrainingRecord,
        design: Design | None = None,
    ) -> None:
        self._physics = PhysicsModel(rig)
        super().__init__(rig, period, self._physics.memory(period))
        self.layers = [np.ascontiguousarray(layer, dtype=np.float32) for layer in layers]
        self.residual, self.training = residual, training
        self._decay = creep_decay(rig.plant, period)
        self.hidden = len(self._decay)
        self.design = design or Design((1.0,) * len(PLANTS[rig.plant].joints))

    @property
    def members(self) -> int:
        return len(self.layers[0])

    def step(self, x: Array, inputs: Array, period: float) -> Array:
        network_input = features(np, x, inputs, self.design).astype(np.float32)
        output = perceptron(self.layers, network_input).sum(axis=0, dtype=np.float64) / self.members

        def physics(state: Array, torques: Array) -> Array:
            return self._physics.step(state, inputs, period, torques if torques.size else None)

        return np.asarray(
            advance(np, x, output, self._decay, period, physics if self.residual else None, self.design)
        )

    def stored(self) -> Stored:
        details = {"rig": rig_toml(self.rig), "residual": self.residual, "design": asdict(self.design)}
        about = About(KIND, self.plant, self.period, vars(self.training), details)
        return Stored(about, {f"layer{i}": layer for i, layer in enumerate(self.layers)})

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> "NetworkModel":
        about = stored.about
        with reporting_damage(name):
            layers = [stored.arrays[f"layer{index}"] for index in range(len(stored.arrays))]
            if {layer.ndim for layer in layers} != {3} or len({len(layer) for layer in layers}) != 1:
                raise ValueError("its layers do not make an ensemble")
            rig = rig_from_text(about.details["rig"], name)
            design = msgspec.convert(about.details.get("design"), Design | None)
            record = TrainingRecord(**about.origin)
            model = cls(rig, about.period, layers, about.details["residual"], record, design)
            rest = np.array([[*PLANTS[about.plant].rest, *[0.0] * model.hidden]])
            moved = model.step(rest, np.zeros((1, model.memory(about.period))), about.period)
            if moved.shape != rest.shape or not math.isfinite(moved.sum()):
                raise ValueError("its layers do not fit its plant")
        return model
