"""A live run under abuse: the page open, ten subscribers with one frozen, and a flood of bad commands.

Also how long telemetry takes to reach a subscriber, and switching between controllers in real time. Needs Chromium.
"""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import zmq
from measure import QUBE, scratch_folder
from playwright.sync_api import sync_playwright

import qube_rt
from qube_rt.rt_core.bus.discovery import live_runs

SECONDS = 60
# swingup, with the time at which it was asked as a signal. The host's monotonic clock is the same in every process.
STAMPED = """
import time, qube_rt
class Stamped:
    def prepare(self, setup):
        self.law = qube_rt.make_controller("swingup")
        self.law.prepare(setup)
    def reset(self):
        self.law.reset()
        self.signals = {"stamp": 0.0}
    def step(self, obs):
        u = self.law.step(obs)
        self.signals["stamp"] = time.perf_counter()
        return u
"""


def flood(address: str) -> None:
    """As fast as the socket takes them. An oversized one drops its connection, so those have their own."""
    malformed, oversized = (zmq.Context.instance().socket(zmq.DEALER) for _ in range(2))
    oversized.sndhwm, oversized.reconnect_ivl = 4, 1
    junk = [
        b"\xff" * 1000,
        b"[" * 16_000,
        b'{"command":"set","values":{"voltage":24}}',
        b'{"command":"faster"}',
    ]
    messages, sent = itertools.cycle(junk), 0
    for socket in (malformed, oversized):
        socket.connect(address)
    signal.signal(signal.SIGTERM, lambda *_: (print(sent, flush=True), os._exit(0)))
    for count in itertools.count():
        malformed.send(next(messages))
        sent += 1
        if count % 100 == 0 and oversized.poll(0, zmq.POLLOUT):
            oversized.send(b"x" * 1_000_000)


def delays(client: qube_rt.Client, seconds: float) -> str:
    """From the controller's answer to a decoded message in this process."""
    taken, start = [], time.perf_counter()
    while (now := time.perf_counter()) < start + seconds:
        topic, data = client.receive(5)
        if topic == "tick" and data["stamp"] > start:
            taken.append(time.perf_counter() - data["stamp"])
    median, p99, worst = np.percentile(taken, [50, 99, 100]) * 1e3
    return (
        f"median {median:.2f} ms, p99 {p99:.2f}, worst {worst:.1f}; {len(taken)} ticks in {now - start:.0f} s"
    )


def urgent_delays(seconds: float) -> str:
    """Leaves out the subscriber's own wait for a core. Its ZeroMQ thread inherits the priority."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(20))
    except (OSError, AttributeError):
        return "not granted"
    try:
        with qube_rt.Client() as client:
            return delays(client, seconds)
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def launch(*arguments: str) -> subprocess.Popen:
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"BROWSER": "true"}}
    return subprocess.Popen([QUBE, "run", *arguments, "--duration", "inf", "--json"], text=True, **options)


def under_abuse(with_flood: bool) -> None:
    run = launch("stamped.py:Stamped", "--monitor", "--offer", "none")
    url = re.search(r"http\S+", run.stderr.readline())[0]
    with sync_playwright() as playwright, qube_rt.Client(wait=30) as client:
        print("  one subscriber:", delays(client, 10))
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        ).new_page()
        page.goto(url)
        others = [subprocess.Popen([QUBE, "watch"], stdout=subprocess.DEVNULL) for _ in range(9)]
        time.sleep(5)
        others[0].send_signal(signal.SIGSTOP)
        if with_flood:
            others.append(
                subprocess.Popen(
                    [sys.executable, __file__, live_runs()[0].commands], stdout=subprocess.PIPE, text=True
                )
            )
        print(f"  the page and ten subscribers{', flooded' if with_flood else ''}:", delays(client, SECONDS))
        print("  the same, to a subscriber with real-time priority:", urgent_delays(SECONDS / 2))
        asked = time.perf_counter()
        client.stop()
        print(f"  stop was answered in {(time.perf_counter() - asked) * 1e3:.0f} ms")
        if with_flood:
            others[-1].terminate()
            print(f"  the flood: {int(others[-1].stdout.read()):,} commands")
        summary = json.loads(run.communicate()[0])
    for other in others:
        other.kill()
    print(f"  {summary['cause']}; {summary['missed']} of {summary['ticks']} missed; {summary['granted']}")


def switching() -> None:
    run = launch("--offer", "all")
    with qube_rt.Client(wait=120) as client:
        pairs = list(itertools.permutations(client.status()["offered"], 2))
        time.sleep(3)
        for name in itertools.chain(*pairs):
            client.switch(name)
            time.sleep(0.3)
        client.stop()
    summary = json.loads(run.communicate()[0])
    print(
        f"{len(pairs)} pairs switched: upright from {summary['catch_time']} s to the end, {summary['missed']} missed, "
        f"worst tick {summary['busy_max'] * 1e6:.0f} us; replay the same: {qube_rt.replay(summary['log']).same}"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        flood(sys.argv[1])
    with scratch_folder():
        Path("stamped.py").write_text(STAMPED)
        for flooded in (False, True):
            print("Flooded:" if flooded else "Not flooded:", flush=True)
            under_abuse(flooded)
        switching()
