"""DDPG: python benchmarks/ddpg.py [seeds] [cycle]

`seeds` takes about 10 minutes, and `cycle` 5.
"""

import os
from concurrent.futures import ThreadPoolExecutor

from measure import command, run_parts

import qube_rt

FIRST_SEED = 7_000_000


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


if __name__ == "__main__":
    run_parts(seeds, cycle)
