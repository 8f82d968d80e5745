"""The training, round by round. It is seeded by round, so that resuming gives what an unbroken run gives."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from qube_rt.controllers.ddpg.agent import Agent
from qube_rt.controllers.ddpg.policy import TrainedPolicy, merit
from qube_rt.controllers.ddpg.replay import ReplayBuffer
from qube_rt.controllers.ddpg.settings import DdpgSettings
from qube_rt.controllers.ddpg.world import World
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.io.store import About, Stored
from qube_rt.rt_core.log.summary import UPRIGHT
from qube_rt.rt_core.plant import wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

NOISES = (0.02, 0.6)  # the range of the exploration noise's standard deviation, over the rigs
NOISE_CORRELATION = 0.7  # from one tick to the next
WARM_UP_TICKS = 15
TEST_RIGS, STEADY_TIME = 128, 0.7  # s, in the Qube's units
QUBE_TEST_TIME, TEST_TIME = 3.0, 6.0  # another plant may need more swings


class Training:
    def __init__(self, rig: Rig, model: LearnedModel | None, period: float, settings: DdpgSettings) -> None:
        self._settings, self._period, self._plant = settings, period, rig.plant
        self._world = World(rig, model, period, settings.rigs, settings.uncertainty)
        self._test_world = World(rig, model, period, TEST_RIGS, settings.uncertainty)
        self._agent, self._replay = Agent(settings), ReplayBuffer(settings.memory_ticks, settings.rigs)
        self._best = self._agent.export()
        self.curve: list[dict[str, float]] = []
        self.checkpoint = self._snapshot()

    def run(self, report: Callable[[dict[str, float]], None]) -> TrainedPolicy:
        """If this is interrupted, `checkpoint` is as of the last whole round."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # on networks this small, threads cost more than they give
        try:
            with threadpool_limits(1):
                while len(self.curve) < self._settings.rounds:
                    self._train_round(len(self.curve))
                    point = self._test()
                    self.curve.append(point)
                    if merit(point) >= max(map(merit, self.curve)):
                        self._best = self._agent.export()
                    self.checkpoint = self._snapshot()
                    report({"round": len(self.curve), "rounds": self._settings.rounds, **point})
        finally:
            torch.set_num_threads(threads)
        kept = max(range(len(self.curve)), key=lambda index: (merit(self.curve[index]), index))
        origin = {"settings": asdict(self._settings), "round": kept + 1}
        world = self._world
        trained = self._plant, self._period, world.voltage, world.arm, self._best, origin, self.curve
        return TrainedPolicy(*trained, units=world.units, hold=world.hold)

    def _train_round(self, round_index: int) -> None:
        settings, agent, replay, world = self._settings, self._agent, self._replay, self._world
        generator = np.random.default_rng([settings.seed, round_index])
        agent.scale_learning_rates(min(1.0, 1.5 * (1 - round_index / settings.rounds) + 0.02))
        sizes, noise = np.geomspace(*NOISES, settings.rigs), np.zeros(settings.rigs)
        features = world.begin(generator)
        for tick in range(settings.round_ticks):
            white = generator.standard_normal(settings.rigs)
            noise = NOISE_CORRELATION * noise + (1 - NOISE_CORRELATION**2) ** 0.5 * white
            actions = np.clip(agent.act(features) + sizes * noise, -1, 1)
            # `restarted` differs from `next_features` where an episode has ended and the next has begun.
            next_features, rewards, stopped, ended, restarted = world.step(actions)
            ended = ended | (tick + 1 == settings.round_ticks)
            replay.add(features, actions, next_features, rewards, stopped, ended)
            features = restarted
            for update in range(settings.updates if replay.ticks > WARM_UP_TICKS else 0):
                sample = replay.sample(generator, settings.batch, settings.n_step, settings.discount)
                with_actor = (tick * settings.updates + update) % settings.actor_delay == 0
                agent.update(sample, generator, with_actor)

    def _test(self) -> dict[str, float]:
        """Swing-ups inside the model, on the same uncertain rigs each time."""
        world = self._test_world
        features = world.begin(np.random.default_rng(0), testing=True)
        time = QUBE_TEST_TIME if PLANTS[self._plant].has_motor else TEST_TIME
        ticks, steady = round(time / world.step_time), max(1, round(STEADY_TIME / world.step_time))
        safe, upright = np.ones(world.count, bool), np.ones(world.count, bool)
        reward, mean_square_u = 0.0, np.zeros(world.count)
        for tick in range(ticks):
            actions = self._agent.act(features, averaged=True)
            features, rewards, stopped, _, _ = world.step(actions)
            safe &= ~stopped
            reward += float(np.mean(rewards * safe)) / ticks
            if tick >= ticks - steady:
                upright &= np.abs(wrap(world.batch.state[:, 1] - world.units.zeros[1])) < UPRIGHT
                mean_square_u += (actions * world.voltage) ** 2 / steady
        steady_u = float(np.median(mean_square_u) ** 0.5)
        return {"reward": reward, "success": float(np.mean(safe & upright)), "steady_u": steady_u}

    def _snapshot(self) -> Stored:
        details = {"curve": list(self.curve), "ticks": self._replay.ticks}
        arrays: dict[str, Any] = self._agent.snapshot()
        arrays |= {"best": self._best, "replay": self._replay.rows.copy()}
        return Stored(About("unfinished training", self._plant, self._period, details=details), arrays)

    def restore(self, checkpoint: Stored) -> None:
        self._agent.restore(checkpoint.arrays)
        self._best, self._replay.rows[:] = checkpoint.arrays["best"], checkpoint.arrays["replay"]
        details = checkpoint.about.details
        self.curve, self._replay.ticks = list(details["curve"]), details["ticks"]
        self.checkpoint = checkpoint
