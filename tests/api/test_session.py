"""What every job gets from its session, and from the table of causes."""

import re
from pathlib import Path

import pytest
from parts import Law, constant

import qube_rt
from qube_rt.rt_core.control.reference import make_reference
from qube_rt.rt_core.episode import Outputs, Prepared
from qube_rt.rt_core.safety.causes import Cause, Stop, fatal_stop, main_stop
from qube_rt.sessions.session import Session


def test_eval_centres_a_real_rig_between_trials(plug_in):
    device = plug_in(disk=1)
    (row,) = qube_rt.evaluate(constant(0.5), "qube2-disk", task="tracking", trials=2, logs="logs")
    first, second = (qube_rt.load(trial.log).x[:, 0] for trial in row.trials)
    assert first[-1] > 10
    assert abs(second[0]) < 0.05
    assert len(list(Path("logs").glob("*centring*"))) == 1
    assert device.is_off


def test_a_fault_while_centring_ends_eval_and_keeps_its_trials(plug_in):
    device = plug_in(disk=1)

    def fail_soon(share):
        device.fault_at = device.t

    result = qube_rt.evaluate(constant(0.5), "qube2-disk", task="tracking", trials=3, progress=fail_soon)
    assert (result.stopped.cause, len(result[0].trials), device.is_off) == ("amplifier_fault", 1, True)
    assert len(list(Path("runs").glob("*centring*"))) == 1


def test_gymnasium_centres_a_real_rig_at_reset(plug_in):
    device = plug_in(disk=1, paced=1)
    env = qube_rt.make_env("qube2-disk", duration=0.2)
    try:
        env.reset()
        while not any(env.step([0.3])[2:4]):
            pass
        assert abs(device.arm) > 0.5
        env.reset()
        assert device.is_off
        env.step([0.0])
    finally:
        env.close()
    _, centring, second = sorted(Path("runs").iterdir(), key=lambda log: log.stat().st_mtime)
    assert "centring" in centring.name
    assert abs(qube_rt.load(second).x[0, 0]) < 0.1


def test_its_estimator_serves_every_episode():
    class Fixed:
        def reset(self): ...

        def update(self, reading):
            return [0.25, 0.0]

    session = Session(qube_rt.make_rig("sim:disk"), 0.01, fast=True, estimator=Fixed())
    session.connect()
    prepared = Prepared(Law(lambda obs: obs.x[0]), (), {"name": "echo"}, {})
    run = session.run(prepared, 0.1, make_reference(0.0), Outputs())
    assert (set(run.u), run.header.estimator["name"]) == ({0.25}, "Fixed")
    session.connect()
    with session.stepped_episode(0.1) as loop:
        assert loop.sense().x[0] == 0.25


def test_the_docs_name_the_causes_after_which_a_job_goes_on():
    text = (Path(__file__).parents[2] / "docs" / "safety.md").read_text(encoding="utf-8")
    named = re.findall(r"`(\w+)`", re.search(r"\) go on after (.*)", text)[1])
    assert named == [cause for cause in Cause if cause.is_limit_trip]


@pytest.mark.parametrize(
    ("causes", "reported", "fatal"),
    [
        ("finished", "finished", None),
        ("arm_limit", "arm_limit", None),
        ("arm_limit device_lost", "arm_limit", "device_lost"),
        ("finished log_failed", "log_failed", "log_failed"),
        ("stop_command", "stop_command", "stop_command"),
        ("stop_command stall", "stall", "stall"),
        ("controller_error contact braking_failed", "contact", "contact"),
        ("late", "late", None),
        ("late device_lost", "late", "device_lost"),
    ],
)
def test_the_choice_among_several_stops(causes, reported, fatal):
    stops = [Stop(Cause(word), "") for word in causes.split()]
    assert main_stop(stops).cause == reported
    assert fatal_stop(stops, Cause.LATE) == (fatal and (fatal, ""))
