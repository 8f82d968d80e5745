"""Rigs that are miswired or fail are named and kept off their stops; sound ones are left alone.

benchmarks/faults.py runs the same trials by the thousand.
"""

import math

import numpy as np
import pytest
from fault_trials import (
    AT_OPENING,
    GENTLE,
    OFF_CENTRE,
    changed_the_motion,
    fault_trial,
    sound_trial,
)
from parts import Law, constant, public

import qube_rt
from qube_rt.rt_core.protocols import Reading, Setup
from qube_rt.rt_core.registry import CONTROLLERS
from qube_rt.rt_core.safety.faults.detector import Detector

JOBS = [*CONTROLLERS, "collect", "tune", "gymnasium"]


def run(controller, rig="qube2", **options):
    return qube_rt.run(controller, rig, **{"duration": 5, "log": False, "bus": False} | options)


@pytest.mark.parametrize(("seed", "fault"), list(enumerate([*AT_OPENING] * 3)))
def test_a_fault_at_opening_is_named_before_any_job_gets_power(seed, fault):
    outcome = fault_trial(seed, fault, JOBS[seed % len(JOBS)])
    assert (outcome.cause, outcome.named, outcome.off) == ("refused", True, True), outcome
    assert outcome.contact < GENTLE


@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS * 2)))
def test_an_arm_that_starts_off_centre_is_kept_off_its_stops(seed, job):
    outcome = fault_trial(seed, OFF_CENTRE[seed >= len(JOBS)], job)
    assert outcome.cause in ("finished", "arm_limit", "late"), outcome
    assert outcome.contact < GENTLE


@pytest.mark.parametrize("fault", ["frozen arm encoder", "frozen pendulum encoder"])
@pytest.mark.parametrize(("seed", "job"), list(enumerate(JOBS * 2)))
def test_an_encoder_that_fails_is_named_and_the_arm_kept_off_its_stops(seed, job, fault):
    outcome = fault_trial(seed, fault, job)
    assert outcome.named or outcome.cause == "late" or not changed_the_motion(seed, outcome), outcome
    assert (outcome.off, outcome.contact < GENTLE) == (True, True), outcome


@pytest.mark.parametrize("slip", [-50, 50])
def test_a_slip_shows_at_a_gentle_contact(plug_in, slip):
    device = plug_in(from_green=1, slip_at=2.0, slip=slip, ks=4e-4)
    assert run("swingup", duration=30).summary.cause == "contact"
    device.pass_time(3)
    assert 0 < device.stop_speed < GENTLE


@pytest.mark.parametrize("at", [0.001, 2.0])
@pytest.mark.parametrize("controller", ["swingup", "pid"])
def test_a_motor_that_loses_power_is_not_taken_for_contact(plug_in, controller, at):
    plug_in(from_green=1, dead_at=at, current_offset=0.04, current_noise=0.01)
    summary = run(controller, reference="square:1,0.4").summary
    assert "power" in summary.detail
    assert summary.cause in ("no_current", "frozen_encoder")


def test_a_disk_whose_encoder_freezes_is_cut(plug_in):
    device = plug_in(disk=1, from_green=1, freeze_at=1.0)
    assert run("pid", "qube2-disk", reference="sine:2,1").summary.cause == "frozen_encoder"
    assert device.off_at < device.freeze_at + 0.5


@pytest.mark.parametrize("plant", ["furuta", "disk"])
def test_braking_that_makes_things_worse_gives_up(plant):
    rig = qube_rt.make_rig(f"sim:{plant}", simulation={"faults": [{"at": 1, "kind": "reversed_motor"}]})
    result = run("pid", rig, fast=True, reference="sine:0.5,1")
    assert "braking_failed" in [event.cause for event in result.events]
    assert np.count_nonzero(result.all_ticks["mode"] == 1) < 60


def test_a_rig_file_can_turn_a_test_off_and_the_log_says_so(plug_in):
    def obstructed(rig):
        device = plug_in()
        return run(Law(lambda obs: (obs.t and setattr(device, "hard_stop", 0.3)) or 4.0 * (obs.t > 0.5)), rig)

    assert obstructed("qube2").summary.cause == "contact"
    result = obstructed(qube_rt.make_rig("qube2", tests_off=["contact"]))
    assert result.summary.cause != "contact"
    assert '"contact"' in result.header.rig


@pytest.mark.parametrize("seed", [*range(30), 267, 684, 1324, 200885, 201409, 201463, 201599, 201740])
def test_a_sound_rig_is_never_stopped_by_pushes_or_a_hand(seed):
    _, result, _ = sound_trial(seed, 15 if seed < 30 else 30)
    assert not [event for event in result.events if event.cause and event.cause.rig_in_doubt]


def test_lqr_takes_over_from_a_hand_that_lifts_the_pendulum(plug_in):
    plug_in(from_green=1, hand_at=0.5, hand_time=1.0, hand_goal=math.pi, hand_stiffness=0.1)
    result = run("lqr")
    assert (result.ok, 1.2 < result.summary.catch_time < 3) == (True, True)


@pytest.mark.parametrize("volts", [2.2, 3.0])
def test_holding_against_a_stiff_cable_is_no_fault(plug_in, volts):
    plug_in(ks=6.8e-3)
    assert run(Law(lambda obs: min(obs.t, volts)), duration=8).ok


def test_the_real_recordings_raise_no_alarm(recordings):
    swing_up = {
        "columns": "cos_theta,sin_theta,cos_alpha,sin_alpha,_,_,u",
        "period": 0.01,
        "negate": "u",
        "delay": 1,
    }
    for data in (
        public(recordings, "train"),
        public(recordings, "validation"),
        qube_rt.import_data(recordings / "servo2-swingup", **swing_up),
        qube_rt.import_data(recordings / "servo1-balance", columns="u=plant_input", negate="alpha", skip=1),
    ):
        for rows in data.episodes:
            detector = Detector(Setup.of(qube_rt.make_rig("qube2"), data.period), ["current"], 0.0)
            for angles, applied in zip(
                data.angles[rows].tolist(), [0.0, *data.u[rows].tolist()], strict=False
            ):
                assert not detector.watch(Reading(tuple(angles), 0.0, data.period), applied, braking=False)
                assert detector.arm.probe is None


@pytest.mark.parametrize(
    ("plant", "fault", "words"),
    [
        ("furuta", "reversed_motor", "the motor is reversed"),
        ("furuta", "reversed_arm", "arm's encoder is reversed"),
        ("furuta", "reversed_pendulum", "pendulum's encoder is reversed"),
        ("furuta", "frozen_encoder", "arm's encoder is dead"),
        ("furuta", "frozen_pendulum", "pendulum's encoder is dead"),
        ("furuta", "dead_motor", "no current"),
        ("furuta", "wrong_module", "the disk, or nothing"),
        ("disk", "wrong_module", "the pendulum is attached"),
        ("disk", "reversed_motor", "reversed"),
    ],
)
def test_the_simulator_fails_its_start_up_as_a_rig_would(plant, fault, words):
    rig = qube_rt.make_rig(f"sim:{plant}", simulation={"faults": [{"kind": fault}]})
    with pytest.raises(qube_rt.DeviceError, match=words):
        run(constant(0.0), rig, fast=True)
    with pytest.raises(qube_rt.DeviceError, match=words):
        qube_rt.make_env(rig).reset()


def test_the_simulator_is_homed_off_centre_and_slips_to_a_stop():
    rig = qube_rt.make_rig(simulation={"faults": [{"kind": "off_centre", "size": 0.8}]})
    result = run(None, rig, fast=True)
    assert (result.x[0, 0], result.ok) == (pytest.approx(0.8, abs=0.01), True)
    slip = {"faults": [{"at": 2, "kind": "slipping_encoder", "size": 50}]}
    assert run(None, qube_rt.make_rig(simulation=slip), fast=True, duration=30).summary.cause == "contact"


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("sim:disk", {"at": 1, "kind": "frozen_pendulum"}, "is for the pendulum"),
        ("sim:link", {"kind": "reversed_motor"}, "a time `at`"),
        ("sim:furuta", {"at": 1, "kind": "wrong_module"}, "takes no `at`"),
        ("sim:furuta", {"at": 1, "kind": "slipping_encoder"}, "size"),
    ],
)
def test_a_fault_that_cannot_be_is_refused(name, fault, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.make_rig(name, simulation={"faults": [fault]})


@pytest.mark.parametrize("reference", [0.0, -1.0])
@pytest.mark.parametrize("torque", [-0.008, 0.008, 0.012])
def test_a_steady_push_on_the_arm_is_not_contact(plug_in, reference, torque):
    plug_in(from_green=1, push_at=2.0, push_time=2.5, arm_push=torque)
    assert run("pid", reference=reference, duration=6).summary.cause in ("finished", "arm_limit")


@pytest.mark.parametrize("limit", [1.5, 8.0])
@pytest.mark.parametrize("disk", [0, 1])
def test_a_frozen_encoder_is_named_at_any_voltage_limit_and_speed(plug_in, limit, disk):
    device = plug_in(disk=disk, from_green=1, freeze_at=1.0)
    rig = qube_rt.make_rig("qube2-disk" if disk else "qube2", limits={"voltage": limit})
    summary = run(constant(3.0) if disk else "pid", rig, reference="sine:1,0.5").summary
    assert (summary.cause, summary.duration < 2, device.stop_speed) == ("frozen_encoder", True, 0)


def test_a_pendulum_encoder_that_freezes_level_is_named():
    outcome = fault_trial(301658, job="ddpg")
    assert (outcome.named, outcome.contact < GENTLE) == (True, True)


@pytest.mark.parametrize("controller", ["swingup", "ddpg", "koopman-mpc"])
def test_a_hand_that_holds_the_pendulum_level_is_no_fault(plug_in, controller):
    plug_in(from_green=1, hand_at=0.001, hand_time=9.0, hand_goal=1.6, hand_stiffness=0.5, Rm=12.0)
    assert not run(controller, duration=8).summary.cause.rig_in_doubt
