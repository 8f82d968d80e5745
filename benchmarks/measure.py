"""What the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

import qube_rt

QUBE = str(Path(sys.executable).with_name("qube"))


@contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["QUBE_RT_STATE"] = str(Path(folder) / "state")
        yield


def run_parts(*parts: Callable[[], None]) -> None:
    """Those named on the command line, or all, in a scratch folder."""
    named = {part.__name__: part for part in parts}
    with scratch_folder():
        for name in sys.argv[1:] or named:
            named[name]()


def memory_of(process: psutil.Process) -> int:
    """With its helpers, in bytes."""
    with suppress(psutil.Error):
        return sum(member.memory_info().rss for member in (process, *process.children()))
    return 0


def seconds(job: Callable[..., object], *arguments: object, repeats: int = 3, **options: object) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job(*arguments, **options)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def command(*arguments: str) -> str:
    """Run `qube`. Returns its time and peak memory."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([QUBE, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory_of(process))
        time.sleep(0.02)
    assert process.returncode == 0, arguments
    return f"{time.perf_counter() - start:.2f} s, {peak / 1e6:.0f} MB"


def public(split: str) -> qube_rt.Dataset:
    folder = Path(os.environ["QUBE_RECORDINGS"]) / "servo2-fall-and-noise" / split
    return qube_rt.import_data(folder, columns="u,theta,alpha,t", negate="u")
