"""Gymnasium environments. Actions are the input as a share of its limit."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety import Cause
from qube_rt.sim import task
from qube_rt.sim.batch import Batch
from qube_rt.sim.stepping import Frame, Session
from qube_rt.sim.variation import START_SPREAD

Vector = NDArray[np.float32]


def _spaces(setup: Setup) -> tuple[Space[Any], Space[Any]]:
    shape = task.observe(np.array(setup.plant.rest), 0.0, setup).shape
    return Box(-task.BOUND, task.BOUND, shape, np.float32), Box(-1.0, 1.0, (1,), np.float32)


def start_spread(setup: Setup) -> float:
    return START_SPREAD if setup.plant.name == "furuta" else task.REFERENCE_SPREAD


class RigEnv(gymnasium.Env[Vector, Vector]):
    """Any rig, through the ordinary loop and its safety layer. A safety stop terminates the episode."""

    def __init__(self, session: Session, setup: Setup) -> None:
        self._session, self._setup = session, setup
        self._running = False
        self.observation_space, self.action_space = _spaces(setup)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        frame = self._session.reset(int(self.np_random.integers(2**32)))
        self._running = True
        return self._observe(frame), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and after an episode has ended")
        frame = self._session.step(float(np.asarray(action).item()) * self._setup.limits.voltage)
        self._running = not frame.cause
        truncated = frame.cause in (Cause.FINISHED, Cause.STOP_COMMAND, Cause.INTERRUPTED)
        terminated = not self._running and not truncated
        reward = 0.0 if terminated else float(task.reward(np.array(frame.x), frame.applied, self._setup))
        info = {"cause": frame.cause, "detail": frame.detail} if frame.cause else {}
        return self._observe(frame), reward, terminated, truncated, info

    def close(self) -> None:
        self._running = False
        self._session.close()

    def _observe(self, frame: Frame) -> Vector:
        return task.observe(np.array(frame.x), frame.applied, self._setup)


class BatchEnv(VectorEnv[Vector, Vector, NDArray[Any]]):
    """Many simulated rigs. It terminates where the arm's limits would stop the loop; heat is left out."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, rigs: Sequence[Rig], period: float, duration: float) -> None:
        self._batch = Batch(rigs, period)
        self._setup, self._length = self._batch.setup, round(duration / period)
        self.num_envs = len(rigs)
        self.single_observation_space, self.single_action_space = _spaces(self._setup)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ticks = np.zeros(self.num_envs, dtype=int)
        self._ended = np.ones(self.num_envs, dtype=bool)
        self._x = self._batch.reset()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._ticks[:], self._ended[:] = 0, False
        self._x = self._batch.reset(self._starts(self.num_envs))
        return task.observe(self._x, np.zeros(self.num_envs), self._setup), {}

    def step(
        self, actions: Vector
    ) -> tuple[Vector, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        if np.size(actions) != self.num_envs:
            raise InputError(f"step() needs {self.num_envs} actions, not {np.size(actions)}")
        fresh = self._ended
        u = np.clip(np.ravel(actions).astype(float), -1, 1) * self._setup.limits.voltage * ~fresh
        terminated = self._batch.would_stop(self._x, u) & ~fresh
        self._x = self._batch.step(u)
        if fresh.any():
            self._x[fresh] = self._batch.restart(fresh, self._starts(int(fresh.sum())))
        self._ticks = np.where(fresh, 0, self._ticks + 1)
        truncated = (self._ticks >= self._length) & ~terminated
        self._ended = terminated | truncated
        rewards = task.reward(self._x, u, self._setup) * ~(terminated | fresh)
        return task.observe(self._x, u, self._setup), rewards, terminated, truncated, {}

    def _starts(self, count: int) -> NDArray[np.float64]:
        starts = np.tile(self._setup.plant.rest, (count, 1))
        starts[:, 0] = start_spread(self._setup) * self.np_random.uniform(-1, 1, count)
        return starts
