"""Every controller through `qube eval`, on unused seeds, and how eval scales: compare.py [table] [scale]"""

import subprocess

from measure import QUBE, command, run_parts

CONTROLLERS = ("swingup", "mpc", "gp-fl", "koopman-mpc", "et-irl", "ddpg")
FRESH_SEEDS = ("--seed", "7000000")


def table() -> None:
    for options in (
        (*CONTROLLERS, "--vary"),
        (*CONTROLLERS, "--vary", "--task", "tracking", "--no-preview"),
        (*CONTROLLERS, "--task", "swingup"),
        ("swingup", "--task", "swingup", "--vary", "--period", "0.005,0.002"),
    ):
        subprocess.run([QUBE, "eval", *options, *FRESH_SEEDS], check=True)


def scale() -> None:
    for task in (("--task", "swingup"), ()):
        for trials in ("200", "2000"):
            print(
                f"{trials} trials, {task[-1] if task else 'all tasks'}:",
                command("eval", *task, "--trials", trials),
            )


if __name__ == "__main__":
    run_parts(table, scale)
