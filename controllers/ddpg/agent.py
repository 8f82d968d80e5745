"""DDPG's actor, critic and update."""

import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from qube_rt.controllers.ddpg.policy import FEATURES, ODD, SHAPES, Singles
from qube_rt.controllers.ddpg.replay import Sample
from qube_rt.controllers.ddpg.settings import DdpgSettings

CRITIC_SIZES = (FEATURES + 1, 128, 128, 1)
VALUE_SCALE = 20.0  # so that the critic's outputs are near 1
SATURATION = 1e-3  # a penalty on the actor's output before its tanh, which would otherwise lose its slope
MIRROR = torch.tensor([-1.0] * ODD + [1.0] * (FEATURES - ODD))

Layers = list[torch.Tensor]


def _hidden(layers: Layers, z: torch.Tensor) -> torch.Tensor:
    return torch.addmm(layers[3], torch.addmm(layers[1], z, layers[0]).relu_(), layers[2]).relu_()


def _drive(actor: Layers, seen: torch.Tensor) -> torch.Tensor:
    """The action before its tanh."""
    both = _hidden(actor, torch.cat([seen, seen * MIRROR])) @ actor[4]
    return both[: len(seen)] - both[len(seen) :]


def _value(critic: Layers, seen_and_action: torch.Tensor) -> torch.Tensor:
    return torch.addmm(critic[5], _hidden(critic, seen_and_action), critic[4])


class Agent:
    def __init__(self, settings: DdpgSettings) -> None:
        self._settings, generator = settings, np.random.default_rng(settings.seed)

        def layer(shape: tuple[int, ...]) -> torch.Tensor:
            reach = 0.01 if shape[-1] == 1 else shape[0] ** -0.5
            return torch.tensor(
                generator.uniform(-reach, reach, shape), dtype=torch.float32, requires_grad=True
            )

        shapes = [shape for sizes in itertools.pairwise(CRITIC_SIZES) for shape in (sizes, sizes[1:])]
        self._actor = [layer(shape) for shape in SHAPES]
        self._critics = [[layer(shape) for shape in shapes] for _ in range(1 + settings.twin_critics)]
        self._live = [*self._actor, *itertools.chain(*self._critics)]
        self._targets = [tensor.detach().clone() for tensor in self._live]
        self._target_actor, *self._target_critics = (
            self._targets[: len(SHAPES)],
            *(
                self._targets[first : first + len(shapes)]
                for first in range(len(SHAPES), len(self._live), len(shapes))
            ),
        )
        self._actor_optimiser = torch.optim.Adam(self._actor, fused=True)
        self._critic_optimiser = torch.optim.Adam(self._live[len(SHAPES) :], fused=True)

    def set_pace(self, share: float) -> None:
        """Scale both learning rates."""
        self._actor_optimiser.param_groups[0]["lr"] = share * self._settings.actor_rate
        self._critic_optimiser.param_groups[0]["lr"] = share * self._settings.critic_rate

    @torch.no_grad()
    def act(self, seen: Singles, averaged: bool = False) -> NDArray[np.float64]:
        """The target actor is a running average of the live one, and so the steadier of the two."""
        actor = self._target_actor if averaged else self._actor
        return np.asarray(_drive(actor, torch.from_numpy(seen)).tanh_().numpy()[:, 0], dtype=np.float64)

    def update(self, sample: Sample, generator: np.random.Generator, with_actor: bool) -> None:
        settings = self._settings
        seen_and_action, returns, discounts, following = map(torch.from_numpy, sample)
        with torch.no_grad():
            action = _drive(self._target_actor, following).tanh_()
            if settings.target_noise:
                noise = generator.standard_normal(action.shape, dtype=np.float32).clip(-2.5, 2.5)
                action = (action + settings.target_noise * torch.from_numpy(noise)).clamp_(-1, 1)
            values = [_value(critic, torch.cat([following, action], 1)) for critic in self._target_critics]
            target = returns / VALUE_SCALE + discounts * torch.minimum(values[0], values[-1])
        losses = [
            torch.nn.functional.mse_loss(_value(critic, seen_and_action), target) for critic in self._critics
        ]
        self._critic_optimiser.zero_grad()
        torch.autograd.backward(losses)
        self._critic_optimiser.step()
        if not with_actor:
            return
        seen = seen_and_action[:, :FEATURES]
        drive = _drive(self._actor, seen)
        value = _value([layer.detach() for layer in self._critics[0]], torch.cat([seen, drive.tanh()], 1))
        self._actor_optimiser.zero_grad()
        (SATURATION * drive.square() - value).mean().backward()
        self._actor_optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._targets, self._live, settings.target_rate)

    def export(self) -> Singles:
        """The target actor, as `policy.act` takes it."""
        return np.concatenate([layer.numpy().ravel() for layer in self._target_actor])

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.detach().numpy().copy() for name, tensor in self._tensors().items()}

    @torch.no_grad()
    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(arrays[name]))

    def _tensors(self) -> dict[str, torch.Tensor]:
        tensors = [*self._live, *self._targets]
        for optimiser in (self._actor_optimiser, self._critic_optimiser):
            for layer in optimiser.param_groups[0]["params"]:
                fresh = {
                    "step": torch.zeros(()),
                    "exp_avg": 0 * layer.detach(),
                    "exp_avg_sq": 0 * layer.detach(),
                }
                optimiser.state[layer] = state = optimiser.state[layer] or fresh
                tensors += [state[name] for name in fresh]
        return {f"tensor{index}": tensor for index, tensor in enumerate(tensors)}
