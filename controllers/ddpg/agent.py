"""DDPG's actor, critic and update."""

from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from qube_rt.controllers.ddpg.policy import FEATURES, ODD, WIDTH, Singles
from qube_rt.controllers.ddpg.replay import Sample
from qube_rt.controllers.ddpg.settings import DdpgSettings

CRITIC_WIDTH = 128
VALUE_SCALE = 20.0  # so that the critic's outputs are near 1
SATURATION = 1e-3  # a penalty on the actor's output before its tanh, which would otherwise saturate
MIRROR = torch.tensor([-1.0] * ODD + [1.0] * (FEATURES - ODD))


class Network(nn.Module):
    """Two hidden layers. Weights are [input, output], as in the files: `nn.Linear` is slower, as it transposes."""

    def __init__(self, inputs: int, width: int, generator: np.random.Generator) -> None:
        super().__init__()
        self.weight1, self.bias1 = _drawn(generator, inputs, width), _drawn(generator, width)
        self.weight2, self.bias2 = _drawn(generator, width, width), _drawn(generator, width)
        self.output = _drawn(generator, width, 1)

    def hidden(self, x: Tensor) -> Tensor:
        x = torch.addmm(self.bias1, x, self.weight1).relu_()
        return torch.addmm(self.bias2, x, self.weight2).relu_()


class Actor(Network):
    """The action before its tanh. It is f(s) − f(mirrored s), so that it treats both sides alike."""

    def forward(self, features: Tensor) -> Tensor:
        direct, mirrored = (self.hidden(torch.cat([features, features * MIRROR])) @ self.output).chunk(2)
        return torch.sub(direct, mirrored)


class Critic(Network):
    """The value of taking an action, divided by VALUE_SCALE."""

    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__(FEATURES + 1, CRITIC_WIDTH, generator)
        self.offset = _drawn(generator, 1)

    def forward(self, features_and_action: Tensor) -> Tensor:
        return torch.addmm(self.offset, self.hidden(features_and_action), self.output)


def _drawn(generator: np.random.Generator, *shape: int) -> nn.Parameter:
    bound = 0.01 if shape[-1] == 1 else shape[0] ** -0.5  # outputs start near zero
    return nn.Parameter(torch.from_numpy(generator.uniform(-bound, bound, shape)).float())


def _adam(network: nn.Module) -> torch.optim.Adam:
    """An Adam optimiser whose state exists before its first step, so that a checkpoint can be restored into it."""
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for weight in network.parameters():
        means = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimiser.state[weight] = {"step": torch.zeros(()), **means}
    return optimiser


def _descend(optimiser: torch.optim.Adam, losses: list[Tensor]) -> None:
    weights = optimiser.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(losses, weights), strict=True):
        weight.grad = gradient
    optimiser.step()


class Agent:
    """The networks, their targets and their optimisers."""

    def __init__(self, settings: DdpgSettings) -> None:
        self._settings, generator = settings, np.random.default_rng(settings.seed)
        self._actor = Actor(FEATURES, WIDTH, generator)
        self._critics = nn.ModuleList(Critic(generator) for _ in range(1 + settings.twin_critics))
        self._actor_optimiser, self._critic_optimiser = _adam(self._actor), _adam(self._critics)
        self._weights: list[Tensor] = [*self._actor.parameters(), *self._critics.parameters()]
        targets = deepcopy(nn.ModuleList([self._actor, *self._critics])).requires_grad_(False)
        self._target_actor, *self._target_critics = targets
        self._target_weights: list[Tensor] = list(targets.parameters())

    def scale_learning_rates(self, share: float) -> None:
        self._actor_optimiser.param_groups[0]["lr"] = share * self._settings.actor_rate
        self._critic_optimiser.param_groups[0]["lr"] = share * self._settings.critic_rate

    @torch.inference_mode()
    def act(self, features: Singles, averaged: bool = False) -> NDArray[np.float64]:
        """An action within ±1 for each row. The target actor is the `averaged` one, and so the steadier."""
        actor = self._target_actor if averaged else self._actor
        return np.asarray(actor(torch.from_numpy(features)).tanh_().numpy()[:, 0], dtype=np.float64)

    def update(self, sample: Sample, generator: np.random.Generator, with_actor: bool) -> None:
        """One gradient step for the critics and, `with_actor`, one for the actor and the targets."""
        settings = self._settings
        features_and_action, returns, discounts, next_features = map(torch.from_numpy, sample)

        with torch.inference_mode():
            next_action = self._target_actor(next_features).tanh_()
            if settings.target_noise:
                noise = generator.standard_normal(next_action.shape, dtype=np.float32).clip(-2.5, 2.5)
                next_action = (next_action + settings.target_noise * torch.from_numpy(noise)).clamp_(-1, 1)
            values = [critic(torch.cat([next_features, next_action], 1)) for critic in self._target_critics]
        target = returns / VALUE_SCALE + discounts * torch.minimum(values[0], values[-1])
        losses = [nn.functional.mse_loss(critic(features_and_action), target) for critic in self._critics]
        _descend(self._critic_optimiser, losses)
        if not with_actor:
            return

        features = features_and_action[:, :FEATURES]
        before_tanh = self._actor(features)
        value = self._critics[0](torch.cat([features, before_tanh.tanh()], 1))
        _descend(self._actor_optimiser, [(SATURATION * before_tanh.square() - value).mean()])
        with torch.no_grad():
            torch._foreach_lerp_(self._target_weights, self._weights, settings.target_rate)

    def export(self) -> Singles:
        """The target actor, as `policy.act` takes it."""
        return np.concatenate([weight.numpy().ravel() for weight in self._target_actor.parameters()])

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """All that `restore` needs to go on from here."""
        return {name: tensor.numpy().copy() for name, tensor in self._checkpoint_views().items()}

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        for name, tensor in self._checkpoint_views().items():
            tensor.copy_(torch.from_numpy(arrays[name]))

    def _checkpoint_views(self) -> dict[str, Tensor]:
        """The weights, the targets' and Adam's state. Their order is part of the stored format."""
        states = [*self._actor_optimiser.state.values(), *self._critic_optimiser.state.values()]
        tensors = [*self._weights, *self._target_weights, *chain(*(state.values() for state in states))]
        return {f"tensor{index}": tensor.detach() for index, tensor in enumerate(tensors)}
