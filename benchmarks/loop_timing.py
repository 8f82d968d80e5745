"""The real-time loop beside an absolute-deadline `time.sleep` loop: python benchmarks/loop_timing.py [SECONDS]

Each run is the `qube run` command with its log and bus on. Leave the machine idle.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from measure import QUBE, scratch_folder

PERIOD = 0.01
IDLE = "class Idle:\n    def reset(self): ...\n    def step(self, obs): return 0.0\n"
SUBSCRIBERS = """
import sys, qube_rt
clients = [qube_rt.Client(wait=30) for _ in range(int(sys.argv[1]))]
print(flush=True)
while any([client.receive(2) for client in clients]):
    pass
"""


def sleep_loop(seconds: float) -> None:
    origin, lateness = time.perf_counter(), []
    for tick in range(1, round(seconds / PERIOD)):
        deadline = origin + tick * PERIOD
        time.sleep(max(0.0, deadline - time.perf_counter()))
        lateness.append(time.perf_counter() - deadline)
    print(
        f"time.sleep loop: lateness p99 {np.quantile(lateness, 0.99) * 1e6:.0f} us, worst {max(lateness) * 1e6:.0f}"
    )


def usage(process: psutil.Process) -> np.ndarray:
    """Wall time, then the processor time and memory of the run and its helpers."""
    family = [process, *process.children()]
    cpu = sum(sum(member.cpu_times()[:2]) for member in family)
    return np.array([time.perf_counter(), cpu, sum(member.memory_info().rss for member in family) / 1e6])


def stack(
    label: str, seconds: float, controller: str = "swingup", crowd: bool = False, prefix: tuple[str, ...] = ()
) -> None:
    listeners = [
        subprocess.Popen([sys.executable, "-c", SUBSCRIBERS, count], stdout=subprocess.PIPE)
        for count in (("20", "1", "1") if crowd else ())
    ]
    time.sleep(1)
    command = [*prefix, QUBE, "run", controller, "--duration", str(seconds), "--json"]
    run = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    for listener, fate in zip(listeners[1:], (signal.SIGSTOP, signal.SIGKILL), strict=False):
        listener.stdout.readline()
        listener.send_signal(fate)
    time.sleep(6)
    before = usage(run)
    time.sleep(seconds - 7)
    wall, cpu, growth = usage(run) - before
    summary = json.loads(run.communicate()[0])
    for listener in listeners:
        listener.kill()
        listener.wait()
    micros = {name: value * 1e6 for name, value in summary.items() if name.startswith(("lateness", "busy"))}
    print(f"{label}: {summary['ticks']} ticks, {summary['missed']} missed; granted: {summary['granted']}")
    print("  lateness p99 {lateness_p99:.1f} us, worst {lateness_max:.0f}".format(**micros))
    print("  read to write p99 {busy_p99:.0f} us, worst {busy_max:.0f}".format(**micros))
    print(f"  {cpu / wall:.1%} of a core; memory {before[2]:.0f} MB, then {growth:+.1f}")


if __name__ == "__main__":
    duration = float(sys.argv[1]) if sys.argv[1:] else 60.0
    with scratch_folder():
        sleep_loop(duration)
        stack("qube run", duration)
        Path("idle.py").write_text(IDLE)
        stack("with a controller that does nothing", duration, "idle.py:Idle")
        stack("with 20 subscribers, one frozen and one dead", duration, crowd=True)
        if sys.platform == "linux" and os.geteuid() == 0:
            stack("without privileges", duration, prefix=("setpriv", "--bounding-set=-sys_nice,-ipc_lock"))
