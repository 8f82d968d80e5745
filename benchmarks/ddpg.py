"""DDPG, also beside Stable-Baselines3: python benchmarks/ddpg.py [peer] [seeds] [cycle]

`peer` needs `pip install stable-baselines3`. `seeds` takes about 10 minutes, and the others 5 each.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measure import command, run_parts, seconds

import qube_rt
from qube_rt.controllers.ddpg.policy import FEATURES
from qube_rt.controllers.ddpg.settings import DdpgSettings
from qube_rt.controllers.ddpg.training import TEST_RIGS, try_out
from qube_rt.controllers.ddpg.world import World
from qube_rt.rt_core.contract import imagine
from qube_rt.rt_core.reference import make_reference

FIRST_SEED = 7_000_000
CAP = 120.0  # s of training for each of the peer's runs


def judged(policy, rig) -> str:
    (results,) = qube_rt.evaluate(policy, rig, task="swingup", seed=FIRST_SEED, trials=100)
    figures = f"alpha {results.steady_alpha:.4f} rad, u {results.steady_u:.2f} V"
    return f"{results.success:.0%}, catch {results.catch_time:.2f} s, {figures}"


def seeds() -> None:
    """Each seed has a varied rig of its own. Two train at once, on one core each."""
    os.environ["OMP_NUM_THREADS"] = "1"

    def train(seed: int) -> str:
        return command("train", "ddpg", f"{seed}.mcap", "--seed", str(seed), "--out", f"{seed}.npz")

    rigs = [qube_rt.make_rig(vary=FIRST_SEED + seed) for seed in range(10)]
    for seed, rig in enumerate(rigs):
        qube_rt.collect(rig, duration=600, fast=True, seed=seed, log=f"{seed}.mcap")
    with ThreadPoolExecutor(2) as pool:
        for seed, taken in enumerate(list(pool.map(train, range(10)))):
            print(f"seed {seed}: {taken}; {judged(f'{seed}.npz', rigs[seed])}", flush=True)


def cycle() -> None:
    """It starts from too little data: 25 s."""
    rig = qube_rt.make_rig(vary=FIRST_SEED)
    data = [qube_rt.collect(rig, duration=25, fast=True)]
    for turn in range(2):
        policy = qube_rt.train_ddpg(data)
        print(f"{len(qube_rt.load_data(data)) / 100:.0f} s of data: {judged(policy, rig)}", flush=True)
        options = {"fast": True, "reference": "square:0.5,0.5"}
        data += [qube_rt.run(policy, rig, seed=10 * turn + each, **options) for each in range(10)]


def peer() -> None:
    """Training time until 95 % are caught inside the model. Both have the same features, reward and test."""
    import torch
    from gymnasium.spaces import Box
    from stable_baselines3 import DDPG
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import VecEnv

    class Worlds(VecEnv):
        def __init__(self, count: int) -> None:
            self.world = World(model.rig, model, 0.01, count, 1.0)
            super().__init__(count, Box(-np.inf, np.inf, (FEATURES,)), Box(-1, 1, (1,)))

        def reset(self):
            return self.world.begin(np.random.default_rng(0))

        def step_async(self, actions):
            self.actions = actions[:, 0].astype(float)

        def step_wait(self):
            following, rewards, stopped, ended, seen = self.world.step(self.actions)
            rows = zip(following, stopped, ended, strict=True)
            notes = [
                {"terminal_observation": f, "TimeLimit.truncated": not s} if e else {} for f, s, e in rows
            ]
            return seen, rewards, ended, notes

        def get_attr(self, *arguments):
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = get_attr

    model = qube_rt.fit_dnn(qube_rt.collect(duration=600, fast=True))
    qube_rt.train_ddpg(model=model, rounds=1, round_ticks=20)  # loads the compiled code
    start, reached = time.perf_counter(), []
    qube_rt.train_ddpg(
        model=model, report=lambda p: p["success"] >= 0.95 and reached.append(time.perf_counter() - start)
    )
    print(f"ours: 95 % after {reached[0]:.1f} s, its tests included")

    torch.set_num_threads(1)
    ours, test_world = DdpgSettings(), World(model.rig, model, 0.01, TEST_RIGS, 1.0)
    tuned = {"gamma": ours.discount, "n_steps": ours.n_step, "tau": 0.01, "gradient_steps": ours.updates}
    tuned["policy_kwargs"] = {"net_arch": {"pi": [64, 64], "qf": [128, 128]}}
    for label, count, options in (("its defaults", 1, {}), ("our settings", ours.rigs, tuned)):
        noise = NormalActionNoise(np.zeros(1), np.full(1, 0.2))
        agent, spent, best = DDPG("MlpPolicy", Worlds(count), action_noise=noise, seed=0, **options), 0.0, 0.0
        while spent < CAP and best < 0.95:
            spent += seconds(agent.learn, 400 * count, reset_num_timesteps=False, repeats=1)
            actor = lambda seen, agent=agent: agent.predict(seen, deterministic=True)[0][:, 0].astype(float)  # noqa: E731
            best = max(best, try_out(test_world, actor, 0.01)["success"])
        print(
            f"SB3 with {label}: best {best:.0%} after {spent:.0f} s, {spent / reached[0]:.1f} x ours",
            flush=True,
        )

    policy, setup = qube_rt.make_controller("ddpg"), qube_rt.Setup.of(model.rig, 0.01)
    policy.prepare(setup)
    obs, seen = imagine(setup, [0.1, 0.2, 0.3, 0.4], make_reference(0.0)), np.zeros(FEATURES, np.float32)
    mine = seconds(lambda: [policy.step(obs) for _ in range(1000)], repeats=9)
    theirs = seconds(lambda: [agent.predict(seen, deterministic=True) for _ in range(1000)], repeats=9)
    print(f"a step: {mine * 1e3:.2f} us, SB3's predict {theirs * 1e3:.0f} us: {theirs / mine:.0f} x")


if __name__ == "__main__":
    run_parts(peer, seeds, cycle)
