import numpy as np
import pytest
from parts import FailsAt

import qube_rt
import qube_rt.connecting
from qube_rt.rt_core.pacing import DeadlinePacer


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


def stalled_run(monkeypatch, at, seconds, **simulation):
    clock, inner = Clock(), qube_rt.make_controller("swingup")
    monkeypatch.setattr(
        qube_rt.connecting, "DeadlinePacer", lambda period: DeadlinePacer(period, clock, clock.sleep)
    )

    class Stalls(FailsAt):
        def step(self, obs):
            clock.t += seconds * (obs.t == at)
            return inner.step(obs)

    rig = qube_rt.make_rig(simulation=simulation)
    return qube_rt.run(Stalls(inner, at), rig, duration=4, log=False, bus=False)


@pytest.mark.parametrize("seconds", [0.03, 0.05, 0.7])
def test_a_busy_machine_does_not_fail_the_simulated_demo(monkeypatch, seconds):
    for tick in range(1, 80, 3):
        run = stalled_run(monkeypatch, tick / 100, seconds)
        assert run.ok, tick
        assert run.summary.catch_time is not None
        assert run.summary.missed == round(seconds * 100) - 1 == 400 - len(run.t)


def test_strict_timing_makes_a_simulated_rig_stop_like_a_real_one(monkeypatch):
    assert stalled_run(monkeypatch, 2.0, 0.06, strict_timing=True).summary.cause == "late"
