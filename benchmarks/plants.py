"""Users' own plants: python benchmarks/plants.py [starting | speed | controllers]"""

import random
import subprocess
from pathlib import Path

import numpy as np
from measure import QUBE, command, run_parts, seconds

import qube_rt

EXAMPLES = Path(__file__).parents[1] / "examples"
CART_POLE, PENDUBOT = f"{EXAMPLES}/cartpole.py:CartPole", f"{EXAMPLES}/pendubot.py:Pendubot"
VARIED = "--vary", "--seed", "7000000"  # no tuning used these


def starting() -> None:
    """A run of one tick. Another gravity makes it a plant that has never been compiled."""
    qube_rt.run("mpc", fast=True, duration=0.01)
    for controller in ("lqr", "mpc"):
        for clock in (["--fast"], []):
            gravity = f"{random.uniform(9.7, 9.9):.9f}"
            Path("mine.py").write_text(
                (EXAMPLES / "cartpole.py").read_text("utf-8").replace("9.81", gravity), "utf-8"
            )
            words = "run", controller, "--rig", "mine.py:CartPole", "--duration", "0.01", *clock
            print(f"{controller} {clock}: first {command(*words)}; later {command(*words)}")


def speed() -> None:
    """Against the Qube's pendulum, which has as many joints."""
    u = np.random.default_rng(0).uniform(-1, 1, (256, 400))
    for name, rig in (("the Qube", "sim:furuta"), ("cart-pole", CART_POLE), ("pendubot", PENDUBOT)):
        rig = qube_rt.make_rig(rig)
        tick = (
            seconds(qube_rt.run, "lqr", rig, fast=True, duration=200, x0=[0, 0.02, 0, 0], repeats=5) / 20_000
        )
        batch = qube_rt.Batch([qube_rt.make_rig(rig, vary=seed) for seed in range(len(u))])
        step = seconds(batch.rollout, u, repeats=9) / u.size
        print(f"{name}: a tick of lqr {tick * 1e6:.1f} µs; a step in a batch {step * 1e6:.2f} µs")


def controllers() -> None:
    """Everything with its default settings. The learners are trained on the nominal cart-pole."""
    subprocess.run([QUBE, "eval", "mpc", "--rig", PENDUBOT, *VARIED], check=True)
    command("collect", "--rig", CART_POLE, "--fast", "--out", "data.mcap")
    for name in ("gp-fl", "koopman-mpc", "et-irl", "ddpg"):
        source = ["--fast"] if name == "et-irl" else ["data.mcap"]
        print(name, command("train", name, *source, "--rig", CART_POLE, "--out", f"{name}.npz"))
    trained = sorted(map(str, Path().glob("*.npz")))
    subprocess.run([QUBE, "eval", "mpc", "lqr", *trained, "--rig", CART_POLE, *VARIED], check=True)


if __name__ == "__main__":
    run_parts(starting, speed, controllers)
