"""What the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import qube_rt

QUBE = str(Path(sys.executable).with_name("qube"))


@contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["QUBE_RT_STATE"] = str(Path(folder) / "state")
        yield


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
    start = time.perf_counter()
    process = subprocess.Popen([QUBE, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def public(split: str) -> qube_rt.Dataset:
    folder = Path(os.environ["QUBE_RECORDINGS"]) / "servo2-fall-and-noise" / split
    return qube_rt.import_data(folder, columns="u,theta,alpha,t", negate="u")
