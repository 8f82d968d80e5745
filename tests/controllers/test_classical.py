import numpy as np
import pytest
from parts import Law, swing_up

import qube_rt

PERIODS = pytest.mark.parametrize(("period", "trials"), [(0.01, 200), (0.005, 40), (0.002, 20)])


@PERIODS
def test_swing_up_trial_on_the_default_rig(period, trials):
    results = swing_up(trials=trials, period=period)
    assert results.success >= 0.99
    assert results.catch_time <= 1.0
    assert results.steady_alpha < 0.005
    assert results.hard_stops == 0


@PERIODS
def test_swing_up_trial_on_varied_rigs(period, trials):
    results = swing_up(trials=trials, vary=True, period=period)
    assert results.success >= 0.95
    assert results.hard_stops == 0


@pytest.mark.parametrize("torque", [-0.04, -0.03, -0.018, 0.016, 0.02, 0.035])
def test_it_recovers_after_a_knock_down(torque):
    run = qube_rt.run(rig=qube_rt.make_rig(simulation={"pushes": [{"at": 3, "torque": torque}]}), fast=True)
    assert run.ok
    assert not run["balancing"][300:].all()
    assert 3 < run.summary.catch_time < 6


def test_it_hands_over_to_a_users_balancer():
    seen = []
    mine = Law(lambda obs: seen.append(obs.x[1]) or -np.array([[-2, 35, -1.5, 3]]) @ obs.x)
    run = qube_rt.run("swingup", balance=mine, fast=True)
    assert run.summary.catch_time < 2
    assert len(seen) == run["balancing"].sum()
    assert max(np.abs(seen)) < 0.8


def test_lqr_waits_until_lifted():
    assert not qube_rt.run("lqr", fast=True, duration=1).u.any()
    assert qube_rt.run("lqr", fast=True, x0=[0, 0.15, 0, 0]).summary.catch_time < 0.5


def test_lqr_is_the_riccati_fixed_point_of_the_stated_weights():
    lqr = qube_rt.make_controller("lqr")
    qube_rt.check_controller(lqr)
    a, b, _, _ = qube_rt.linearize(period=0.01)
    cost = q = np.diag([5, 30, 0.1, 0.1])
    for _ in range(3000):
        gain = b.T @ cost @ a / (1 + b.T @ cost @ b)
        cost = q + a.T @ cost @ (a - b @ gain)
    assert lqr.gain == pytest.approx(gain[0].tolist())


def test_a_given_gain_is_used_as_it_stands():
    gain = np.array([-2, 35, -1.5, 3])
    run = qube_rt.run("lqr", fast=True, x0=[0, 0.1, 0, 0], reference=0.2, settings={"K": gain})
    assert run["u_request"] == pytest.approx(([0.2, 0, 0, 0] - run.x) @ gain)


def test_lqr_allows_for_latency():
    def sway(told):
        rig = qube_rt.make_rig(latency=told, simulation={"latency": 0.03})
        return qube_rt.run("lqr", rig, fast=True, x0=[0, 0.02, 0, 0]).summary.steady_alpha

    assert sway(0.03) < 0.01 < sway(0.0)


@pytest.mark.parametrize("name", ["pid", "lqr"])
@pytest.mark.parametrize("rig", ["sim:disk", "sim:link"])
@pytest.mark.parametrize("period", [0.002, 0.01, 0.02])
def test_designed_gains_settle(name, rig, period):
    run = qube_rt.run(name, rig, fast=True, period=period, reference="step:1,0.1")
    assert run.summary.steady_error < max(0.01, 2 * period)
    assert run.x[:, 0].max() < 1.25


def test_pid_does_not_wind_up_or_kick():
    gains = {"kp": 20, "ki": 20, "kd": 5}
    rig = qube_rt.make_rig("sim:link", limits={"voltage": 3.0})  # too weak to hold 1.5 rad
    run = qube_rt.run("pid", rig, fast=True, settings=gains, reference=lambda t: 1.5 * (1 <= t < 6))
    assert run["u_request"][100] == pytest.approx(20 * 1.5)
    assert np.abs(run["integral"]).max() < 3
    assert abs(run.x[-1, 0]) < 0.02
