"""Virtual time, batched rollouts, logs and command start-up: python benchmarks/throughput.py"""

import numpy as np
from measure import command, scratch_folder, seconds

import qube_rt


def main() -> None:
    qube_rt.run(fast=True)
    print(f"qube --help: {seconds(command, '--help', repeats=9):.2f} s")
    for duration in (10, 3600):
        repeats = 3 if duration < 100 else 1
        bare = seconds(qube_rt.run, fast=True, duration=duration, repeats=repeats)
        arguments = ("run", "--fast", "--duration", str(duration), "--log", "a.mcap", "--yes")
        logged = seconds(command, *arguments, repeats=repeats)
        print(
            f"{duration} s, fast: {duration / bare:.0f} x real time in Python; the command takes {logged:.2f} s"
        )
        print(f"  load {seconds(qube_rt.load, 'a.mcap', repeats=repeats):.3f} s", end="")
        for name, out in (("export", "a.csv"), ("export", "a.mat"), ("plot", "a.png")):
            taken = seconds(command, name, "a.mcap", "--out", out, "--yes", repeats=repeats)
            print(f"; qube {name} {out} {taken:.2f} s", end="")
        print()
    for rigs, ticks in ((1, 100_000), (128, 1000), (4096, 100)):
        batch = qube_rt.Batch([qube_rt.make_rig(vary=seed) for seed in range(rigs)])
        u = np.random.default_rng(0).uniform(-4, 4, (rigs, ticks))
        rate = u.size / seconds(batch.rollout, u) / 1e6
        stepped = rigs / seconds(batch.step, u[:, 0], repeats=99) / 1e6
        print(f"{rigs} varied rigs: {rate:.2f} M steps/s open loop, {stepped:.2f} with the estimator")


if __name__ == "__main__":
    with scratch_folder():
        main()
