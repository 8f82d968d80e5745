"""Training the network on rollouts. The only module in `models` that needs torch."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import torch
from scipy.signal import lfilter

from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import Dataset, Rows, around
from qube_rt.models.dnn import network
from qube_rt.models.dnn.network import (
    SIGN_RATE,
    SIGN_VOLTS,
    Design,
    NetworkModel,
    TrainingRecord,
    creep_decay,
    features,
)
from qube_rt.models.physics.model import PhysicsModel
from qube_rt.models.physics.parameters import pack
from qube_rt.models.units import Units, stride
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.mechanism.scales import is_unchanged_by
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig


@dataclass(frozen=True)
class Stage:
    seconds: float  # the length of each rollout
    batch: int
    steps: int
    rate: float


# All of these are in the Qube's units.
STAGES = (Stage(0.02, 512, 3000, 3e-3), Stage(0.08, 256, 1000, 1.5e-3), Stage(0.4, 64, 300, 4e-4))
RESIDUAL_STAGES = (Stage(0.2, 128, 300, 2e-3), Stage(0.8, 64, 250, 1e-3))
RESIDUAL_ACCELERATION = 3.0  # rad/s²: the size of what the equations leave out
DIVERGED = 0.5  # rad: a rollout is left out of the loss once it is this far off, as an upright one soon is
DIFFERENCE_STEP = 1e-5  # relative step of the finite differences
WEIGHT_DECAY = 0.01
COUNT_ERROR, RATE_ERROR = 0.001, 0.25  # rad, rad/s: expected error of a rollout's initial state
# The spread of a sine over whole turns, and the least that is assumed, lest a still angle be blown up.
TURN_SPREAD, LEAST_SPREAD = 0.7, 0.05
WIDEST_PHASE = 1.2  # rad: a position that is no angle is scaled to this, so that its sine tells it


def train_network(
    data: Dataset,
    rig: Rig,
    hidden: Sequence[int],
    members: int,
    residual: bool,
    effort: float,
    seed: int,
    progress: Callable[[float], None],
) -> NetworkModel:
    generator = np.random.default_rng(seed)
    learner = _Learner(data, rig, hidden, members, residual, generator)
    hold, second = learner.hold, learner.units.second
    stages = RESIDUAL_STAGES if residual else STAGES
    total, done = sum(stage.steps * stage.seconds for stage in stages), 0.0
    for stage in stages:
        ticks = max(2, round(stage.seconds / max(hold * data.period / second, 0.005)))
        starts = data.starts(
            max(learner.memory, smoothing.margin(data.period, smoothing.REACH * second), hold), ticks * hold
        )
        if len(starts) < stage.batch and stage is stages[0]:
            raise InputError(f"training needs episodes of over {(2 * stage.seconds + 0.1) * second:.3g} s")
        steps = math.ceil(effort * stage.steps) if len(starts) else 0
        optimiser = torch.optim.AdamW(
            learner.layers, stage.rate, (0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
        )
        for step in range(steps):
            share = (step + 1) / steps
            optimiser.param_groups[0]["lr"] = stage.rate * min(20 * share, 1.02 - share)
            optimiser.zero_grad()
            batch = generator.choice(starts, members * stage.batch)
            learner.loss(batch, ticks).backward()
            torch.nn.utils.clip_grad_norm_(learner.layers, 1.0)
            optimiser.step()
            progress((done + share * stage.steps * stage.seconds) / total)
        done += stage.steps * stage.seconds
    settings = {"hidden": list(hidden), "effort": effort, "seed": seed, "stages": list(map(asdict, stages))}
    layers = [layer.detach().numpy() for layer in learner.scaled_layers()]
    record = TrainingRecord(settings, list(data.sources), len(data))
    return NetworkModel(rig, data.period, layers, residual, record, learner.design)


def _design_for(data: Dataset, units: Units) -> Design:
    plant = PLANTS[data.plant]
    if not is_own(plant.name):
        return Design(units.radians)
    spans = []
    for joint, reach in enumerate(np.abs(data.angles).max(axis=0).tolist()):
        turns = joint not in plant.cyclic and is_unchanged_by(plant, joint, math.tau)
        spans.append(1.0 if turns else max(units.radians[joint], reach / WIDEST_PHASE))
    sign_rate = SIGN_RATE * units.radians[0] / units.second
    return Design(tuple(spans), sign_rate, SIGN_VOLTS * units.volt, torques=False)


def recorded_states(data: Dataset, second: float) -> Array:
    """The data's states, followed by the network's hidden states for the cable's creep."""
    rates = [
        smoothing.rates(data.angles[rows], data.period, smoothing.REACH * second) for rows in data.episodes
    ]
    columns = [np.hstack([data.angles, np.concatenate(rates)])]
    for decay in creep_decay(data.plant, data.period):
        moves = (np.diff(data.angles[rows, 0], prepend=data.angles[rows.start, 0]) for rows in data.episodes)
        columns.append(np.concatenate([lfilter([decay], [1, -decay], move) for move in moves])[:, None])
    return np.hstack(columns)


class _Learner:
    """On a slow plant, each step of a rollout spans `hold` ticks, so that it costs no more than on the Qube."""

    def __init__(
        self,
        data: Dataset,
        rig: Rig,
        hidden: Sequence[int],
        members: int,
        residual: bool,
        generator: np.random.Generator,
    ) -> None:
        self._data, self._members, self._joints = data, members, data.angles.shape[1]
        self._physics, self._residual = PhysicsModel(rig), residual
        self.memory = self._physics.memory(data.period)
        plant = PLANTS[data.plant]
        self.units, self.hold = units, hold = Units.of(plant), stride(plant, data.period)
        self.design, self._states = _design_for(data, units), recorded_states(data, units.second)
        self._decay = _tensor(creep_decay(data.plant, hold * data.period))
        rows = generator.choice(data.starts(self.memory, hold), 20_000)
        inputs = data.u[around(rows, 0, 1 - self.memory)]
        network_input = features(np, self._states[rows], inputs, self.design)
        self._centre, spread = _tensor(network_input.mean(axis=0))[None], network_input.std(axis=0) + 1e-6
        circle = np.hypot(
            *spread[: 2 * self._joints].reshape(2, -1)
        )  # of each joint's sine and cosine together
        least = LEAST_SPREAD if is_own(plant.name) else TURN_SPREAD
        spread[: 2 * self._joints] = np.tile(circle.clip(least, TURN_SPREAD), 2)
        self._gain = _tensor(1 / spread)[:, None]
        for joint in plant.cyclic:  # its position has no effect on the motion
            self._gain[[joint, self._joints + joint]] = 0.0
        rates = self._states[:, self._joints : 2 * self._joints]
        usual = units.sizes[self._joints :]
        if not residual:
            self._output_scale = _tensor(
                ((rates[rows + hold] - rates[rows]).std(axis=0) + 1e-6 * usual) / hold
            )
        elif self.design.torques:
            self._output_scale = _tensor(_torque_scale(rig))
        else:
            self._output_scale = _tensor(RESIDUAL_ACCELERATION * usual * data.period / units.second)
        self.layers = []
        sizes = [network_input.shape[1], *hidden, self._joints]
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes)):
            reach = 0.0 if index == len(hidden) else fan_in**-0.5
            for shape in ((members, fan_in, fan_out), (members, 1, fan_out)):
                self.layers.append(_tensor(generator.uniform(-reach, reach, shape)).requires_grad_())

    def scaled_layers(self) -> list[torch.Tensor]:
        """The layers with the normalisation folded in, so that they take raw features and give the plant's units."""
        weights, bias, *middle, last_weights, last_bias = self.layers
        weights, scale = weights * self._gain, self._output_scale
        return [weights, bias - self._centre @ weights, *middle, last_weights * scale, last_bias * scale]

    def loss(self, starts: Rows, ticks: int) -> torch.Tensor:
        data, joints, shape, hold = self._data, self._joints, (self._members, -1), self.hold
        # Whole turns are taken out, since single precision is too coarse for a disk that has spun far.
        turn = math.tau * np.array(self.design.spans)
        turns = turn * np.round(data.angles[starts] / turn)
        start = self._states[starts]
        start[:, :joints] -= turns
        x, moved = (_tensor(each).unflatten(0, shape) for each in (start, self._last_move(starts)))
        ends = around(starts, 1, ticks * hold)[:, hold - 1 :: hold]
        truth = _tensor(data.angles[ends] - turns[:, None]).unflatten(0, shape)
        timeline = data.u[around(starts, ticks * hold - 1, 1 - self.memory)]
        means = np.lib.stride_tricks.sliding_window_view(timeline, hold, axis=1).mean(axis=-1)
        newest_first = _tensor(means).unflatten(0, shape)
        layers, path = self.scaled_layers(), []
        for step in range(ticks):
            newest = (ticks - 1 - step) * hold
            # The network is for one tick, so it is shown the state and the inputs of the step's average one.
            middle = x + (hold - 1) / (2 * hold) * moved if hold > 1 else x
            inputs = newest_first[..., newest : newest + self.memory]
            output = network.perceptron(layers, features(torch, middle, inputs, self.design))
            acting = timeline[:, newest : newest + hold - 1 + self.memory]
            physics = partial(self._physics_step, acting) if self._residual else None
            output = hold * output if hold > 1 else output
            path.append(
                network.advance(torch, x, output, self._decay, hold * data.period, physics, self.design)
            )
            x, moved = path[-1], path[-1] - x if hold > 1 else moved
        errors = (torch.stack(path, 2)[..., :joints] - truth) / _tensor(np.array(self.units.radians))
        with torch.no_grad():
            on_course = (errors.abs().amax(-1, keepdim=True) < DIVERGED).cumprod(2)
            ahead = hold * data.period / self.units.second * torch.arange(1, ticks + 1)[:, None]
            expected = COUNT_ERROR + RATE_ERROR * ahead
        sizes = torch.nn.functional.huber_loss(errors / expected, torch.zeros_like(errors), reduction="none")
        return torch.mean(sizes * on_course).mul(self._members)

    def _last_move(self, starts: Rows) -> Array:
        return self._states[starts] - self._states[starts - self.hold]

    def _physics_step(self, inputs: Array, x: torch.Tensor, torques: torch.Tensor) -> torch.Tensor:
        """The physics step as a torch function. Its gradient is the finite-difference Jacobian."""
        both, n = torch.cat([x, torques], -1), x.shape[-1]
        sizes = np.r_[self.units.sizes, self._output_scale.numpy()[: torques.shape[-1]]] * DIFFERENCE_STEP
        point = both.detach().numpy().reshape(-1, 1, len(sizes))
        probes = (point + np.vstack([0 * sizes, np.diag(sizes)])).reshape(-1, len(sizes))
        moved, pushes = probes[:, :n], probes[:, n:] if self.design.torques else None
        inputs = inputs.repeat(len(sizes) + 1, 0)
        for age in reversed(range(self.hold)):
            moved = self._physics.step(moved, inputs[:, age : age + self.memory], self._data.period, pushes)
        moved = moved.reshape(*x.shape[:2], -1, n)
        jacobian = _tensor((moved[:, :, 1:] - moved[:, :, :1]) / sizes[:, None])
        return _tensor(moved[:, :, 0]) + ((both - both.detach())[..., None] * jacobian).sum(-2)


def _torque_scale(rig: Rig) -> Array:
    """For each joint, the torque that gives it a typical residual acceleration."""
    dynamics, p = pack(rig.plant, rig.parameters | {"coulomb": 0.0})
    plant = PLANTS[rig.plant]
    still, *unit = (
        dynamics.accelerations(p, plant.target, 0.0, *push) for push in ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0))
    )
    gains = np.diag(np.subtract(unit, still))
    return np.asarray(RESIDUAL_ACCELERATION / gains[gains > 0])


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))
