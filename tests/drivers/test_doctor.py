import math
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fake_bridge import PORT, RIG, BridgePacer

import qube_rt
from qube_rt.drivers.doctor.examination import check_names
from qube_rt.drivers.kind import driver_kind
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.registry import PLANTS

SERIAL_DISK = f"serial-disk:{PORT}"


@pytest.fixture(params=["qube2", "serial"])
def examine(request, plug_in, plug_in_bridge):
    """Runs the checks on either stand-in. Returns what they found, and the stand-in Qube."""

    def run(plant="furuta", rig=None, yes=True, **settings):
        if request.param == "serial":
            name, device = {"furuta": RIG, "disk": SERIAL_DISK}[plant], plug_in_bridge(**settings).qube
        else:
            name, device = (
                {"furuta": "qube2", "disk": "qube2-disk"}[plant],
                plug_in(has_watchdog=1, **settings),
            )
        try:
            return qube_rt.doctor(qube_rt.make_rig(name, **rig or {}), yes=yes, out="found.toml"), device
        finally:
            assert device.is_off or device.t > device.unplug_at
            assert device.peak_volts < 1.51

    return run


def only_on(stand_in):
    return pytest.mark.parametrize("examine", [stand_in], indirect=True)


def the_failure(found):
    (failure,) = found.failures
    assert not found.ok
    assert failure.remedy
    return failure.name, failure.finding


def test_a_sound_rig_passes_and_its_file_goes_straight_into_a_run(examine):
    found, device = examine(dead_band=0.3, Jp=1.35e-4, Rm=8.6, hard_stop=2.2, off_centre=0.1)
    assert found.ok
    assert [check.name for check in found.checks] == check_names(PLANTS["furuta"])
    assert {check.name for check in found.checks if check.outcome != "pass"} <= {"timing"}
    rig = qube_rt.make_rig("found.toml")
    assert rig == found.rig
    assert rig.parameters["dead_band"] == pytest.approx(0.3, abs=0.02)
    assert [rig.parameters[name] for name in ("Jp", "Jr", "Rm")] == pytest.approx(
        [1.35e-4, 2.8e-4, 8.6], rel=0.03
    )
    assert rig.latency == pytest.approx(0.0012 * (rig.driver == "serial"), abs=4e-4)
    assert (rig.limits.hard_stop, rig.limits.arm) == (2.1, 1.68)
    assert abs(found.measured["arm_offset"]) == pytest.approx(0.1, abs=0.01)
    assert 0.3 < device.yellow_stop_speed < 1.3
    device.bp = 2e-5  # a steadying hand
    assert qube_rt.run(rig="found.toml", duration=4, log=False, bus=False).summary.catch_time < 2


def test_a_sound_disk_passes(examine):
    found, _ = examine("disk", disk=1, dead_band=0.2)
    assert [(check.name, check.outcome) for check in found.checks[-1:]] == [("watchdog", "pass")]
    assert found.ok
    assert found.rig.parameters["dead_band"] == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("plant", "fault", "check", "words"),
    [
        ("furuta", {"motor_sign": -1}, "signs", "the motor is reversed"),
        ("furuta", {"arm_sign": -1}, "signs", "the arm's encoder is reversed"),
        ("furuta", {"swing_sign": -1}, "signs", "the pendulum's encoder is reversed"),
        ("furuta", {"arm_sign": 0}, "encoders", "the arm's encoder is dead"),
        ("furuta", {"swing_sign": 0}, "encoders", "the pendulum's encoder is dead"),
        ("furuta", {"motor_sign": 0}, "encoders", "no current"),
        ("furuta", {"coulomb": 0.0, "hard_stop": 0.0, "Jp": 1.0}, "encoders", "blocked"),
        ("furuta", {"disk": 1}, "module", "the disk, or nothing, is attached instead"),
        ("furuta", {"swing": 0.3, "coulomb": 0.0, "Jr": 0.1}, "rest", "swinging pendulum"),
        ("furuta", {"fault_at": 0}, "encoders", "amplifier reports a fault"),
        ("disk", {"disk": 1, "motor_sign": -1}, "signs", "reversed"),
        ("disk", {"disk": 1, "arm_sign": -1}, "signs", "reversed"),
        ("disk", {"disk": 1, "arm_sign": 0}, "encoders", "encoder is dead"),
        ("disk", {}, "module", "pendulum is attached"),
        ("disk", {"disk": 1, "Rm": 21.7, "dead_band": 0.5}, "module", "the motor is weak"),
        ("disk", {"disk": 1, "disk_inertia": 4.6e-6}, "motor", "of the acceleration"),
    ],
)
def test_an_unfit_rig_is_named_and_never_runs_away(examine, plant, fault, check, words):
    found, device = examine(plant, **fault)
    name, finding = the_failure(found)
    assert (name, words in finding) == (check, True), finding
    assert device.disk or max(device.peak_arm, device.yellow_arm) < 0.4
    assert abs(device.arm_rate) < 1
    assert not Path("found.toml").exists()


@only_on("qube2")
@pytest.mark.parametrize(("sign", "part"), [("motor", "motor"), ("arm", "arm"), ("swing", "pendulum")])
def test_the_remedy_for_a_reversed_part_works(examine, sign, part):
    fault = {f"{sign}_sign": -1}
    Path("reversed.toml").write_text(examine(**fault)[0].failures[0].remedy.partition("\n")[2])
    assert qube_rt.make_rig("reversed.toml") == qube_rt.make_rig("qube2", reversed=[part])
    assert examine(rig={"reversed": [part]}, **fault)[0].ok
    assert qube_rt.make_rig("found.toml").reversed == (part,)


@pytest.mark.parametrize(
    ("fault", "check"), [({"off_centre": 0.5, "ks": 1e-3}, "arm centre"), ({"Jp": 1.8e-4}, "pendulum")]
)
@only_on("qube2")
def test_lesser_faults_fail_and_leave_a_safe_rig_file(examine, fault, check):
    found, _ = examine(**fault)
    assert the_failure(found)[0] == check
    assert f"# fail {check}" in Path("found.toml").read_text(encoding="utf-8")
    assert qube_rt.make_rig("found.toml").limits.hard_stop == pytest.approx(2.4 - fault.get("off_centre", 0))


@only_on("serial")
def test_a_weak_motor_fails_and_is_not_saved(examine):
    found, _ = examine(Rm=21.7)
    assert the_failure(found)[0] == "motor"
    assert found.measured["Rm"] == pytest.approx(21.7, rel=0.03)
    assert qube_rt.make_rig("found.toml").parameters["Rm"] == qube_rt.make_rig(RIG).parameters["Rm"]


@only_on("qube2")
def test_a_stiff_cable_passes_with_limits_where_the_arm_has_been(examine):
    found, device = examine(ks=3.4e-3)
    assert (found.ok, found.checks[-1].outcome, device.yellow_stop_speed) == (True, "skip", 0)
    assert 1.65 < found.rig.limits.hard_stop < device.yellow_arm + 0.01
    device.bp = 2e-5
    assert qube_rt.run(rig=found.rig, duration=4, log=False, bus=False).summary.catch_time < 3


@only_on("qube2")
@pytest.mark.parametrize(
    ("fault", "outcomes"),
    [
        ({"ks": 2.5e-3, "dead_band": 0.5, "off_centre": 0.7}, {"skip", "fail"}),
        ({"ks": 3.4e-3, "off_centre": 0.6}, {"skip", "fail"}),
        ({"ks": 3.4e-3, "off_centre": 0.7}, {"fail"}),
        ({"ks": 3.4e-3, "off_centre": 0.8}, {"fail"}),
    ],
)
def test_a_stop_behind_a_stiff_cable_is_never_inside_the_limits(examine, fault, outcomes):
    class Push:
        def reset(self): ...
        def step(self, obs):
            return -3.0

    found, device = examine(**fault)
    assert found.checks[-1].outcome in outcomes
    assert found.rig.limits.hard_stop < 2.41 - fault["off_centre"]
    device.bp, device.stop_speed = 2e-5, 0
    run = qube_rt.run(Push(), found.rig, duration=2, log=False, bus=False)
    assert (run.summary.cause, device.stop_speed) == ("arm_limit", 0)


@only_on("qube2")
def test_a_lower_voltage_alone_tells_a_stop_from_the_cable(examine, monkeypatch):
    monkeypatch.setattr("qube_rt.drivers.startup.homing.ABRUPT_SPEED", math.inf)
    monkeypatch.setattr("qube_rt.drivers.startup.homing.SPARE_SHARE", 0.0)
    found, _ = examine(ks=3.4e-3, off_centre=1.1)
    assert the_failure(found)[0] == "arm centre"
    assert found.measured["nearest_stop"] == pytest.approx(1.3, abs=0.01)
    assert "arm_offset" not in found.measured


@only_on("qube2")
@pytest.mark.parametrize("at", [14, 19])
def test_an_encoder_that_freezes_in_homing_cuts_the_motor(examine, at):
    found, device = examine(freeze_at=at)
    assert "stopped counting" in the_failure(found)[1]
    assert max(device.stop_speed, device.yellow_stop_speed) < 2


@pytest.mark.parametrize("after", [0.0, 0.13])
def test_a_frozen_encoder_does_not_pass_for_a_watchdog(plug_in, after):
    device = plug_in(disk=1)

    def freeze(check):
        if check.name == "dead band":
            device.freeze_at = device.t + after

    name, finding = the_failure(qube_rt.doctor("qube2-disk", yes=True, show=freeze))
    assert (name, "no count" in finding) == ("watchdog", True)


@pytest.mark.parametrize(
    ("examine", "plant"), [("qube2", "furuta"), ("serial", "disk")], indirect=["examine"]
)
def test_a_current_that_reads_a_third_fails(examine, plant):
    found, _ = examine(plant, disk=plant == "disk", Rm=8.4, current_scale=1 / 3)
    assert the_failure(found)[0] == "current"
    assert found.measured["current_scale"] == pytest.approx(1 / 3, rel=0.05)


@only_on("qube2")
@pytest.mark.parametrize("friction", [{"bp": 5e-5, "br": 1e-3}, {"bp": 2e-4}, {"bp": 5e-4}])
def test_the_pendulums_friction_is_not_taken_for_latency(examine, friction):
    found, _ = examine(**friction)
    assert found.ok, str(found)
    assert found.rig.latency < 3e-4


@only_on("qube2")
def test_an_arm_with_no_stops_is_not_wound_up(examine):
    found, device = examine(hard_stop=99, ks=0.0)
    assert the_failure(found)[0] == "arm centre"
    assert device.yellow_arm < 3.6


@pytest.mark.parametrize("fault", ["freeze_at", "unplug_at", "stall_at"])
@pytest.mark.parametrize(("examine", "at"), [("serial", 9.0), ("qube2", 21.0)], indirect=["examine"])
def test_a_fault_in_mid_check_fails_and_ends_with_the_motor_off(examine, fault, at):
    assert not examine(**{fault: at})[0].ok


@pytest.mark.parametrize("where", ["pipeline", "blocking", "serial", "simulator"])
def test_16_ms_of_latency_is_named(plug_in, plug_in_bridge, where):
    rig = {"serial": RIG, "simulator": qube_rt.make_rig(simulation={"latency": 0.016})}.get(where, "qube2")
    plug_in(**{"write_delay" if where == "pipeline" else "call_time": 0.016})
    if where == "serial":
        plug_in_bridge(flush_every=0.016)
    found = qube_rt.doctor(rig, yes=True, fast=where == "simulator")
    (check,) = (check for check in found.failures if check.name == "latency")
    assert check.remedy
    if where in ("blocking", "serial"):
        assert found.checks[-1].finding == "not reached"
    else:
        assert found.measured["latency"] == pytest.approx(0.016, abs=5e-4)
        assert found.rig.latency == qube_rt.make_rig(rig).latency


@pytest.mark.parametrize("plant", ["qube2", "qube2-disk"])
@pytest.mark.parametrize("card", [{}, {"has_watchdog": 2}, {"has_watchdog": 1, "deaf_watchdog": 1}])
def test_no_watchdog_is_named_even_if_the_card_claims_one(plug_in, plant, card):
    device = plug_in(disk=plant != "qube2", **card)
    name, finding = the_failure(found := qube_rt.doctor(plant, yes=True))
    assert (name, "no watchdog" in finding) == ("watchdog", True)
    assert found.rig
    assert device.is_off


@pytest.mark.parametrize("slack", [True, False])
def test_the_checklists_kill_test_can_fail(plug_in, slack):
    device = plug_in(bp=2e-5)
    run = qube_rt.run("pid", "qube2", reference=1.0, duration=4, log=False, bus=False)
    assert run.ok
    held = run.t.searchsorted(3.9)
    device.arm, device.arm_rate = -run.x[held, 0], 0.0
    device.volts, device.enabled = -run.u[held - 50 : held].mean(), not slack
    device.pass_time(2)
    assert abs(device.arm) < 0.4 if slack else abs(device.arm) > 0.8


def test_a_busy_card_is_named_and_left_alone(plug_in, plug_in_bridge):
    device = plug_in()
    other = driver_kind("qube2").open(qube_rt.make_rig("qube2"), 0.01)[0]
    other.enable()
    other.write(1.0)
    assert the_failure(qube_rt.doctor("qube2", yes=True)) == ("card", "the Qube is in use by another program")
    assert device.volts == -1
    other.close()
    plug_in_bridge().is_open = True
    assert "in use" in the_failure(qube_rt.doctor(RIG, yes=True))[1]


def test_a_missing_sdk_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "quanser.hardware", None)
    assert the_failure(qube_rt.doctor("qube2", yes=True))[0] == "SDK"


def test_the_checklist_on_a_real_rig_uses_the_real_sdk_and_runs_nothing_else(tmp_path):
    (tmp_path / "quanser.py").write_text("raise OSError('the real one')")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        Path(__file__).parent,
        "--rig",
        "qube2",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "the real one" in done.stdout
    assert re.search(r"1 failed, \d+ deselected, 3 errors", done.stdout), done.stdout


def test_a_computer_that_stalls_is_named(plug_in_bridge, monkeypatch):
    bridge, wait = plug_in_bridge(), BridgePacer.wait

    def stalling(pacer):
        bridge.pass_time(0.06 * (2 < bridge.t < 2.02))
        return wait(pacer)

    monkeypatch.setattr(BridgePacer, "name", "host")
    monkeypatch.setattr(BridgePacer, "wait", stalling)
    assert qube_rt.doctor(RIG).failures[0].name == "timing"


@pytest.mark.parametrize("yes", [False, lambda: False, lambda: "no"])
def test_without_permission_nothing_moves(examine, yes):
    found, device = examine(yes=yes)
    assert the_failure(found)[0] == "permission"
    assert device.times_enabled == 0


def test_it_warns_before_it_moves_and_zeroes_after_the_answer(plug_in, caplog):
    device = plug_in(has_watchdog=1, ks=0.0, arm=0.6)

    def centre_and_agree():
        assert ("will now move" in caplog.text, device.times_enabled) == (True, 0)
        device.arm = 0.0
        return True

    caplog.set_level("INFO", "qube_rt")
    assert qube_rt.doctor("qube2", yes=centre_and_agree).ok
    assert caplog.text.count("Zeroing") == 1


@pytest.mark.parametrize(
    ("examine", "tick"),
    [*(("qube2", tick) for tick in (1, 4, 40, 400, 900, 1700)), ("serial", 4), ("serial", 1300)],
    indirect=["examine"],
)
def test_ctrl_c_at_any_point_leaves_the_motor_off(examine, monkeypatch, tick):
    """With a reversed motor for as long as the checks have not yet found it."""
    ticks, sense = [], Loop.sense

    def interrupted(loop):
        ticks.append(None)
        if len(ticks) == tick:
            signal.raise_signal(signal.SIGINT)
        return sense(loop)

    monkeypatch.setattr(Loop, "sense", interrupted)
    with pytest.raises(KeyboardInterrupt):
        examine(motor_sign=-1 if tick <= 40 else 1)
    assert len(ticks) <= tick + 220
    assert not Path("found.toml").exists()


@pytest.mark.parametrize("name", ["sim:furuta", "sim:disk"])
@pytest.mark.parametrize("seed", [2, 11])
def test_it_measures_a_varied_simulator_without_changing_it(name, seed):
    rig = qube_rt.make_rig(name, vary=seed)
    found = qube_rt.doctor(rig, yes=True, fast=True)
    assert found.ok
    assert found.rig.latency == pytest.approx(rig.true_latency, abs=3e-4)
    assert found.rig.parameters["dead_band"] == pytest.approx(rig.true_parameters["dead_band"], abs=0.01)
    assert (found.rig.true_parameters, found.rig.true_latency) == (rig.true_parameters, rig.true_latency)


@pytest.mark.parametrize(
    ("rig", "options", "message"),
    [
        ("sim:link", {}, "no Qube is a link"),
        ("qube2", {"fast": True}, "--fast"),
        ("qube2", {"out": "taken.toml"}, "exists"),
        ("qube2", {"out": "nowhere/rig.toml"}, "no folder"),
        ("sim:disk", {"period": 0.1}, "period"),
        ("sim:disk", {"period": math.nan}, "period"),
        (qube_rt.make_rig("qube2", limits={"voltage": 0.5}), {}, "limits.voltage"),
    ],
)
def test_bad_input_is_refused_before_the_rig_is_opened(rig, options, message):
    Path("taken.toml").touch()
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.doctor(rig, yes=True, **options)
