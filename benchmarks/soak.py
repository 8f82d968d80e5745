"""Long runs lose no tick and keep memory flat: soak.py [virtual] [idle] [loaded]"""

import json
import subprocess
import sys
import time

import numpy as np
import psutil
from measure import QUBE, memory_of, run_parts

import qube_rt


def soak(label: str, seconds: int, *options: str) -> None:
    arguments = (
        "--duration",
        str(seconds),
        "--reference",
        "square:0.5",
        "--log",
        "soak.mcap",
        "--yes",
        "--json",
    )
    run = psutil.Popen([QUBE, "run", *arguments, *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    sizes = []
    while run.poll() is None:
        sizes.append(memory_of(run))
        time.sleep(1)
    summary, ticks = json.loads(run.stdout.read()), qube_rt.load("soak.mcap").all_ticks
    lost = int(np.sum(np.round(np.diff(ticks["t"]) / 0.01) - 1 - ticks["missed"][1:]))
    early, late = (sizes[round(share * len(sizes))] / 1e6 for share in (0.1, 0.95))
    print(
        f"{label}: {summary['cause']}, {len(ticks['t']):,} ticks in the log, {lost} lost, {summary['missed']} missed; "
        f"lateness p99 {summary['lateness_p99'] * 1e6:.0f} us, worst {summary['lateness_max'] * 1e6:.0f}; "
        f"memory {early:.1f} MB, then {late:.1f}; granted: {summary['granted']}",
        flush=True,
    )


def virtual() -> None:
    soak("8 hours in virtual time", 8 * 3600, "--fast")


def idle() -> None:
    soak("20 minutes in real time", 20 * 60)


def loaded() -> None:
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(psutil.cpu_count())]
    try:
        soak("5 minutes with every core loaded", 5 * 60)
    finally:
        for hog in hogs:
            hog.kill()


if __name__ == "__main__":
    run_parts(virtual, idle, loaded)
