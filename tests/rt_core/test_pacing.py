import math
import re
from functools import partial

import numpy as np
import pytest
from parts import FailsAt

import qube_rt
import qube_rt.sessions.opening
from qube_rt.rt_core.timing.pacing import DeadlinePacer


class Clock:
    """Each look takes 10 µs, and each sleep overshoots."""

    t = 100.0

    def __call__(self):
        self.t += 1e-5
        return self.t

    def sleep(self, seconds):
        self.t += seconds + 3e-4


def test_deadlines_do_not_drift_and_are_never_caught_up():
    clock, generator = Clock(), np.random.default_rng(0)
    pacer = DeadlinePacer(0.01, clock, clock.sleep)
    origin, tick = clock.t, 0
    for work in generator.choice([0.001, 0.012, 0.018, 0.2], 500, p=[0.85, 0.05, 0.05, 0.05]):
        woke_before = clock.t
        clock.t += work
        periods, lateness = pacer.wait()
        tick += periods
        assert clock.t - origin == pytest.approx(tick * 0.01 + lateness)
        assert 0 <= lateness <= 0.005
        assert clock.t - woke_before >= 0.005
        if work == 0.001:
            assert (periods, lateness < 2e-5) == (1, True)


def stalled_run(monkeypatch, stall=lambda t: 0.0, sleep=Clock.sleep, **simulation):
    """`stall` gives the seconds that `step` takes at each time."""
    clock, inner = Clock(), qube_rt.make_controller("swingup")
    monkeypatch.setattr(
        qube_rt.sessions.opening,
        "DeadlinePacer",
        lambda period: DeadlinePacer(period, clock, partial(sleep, clock)),
    )

    class Stalls(FailsAt):
        def step(self, obs):
            clock.t += stall(obs.t)
            return inner.step(obs)

    rig = qube_rt.make_rig(simulation=simulation)
    return qube_rt.run(Stalls(inner, 0), rig, duration=4, log=False, bus=False)


@pytest.mark.parametrize("seconds", [0.06, 0.7])
def test_a_stall_of_the_host_only_pauses_the_simulator_and_shows_as_lateness(monkeypatch, seconds):
    for at in np.arange(0.01, 0.8, 0.03).tolist():

        def sleep(clock, asked, at=at):
            clock.sleep(asked + seconds * (at <= clock.t - 100 < at + 0.01))

        run = stalled_run(monkeypatch, sleep=sleep)
        assert (run.ok, run.summary.catch_time is not None) == (True, True), at
        assert run.summary.missed == round(seconds * 100) == 400 - len(run.t)
        assert run.summary.lateness_max == pytest.approx(seconds, abs=0.005)


def test_a_slow_controller_acts_as_late_as_on_a_rig(monkeypatch):
    prompt, slow = stalled_run(monkeypatch), stalled_run(monkeypatch, lambda t: 0.004)
    delayed = qube_rt.run(rig=qube_rt.make_rig(simulation={"latency": 0.004}), duration=4, fast=True)
    np.testing.assert_array_equal(prompt.x, qube_rt.run(duration=4, fast=True).x)
    np.testing.assert_allclose(slow.x[:30, 0], delayed.x[:30, 0], atol=0.01)
    assert np.abs(slow.x[:30, 0] - prompt.x[:30, 0]).max() > 0.02
    assert stalled_run(monkeypatch, lambda t: 0.03 * (t > 2)).summary.catch_time is None


def test_a_run_that_loses_its_ticks_to_a_coarse_sleep_says_so(monkeypatch, caplog):
    stalled_run(monkeypatch)
    assert "missed" not in caplog.text
    stalled_run(
        monkeypatch, sleep=lambda clock, asked: clock.sleep(0.0156 * math.ceil(asked / 0.0156) + 0.0156)
    )
    assert re.search(r"missed [6-9]\d % of its ticks", caplog.text)


def test_strict_timing_makes_a_simulated_rig_stop_like_a_real_one(monkeypatch):
    assert stalled_run(monkeypatch, lambda t: 0.06 * (t == 2), strict_timing=True).summary.cause == "late"
