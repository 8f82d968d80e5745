"""The general fault detector, on simulated plants whose parameters are off by up to 30 %, with friction."""

import pytest
from plant_trials import SPECS, faults_named, trial

import qube_rt


@pytest.fixture
def rig():
    return qube_rt.make_rig(SPECS["CartPole"])


@pytest.mark.parametrize("disturbance", [None, "push", "hand"])
@pytest.mark.parametrize("plant", ["CartPole", "Pendubot"])
def test_a_sound_rig_is_not_stopped(plant, disturbance):
    rig = qube_rt.make_rig(SPECS[plant])
    for seed in range(4):
        assert not faults_named(trial(rig, "lqr", seed, friction=seed > 0, disturbance=disturbance)[0])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"kind": "frozen_encoder"}, "frozen_encoder"),
        ({"kind": "frozen_encoder", "joint": "alpha"}, "pendulum_encoder"),
        ({"kind": "dead_motor"}, "no_current"),
        ({"kind": "reversed_motor"}, "braking_failed"),
        ({"kind": "reversed_arm"}, "braking_failed"),
    ],
)
def test_a_fault_is_named_after_it_begins(rig, fault, cause):
    run, driver, at = trial(rig, "mpc", 1, fault)
    assert (run.summary.cause, faults_named(run)[0].t > at, driver.touched_hard_stop) == (cause, True, False)


@pytest.mark.parametrize(
    ("kind", "seed", "cause"),
    [("reversed_motor", 2001, "braking_failed"), ("dead_motor", 2000, "no_current")],
)
def test_a_fault_that_hides_behind_a_fallen_controller_is_named_at_the_end(kind, seed, cause):
    run = trial(qube_rt.make_rig(SPECS["Pendubot"]), "lqr", seed, {"kind": kind}, friction=seed % 3 > 0)[0]
    assert (run.summary.cause, abs(run.all_ticks["shoulder_dot"]).max() < 70) == (cause, True)


def test_a_plant_that_cannot_brake_may_coast_to_its_stop_after_a_run():
    run = qube_rt.run("lqr", SPECS["BallAndBeam"], x0=[0.3, 0, 0, 0], duration=1, fast=True)
    assert (run.ok, abs(run.all_ticks["ball"]).max() > 0.56) == (True, True)


def test_an_encoder_that_freezes_in_a_quiet_balance_does_not_end_as_finished(rig):
    frozen = qube_rt.make_rig(rig, simulation={"faults": [{"at": 0.5, "kind": "frozen_encoder"}]})
    options = {"x0": [0, 0.01, 0, 0], "duration": 2, "fast": True}
    assert qube_rt.run("lqr", frozen, **options).summary.cause == "frozen_encoder"
    assert qube_rt.run("lqr", qube_rt.make_rig(frozen, tests_off=["arm_encoder"]), **options).ok


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("frozen_pendulum", "alpha is dead"),
        ("dead_motor", "nothing counted"),
        ("reversed_arm", "x is reversed"),
    ],
)
def test_a_fault_with_no_time_fails_the_start_up(rig, kind, words):
    with pytest.raises(qube_rt.DeviceError, match=words):
        qube_rt.run("lqr", qube_rt.make_rig(rig, simulation={"faults": [{"kind": kind}]}), fast=True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"kind": "wrong_module"}, "is for a Qube"),
        ({"kind": "off_centre", "size": 3}, "size"),
        ({"kind": "frozen_encoder", "joint": "theta"}, "x, alpha"),
        ({"kind": "dead_motor", "joint": "x"}, "has no joint"),
    ],
)
def test_a_fault_that_cannot_be_is_refused(rig, fault, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.make_rig(rig, simulation={"faults": [fault]})
