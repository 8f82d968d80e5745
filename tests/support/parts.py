"""Controllers that misbehave on purpose, and helpers for real processes."""

import subprocess
import sys
import time
from functools import cache

import qube_rt

QUBE = [sys.executable, "-P", "-m", "qube_rt.scripts.main"]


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


@cache
def public(recordings, split):
    return qube_rt.import_data(
        recordings / "servo2-fall-and-noise" / split, columns="u,theta,alpha,t", negate="u"
    )
