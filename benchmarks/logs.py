"""The size of a log, and the CPU time to write and load it: python benchmarks/logs.py [sizes] [times]"""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from measure import run_parts

import qube_rt
from qube_rt.rt_core.log.recorder import Recorder
from qube_rt.rt_core.log.writer import LogFile

HOUR = 3600
CURRENT_STEP = 6 / 4096  # A: the Qube's sensor has 12 bits


def cpu_seconds(job: Callable[..., object], *arguments: object, repeats: int = 1, **options: object) -> float:
    """The least."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def log_as_if_live(run: qube_rt.Run, timed: qube_rt.Run, path: Path) -> None:
    """Log `run` as the logger would, with a noisy current, and times drawn from `timed` with 10 % of jitter."""
    generator, ticks = np.random.default_rng(0), dict(run.all_ticks)
    count = len(ticks["t"])
    ticks["current"] = np.round(generator.normal(ticks["current"], 0.01) / CURRENT_STEP) * CURRENT_STEP
    for name in ("lateness", "busy"):
        ticks[name] = generator.choice(timed[name], count) * generator.lognormal(0, 0.1, count)
    for name in ("status", "mode", "missed"):
        ticks[name] = ticks[name].astype(int)
    header = msgspec.structs.replace(run.header, clock=timed.header.clock, started=timed.header.started)
    recorder, log = Recorder(header, keep=False), LogFile(path, header, overwrite=True, live=True)
    recorder.sinks.append(log)
    for index, row in enumerate(zip(*(column.tolist() for column in ticks.values()), strict=True)):
        recorder.tick(row)
        if index % 5 == 0:
            log.flush(to_disk=False)
    for event in run.events:
        recorder.event(event)
    log.close()


def sizes() -> None:
    for controller in ("swingup", "koopman-mpc", "gp-fl"):
        timed = qube_rt.run(controller, log=False, bus=False)
        for reference in ("square:0.3,0.1", "sine:0.3,0.23"):
            run = qube_rt.run(controller, duration=HOUR, reference=reference, seed=0, fast=True, log=True)
            assert run.ok
            taken = cpu_seconds(log_as_if_live, run, timed, Path("live.mcap"))
            live, virtual = (path.stat().st_size / 1e6 for path in (Path("live.mcap"), run.log))
            print(
                f"An hour of {controller}, {reference}: {live:.1f} MB as in real time, "
                f"for {taken / HOUR:.1%} of a core; {virtual:.1f} MB in virtual time",
                flush=True,
            )


def times() -> None:
    qube_rt.run(fast=True)
    for duration, repeats in ((10, 30), (HOUR, 2)):
        options = {"duration": duration, "reference": "square:0.3,0.1", "seed": 0, "fast": True}
        run = cpu_seconds(qube_rt.run, repeats=repeats, log="a.mcap", overwrite=True, **options)
        load = cpu_seconds(qube_rt.load, "a.mcap", repeats=repeats)
        size = Path("a.mcap").stat().st_size / 1e6
        print(f"{duration} s in virtual time: {size:.3g} MB; run {run:.3g} s, load {load:.3g} s", flush=True)


if __name__ == "__main__":
    run_parts(sizes, times)
