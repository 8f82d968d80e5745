"""Every command that needs no rig, cold and warm, on small and large inputs: commands.py [small] [large]

Cold is the first use after installing, when numba has compiled nothing. Each cold command gets an empty cache.
"""

import os
import shlex
import tempfile

from measure import command, run_parts

COMMANDS = """
--help
run --fast --duration {seconds} --log run.mcap
run gp-fl --fast --log other.mcap
run koopman-mpc --fast --log other.mcap
run et-irl --fast --log other.mcap
run ddpg --fast --log other.mcap
doctor --fast --out doctor.toml
keys
collect --fast --duration {seconds} --out data.mcap
plot run.mcap
export data.mcap --out data.csv
replay run.mcap
import data.csv
score sim:furuta --data data.mcap
fit physics data.mcap
fit koopman data.mcap
fit gp data.mcap
train koopman-mpc data.mcap
train gp-fl data.mcap
train et-irl --duration {learning}
tune lqr --fast --trials {trials} --out {trials}-CACHE.json
eval --trials {trials}
"""


def timed(cold: bool, **sizes: int) -> None:
    for line in COMMANDS.strip().splitlines():
        if not cold and "{" not in line and "data." not in line and "run.mcap" not in line:
            continue  # it has no size
        times = []
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update({"NUMBA_CACHE_DIR": cache} if cold else {})
            for label in ("cold", "warm") if cold else ("warm",):
                words = shlex.split(line.format(**sizes).replace("CACHE", label))
                times.append(f"{label} {command(*words, *['--yes'] * (words[0] != '--help'))}")
            os.environ.pop("NUMBA_CACHE_DIR", None)
        print(f"{line.format(**sizes):<58}", *times, sep="  ", flush=True)


def small() -> None:
    timed(True, seconds=120, learning=60, trials=25)


def large() -> None:
    timed(False, seconds=6000, learning=3600, trials=200)


if __name__ == "__main__":
    run_parts(small, large)
