"""Gymnasium environments. The task is to reach the target; actions are the input as a share of its limit."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError, unknown, whole_number
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.sim.batch import Batch
from qube_rt.sim.gym.stepping import Stepper, StepResult
from qube_rt.sim.variation import START_SPREAD

Vector = NDArray[np.float32]

MAX_SEED = 2**128
BOUND = 1e6  # no observation comes near it; Gymnasium wants a finite one
REFERENCE_SPREAD = 1.0  # rad: range of starting angles with no pendulum, since zero is already the goal


def observe(x: Array, last_u: Array | float, setup: Setup) -> Vector:
    """Each joint's offset from its target, as a sine and a cosine if it wraps; then the rates, and the last action.

    Offsets and rates are in the plant's own scales. So with a Qube's pendulum it is [θ, sin α, cos α, θ', α', a].
    """
    plant, scaled = setup.plant, _in_own_scales(x, setup.plant)
    entries: list[Array] = []
    for index, state in enumerate(plant.states):
        value = scaled[..., index]
        entries += [np.sin(value), np.cos(value)] if state in plant.wraps else [value]
    return np.stack([*entries, np.divide(last_u, setup.limits.voltage)], axis=-1).astype(np.float32)


def reward(x: Array, u: Array | float, setup: Setup) -> Array:
    """From 0 to 1 a tick, so that ending an episode early never pays."""
    plant, scaled = setup.plant, _in_own_scales(x, setup.plant)
    speed_factor = 1 / (1 + 0.002 * np.sum(scaled[..., len(plant.joints) :] ** 2, axis=-1))
    earned = speed_factor * (1 - 0.2 * np.square(np.divide(u, setup.limits.voltage)))
    for index, joint in enumerate(plant.joints):
        if joint not in plant.wraps:
            earned = earned / (1 + scaled[..., index] ** 2)
        elif index == 0 or index not in plant.cyclic:  # a flywheel's angle does not matter
            earned = earned * (1 + np.cos(scaled[..., index])) / 2
    return np.asarray(earned)


def _in_own_scales(x: Array, plant: Plant) -> Array:
    return np.asarray((x - plant.target) / plant.state_scales)


def _spaces(setup: Setup) -> tuple[Space[Any], Space[Any]]:
    shape = observe(np.array(setup.plant.rest), 0.0, setup).shape
    return Box(-BOUND, BOUND, shape, np.float32), Box(-1.0, 1.0, (1,), np.float32)


def start_spread(setup: Setup) -> float:
    return START_SPREAD if setup.plant.upright or setup.plant.travel < math.inf else REFERENCE_SPREAD


def _checked_options(options: dict[str, Any] | None, known: Collection[str]) -> dict[str, Any]:
    for name in options or ():
        if name not in known:
            raise unknown("option of reset:", name, known)
    return options or {}


class RigEnv(gymnasium.Env[Vector, Vector]):
    """Any rig, through the ordinary loop and its safety layer. A safety stop terminates the episode.

    `stepper_from` gives the stepper for a starting state, or for None, the usual start.
    """

    def __init__(self, stepper_from: Callable[[Any], Stepper], setup: Setup) -> None:
        self._stepper_from, self._stepper, self._setup = stepper_from, stepper_from(None), setup
        self._running = False
        self.observation_space, self.action_space = _spaces(setup)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Begin an episode. `options={"x0": state}` starts a simulated rig in that state."""
        stepper = self._stepper_from(_checked_options(options, ["x0"]).get("x0"))
        if stepper is not self._stepper:
            self._stepper.close()
            self._stepper = stepper
        super().reset(seed=seed)
        frame = self._stepper.reset(int(self.np_random.integers(2**32)))
        self._running = True
        return self._observe(frame), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and after an episode has ended")
        frame = self._stepper.step(float(np.asarray(action).item()) * self._setup.limits.voltage)
        self._running = not frame.cause
        truncated = not self._running and Cause(frame.cause).asked_for
        terminated = not self._running and not truncated
        earned = 0.0 if terminated else float(reward(np.array(frame.x), frame.applied, self._setup))
        info = {"cause": frame.cause, "detail": frame.detail} if frame.cause else {}
        return self._observe(frame), earned, terminated, truncated, info

    def close(self) -> None:
        self._running = False
        self._stepper.close()

    def _observe(self, frame: StepResult) -> Vector:
        return observe(np.array(frame.x), frame.applied, self._setup)


class BatchEnv(VectorEnv[Vector, Vector, NDArray[Any]]):
    """Many simulated rigs. It terminates where the arm's limits would stop the loop; heat is left out."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self, rigs: Sequence[Rig], period: float, duration: float, check_start: Callable[[Any], object]
    ) -> None:
        self._check_start = check_start
        self._batch = Batch(rigs, period)
        self._setup, self._length = self._batch.setup, round(duration / period)
        self.num_envs = len(rigs)
        self.single_observation_space, self.single_action_space = _spaces(self._setup)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ticks = np.zeros(self.num_envs, dtype=int)
        self._ended = np.ones(self.num_envs, dtype=bool)
        self._x, self._u = self._batch.reset(), np.zeros(self.num_envs)
        self._generators: dict[int, np.random.Generator] = {}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Begin new episodes. `seed` is one for each rig, or the first of consecutive ones.

        The option `reset_mask`, a bool for each rig, resets only some. `x0` is a starting state, or one for each rig.
        """
        options = _checked_options(options, ["reset_mask", "x0"])
        which = np.array(options.get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if which.dtype != bool or which.shape != (self.num_envs,):
            raise InputError(f"reset_mask needs a bool for each of the {self.num_envs} rigs")
        seeds, given = self._seeds(seed), self._given_starts(options.get("x0"))
        super().reset(seed=None if np.ndim(seed) else seeds[0])  # type: ignore[arg-type]
        for index in np.flatnonzero(which).tolist():
            if seeds[index] is not None:
                self._generators[index] = seeding.np_random(seeds[index])[0]
        self._ticks[which], self._ended[which], self._u[which] = 0, False, 0.0
        self._x[which] = self._batch.restart(which, self._starts(which) if given is None else given[which])
        return observe(self._x, self._u, self._setup), {}

    def step(
        self, actions: Vector
    ) -> tuple[Vector, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        if np.size(actions) != self.num_envs:
            raise InputError(f"step() needs {self.num_envs} actions, not {np.size(actions)}")
        resetting = self._ended
        shares = np.clip(np.ravel(actions).astype(float), -1, 1)
        self._u = u = shares * self._setup.limits.voltage * ~resetting
        terminated = self._batch.would_stop(self._x, u) & ~resetting
        self._x = self._batch.step(u)
        if resetting.any():
            self._x[resetting] = self._batch.restart(resetting, self._starts(resetting))
        self._ticks = np.where(resetting, 0, self._ticks + 1)
        truncated = (self._ticks >= self._length) & ~terminated
        self._ended = terminated | truncated
        rewards = reward(self._x, u, self._setup) * ~(terminated | resetting)
        return observe(self._x, u, self._setup), rewards, terminated, truncated, {}

    def _seeds(self, seed: Any) -> list[int | None]:
        if not np.ndim(seed):
            first = None if seed is None else whole_number("the seed", seed, 0, MAX_SEED)
            return [None if first is None else first + index for index in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise InputError(f"reset() needs one seed, or {self.num_envs} of them, not {len(seed)}")
        return [None if each is None else whole_number("a seed", each, 0, MAX_SEED) for each in seed]

    def _given_starts(self, x0: Any) -> Array | None:
        if x0 is None:
            return None
        rows = x0 if np.array(x0, dtype=object).ndim == 2 else [x0]
        if len(rows) not in (1, self.num_envs):
            raise InputError(f"x0 is one state, or {self.num_envs} of them, not {len(rows)}")
        return np.broadcast_to(np.array([self._check_start(row) for row in rows]), self._x.shape)

    def _starts(self, which: NDArray[np.bool_]) -> Array:
        """Each rig draws from its own seed, so that its episodes do not depend on the others'."""
        plant, spread = self._setup.plant, start_spread(self._setup)
        starts = np.tile(plant.rest, (int(which.sum()), 1))
        generators = (self._generators.get(index, self.np_random) for index in np.flatnonzero(which).tolist())
        starts[:, 0] += [plant.scales[0] * generator.uniform(-spread, spread) for generator in generators]
        return starts
