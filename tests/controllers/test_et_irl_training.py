"""Training et-irl on a rig: trips, faults, checkpoints and the command."""

import math
from pathlib import Path

import pytest
from parts import qube

import qube_rt


def test_training_that_learns_nothing_says_so():
    with pytest.raises(qube_rt.QubeError, match="no update"):
        qube_rt.train_et_irl("sim:disk", duration=5, settings={"probe": 0})


def test_a_fault_keeps_what_was_learned():
    rig = qube_rt.make_rig("sim:disk", simulation={"faults": [{"at": 8, "kind": "amplifier"}]})
    with pytest.raises(qube_rt.DeviceError, match="amplifier"):
        qube_rt.train_et_irl(rig, checkpoint="part.npz")
    assert qube_rt.train_et_irl("sim:disk", start="part.npz", checkpoint="part.npz", duration=1).gain[0] > 4


def test_a_fault_while_braking_from_a_trip_is_reported():
    pushes = [{"at": 8, "torque": 0.2}]
    tripped = qube_rt.train_et_irl(qube_rt.make_rig("sim:disk", simulation={"pushes": pushes}), duration=9)
    trip = next(event for event in tripped.run.events if event.cause)
    assert trip.cause == "speed_limit"
    faults = [{"at": trip.t + 0.03, "kind": "amplifier"}]
    rig = qube_rt.make_rig("sim:disk", simulation={"pushes": pushes, "faults": faults})
    with pytest.raises(qube_rt.DeviceError, match="amplifier"):
        qube_rt.train_et_irl(rig, duration=9, checkpoint="part.npz")
    assert Path("part.npz").exists()


@pytest.mark.parametrize(
    ("fence", "message"), [(True, "no usable motion for 10 s"), (False, "3 limit trips")]
)
def test_training_from_a_gain_of_the_wrong_sign_stops(plug_in, fence, message):
    device = plug_in(disk=1)
    with pytest.raises(qube_rt.QubeError, match=f"{message}.*start K"):
        qube_rt.train_et_irl("qube2-disk", settings={"K": [-2, -0.05], "fence": fence}, log=False, bus=False)
    assert device.is_off
    assert device.t < (15 if fence else 40)


@pytest.mark.parametrize(
    "words",
    [
        "train et-irl --out a.npz --log ./a.npz",
        "train et-irl --out a.png --plot a.png",
        "train et-irl --from a.npz --log a.npz",
        "train ddpg --model sim:furuta --out a.png --plot a.png",
        "train gp-fl a.npz --out a.npz",
        "train koopman-mpc a.npz --out a.npz",
        "tune --out a.png --plot a.png",
    ],
)
def test_one_name_for_two_files_is_refused_first(words):
    assert "are the same file" in qube(*words.split(), "--yes").stderr
    assert not list(Path().glob("a.*"))


def test_training_on_the_hardware_driver(plug_in):
    device = plug_in()
    trained = qube_rt.train_et_irl("qube2", duration=12, log=False, bus=False)
    assert trained.run.ok
    assert trained.run["balancing"][300:].all()
    assert device.is_off


def test_the_command():
    done = qube(
        "train", "et-irl", "--rig", "sim:disk", "--duration", 8, "--set", "bounds=2,inf", "--plot", "a.png"
    )
    assert "K after" in done.stdout, done.stderr
    assert Path("a.png").exists()
    law = qube_rt.make_controller("et-irl.npz")
    assert qube_rt.run(law, "sim:disk", fast=True, duration=1).ok
    assert law.lower == [-2, -math.inf]
