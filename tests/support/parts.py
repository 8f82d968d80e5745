"""Controllers that misbehave on purpose, and helpers for real processes."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

import qube_rt

QUBE = [sys.executable, "-P", "-m", "qube_rt.scripts.main"]
WINDOWS = sys.platform == "win32"
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {}


class Law:
    """A controller from a function of the observation."""

    def __init__(self, function):
        self._function = function

    def reset(self):
        pass

    def step(self, obs):
        return self._function(obs)


def constant(u):
    return Law(lambda obs: u)


class FailsAt:
    """`inner` until time `at`, then whatever `failure` does."""

    def __init__(self, inner, at, failure=lambda: float("nan")):
        self._inner, self._at, self._failure = inner, at, failure

    def prepare(self, setup):
        if hasattr(self._inner, "prepare"):
            self._inner.prepare(setup)

    def reset(self):
        self._inner.reset()

    def step(self, obs):
        return self._inner.step(obs) if obs.t < self._at - 1e-9 else self._failure()


def swing_up(controller="swingup", rig="sim:furuta", **options):
    """The swing-up trial's one row."""
    return qube_rt.evaluate([controller], rig, task="swingup", workers=1, **options)[0]


def until(condition, timeout=60.0):
    """Wait for another process. The time-out only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


def qube(*arguments, **options):
    return subprocess.run(
        [*QUBE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def url_from(stream):
    return next(match[0] for line in stream if (match := re.search(r"http://127\.0\.0\.1:\d+", line)))


def itself(process):
    """On Windows a virtual environment's Python is a launcher, and this is its child."""
    started = psutil.Process(process.pid)
    has_launcher = WINDOWS and sys.prefix != sys.base_prefix
    return (
        next(each for each in started.children() if "python" in each.cmdline()[0])
        if has_launcher
        else started
    )


def at_its_console(action, process):
    """On Windows: do one of the actions of windows_user.py."""
    command = [sys.executable, Path(__file__).with_name("windows_user.py"), action, str(process.pid)]
    return subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.decode()


def press_ctrl_c(process):
    if WINDOWS:
        at_its_console("SIGINT", process)
    else:
        process.send_signal(signal.SIGINT)


@cache
def public(recordings, split):
    return qube_rt.import_data(
        recordings / "servo2-fall-and-noise" / split, columns="u,theta,alpha,t", negate="u"
    )


def free_ports():
    """The first of two in a row, below those that the system hands out."""
    for port in range(21000 + os.getpid() % 5000, 32000):
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port
    raise AssertionError("no free ports")
