"""The pulse, homing and the remembered centre, each judged at the stand-in device."""

import math
import random
import signal
from pathlib import Path

import labs
import numpy as np
import pytest
from fake_bridge import RIG
from fault_trials import GENTLE
from parts import Law, constant, until

import qube_rt
from qube_rt.drivers.startup.creep import Creep

PULSE, HOMED = 0.4, 5.0  # s under a yellow LED: the least that a pulse takes, and more than any does


def run(controller=None, rig="qube2", **options):
    return qube_rt.run(controller, rig, **{"duration": 0.1, "log": False, "bus": False} | options)


def homes(device, controller="lqr", rig="qube2", **options):
    """Whether a run does. Either way it must have the true centre for its zero."""
    before = device.yellow_time
    result = run(controller, rig, **options)
    assert result.all_ticks["theta"][-1] == pytest.approx(-device.arm - device.off_centre, abs=0.02)
    return device.yellow_time - before > HOMED


@pytest.mark.parametrize("seed", range(16))
def test_homing_is_quick_and_gentle_and_leaves_the_rig_calm(plug_in, seed, caplog):
    generator = random.Random(seed)
    settings = labs.varied(generator, modified=seed % 2)
    stiff = settings["ks"] > 4e-3
    device = plug_in(**settings, off_centre=0 if stiff else generator.uniform(-1.5, 1.5))
    swings = []
    assert homes(device, Law(lambda obs: swings.append(device.swing - settings["swing"]) or 0.0))
    assert "Homing" in caplog.text
    assert device.yellow_time < 12
    assert 0.5 < device.yellow_stop_speed < 1.3
    assert abs(swings[-1]) < 0.06
    needed = (device.ks * (2.4 + abs(device.off_centre)) + 6e-4) * device.Rm / device.km + device.dead_band
    assert device.yellow_volts <= max(1.5, needed + 0.4)


@pytest.mark.parametrize(
    ("rig", "settings"),
    [
        ("qube2-disk", {"disk": 1}),
        ("qlabs", {}),
        (qube_rt.make_rig("qube2", homing=False), {"off_centre": 0.5}),
    ],
)
def test_some_rigs_get_only_the_pulse_and_are_left_where_they_were(plug_in, rig, settings):
    device = plug_in(**settings)
    result = run(constant(0.0), rig)
    assert 0 < device.yellow_time < 1.5
    assert abs(device.arm) < 0.05
    assert (result.t[0], len(result.t), abs(result.x[0, 0]) < 0.02) == (0, 10, True)


def test_a_rig_file_can_turn_the_pulse_off(plug_in):
    device = plug_in(disk=1, disk_inertia=2e-4)
    with pytest.raises(qube_rt.DeviceError, match="raise J"):
        run(rig="qube2-disk")
    assert run(rig=qube_rt.make_rig("qube2-disk", parameters={"J": 2e-4})).ok
    device.yellow_time = 0
    assert run(constant(0.0), qube_rt.make_rig("qube2-disk", tests_off=["pulse"])).ok
    assert device.yellow_time == 0


@pytest.mark.parametrize("period", [0.001, 0.002, 0.02])
@pytest.mark.parametrize("disk", [0, 1])
def test_other_periods(plug_in, period, disk):
    device = plug_in(disk=disk, off_centre=0.8 * (not disk))
    assert run(constant(0.0), "qube2-disk" if disk else "qube2", period=period).ok
    assert (device.yellow_time < 12, device.yellow_stop_speed < GENTLE) == (True, True)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("gap", [0.0, 0.01, 0.03])
def test_an_arm_that_rests_at_a_stop(plug_in, side, gap):
    settings = {"ks": 0.0, "off_centre": side * (2.4 - gap)}
    device = plug_in(**settings)
    assert "limit" not in run("pid", duration=1).summary.cause
    assert (abs(device.arm + device.off_centre) < 0.2, device.yellow_stop_speed < GENTLE) == (True, True)
    device = plug_in(**settings, motor_sign=-1)
    with pytest.raises(qube_rt.DeviceError, match="the motor is reversed"):
        run()
    assert device.yellow_stop_speed < GENTLE


def test_the_pendulum_is_not_taken_for_the_disk_even_with_its_cable_unplugged(plug_in):
    device = plug_in(swing_sign=0)
    with pytest.raises(qube_rt.DeviceError, match="the pendulum is attached instead"):
        run(rig="qube2-disk")
    assert (device.times_green, device.yellow_arm < 0.15) == (0, True)


def test_over_the_bridge(plug_in_bridge):
    device = plug_in_bridge(off_centre=1.0, ks=2e-4, bp=2e-5).qube
    assert [homes(device, rig=RIG) for _ in range(2)] == [True, False]
    assert (device.times_green, device.red, device.green) == (2, 1, 0)
    device.switch_off_and_on()
    assert homes(device, rig=RIG)


@pytest.mark.parametrize("settings", [{"hard_stop": 99.0, "ks": 0.0}, {"ks": 0.012}])
def test_a_stop_that_cannot_be_reached_is_no_failure(plug_in, settings):
    device = plug_in(**settings)
    assert homes(device)
    assert (device.yellow_stop_speed, device.yellow_time < 12 + PULSE, device.yellow_arm < 5.3) == (
        0,
        True,
        True,
    )


def test_an_arm_that_is_blocked_in_is_refused(plug_in):
    device = plug_in(hard_stop=0.5)
    with pytest.raises(qube_rt.DeviceError, match=r"only 1\.00 rad\. Clear its way"):
        run()
    assert device.times_green == 0


def test_narrow_stops_narrow_the_limits_for_the_design_the_log_and_the_next_run(plug_in):
    class Designed(Law):
        def prepare(self, setup):
            gain = np.random.uniform(2, 3)
            self._function = lambda obs: gain * setup.limits.arm

    device = plug_in(hard_stop=1.5, bp=2e-5)
    for _ in range(2):
        result = run(Designed(None), duration=2, seed=1, log="run.mcap", overwrite=True)
        assert (result.summary.cause, device.stop_speed) == ("arm_limit", 0)
        assert 2 * 1.2 < result.u[0] < 3 * 1.2
        assert "hard_stop = 1.5\n" in qube_rt.load("run.mcap").header.rig
        assert qube_rt.replay("run.mcap", Designed(None)).same
    assert device.yellow_time < 2 * HOMED
    with pytest.raises(qube_rt.InputError, match=r"1\.2"):
        run("pid", reference=1.4)


def test_limits_that_a_low_voltage_narrowed_are_not_remembered(plug_in):
    device = plug_in()
    assert "hard_stop = 2.1" in run("lqr", qube_rt.make_rig("qube2", limits={"voltage": 0.9})).header.rig
    assert device.yellow_volts <= 0.9
    assert "hard_stop = 2.4" in run("lqr").header.rig


@pytest.mark.parametrize("cannot_preset", [0, 1])
def test_on_a_slack_cable_the_zero_stays_put_with_no_more_homing(plug_in, cannot_preset):
    device = plug_in(ks=2e-4, bp=2e-5, cannot_preset=cannot_preset)
    assert [homes(device, "pid", reference=1.2, duration=2) for _ in range(4)] == [True, False, False, False]


def test_a_marked_card_is_known_after_its_cable_has_moved_the_arm(plug_in):
    device = plug_in()
    assert homes(device, "pid", reference=1.2, duration=2)
    device.pass_time(30)
    assert not homes(device)


@pytest.mark.parametrize("cannot_preset", [0, 1])
@pytest.mark.parametrize("change", ["power cycle", "arm zeroed", "disk", "doctor", "fault", "damaged note"])
def test_the_centre_is_forgotten(plug_in, change, cannot_preset):
    device = plug_in(ks=0.0, cannot_preset=cannot_preset, has_watchdog=1, bp=2e-5)
    assert homes(device)
    if change in ("power cycle", "arm zeroed"):
        device.arm, swing_offset = 1.0, device.swing_offset
        device.switch_off_and_on()
        device.swing_offset = swing_offset if change == "arm zeroed" else device.swing_offset
    elif change == "disk":
        device.disk = 1
        run(constant(0.0), "qube2-disk")
        device.disk = 0
    elif change == "doctor":
        qube_rt.doctor("qube2")
    elif change == "fault":
        assert run(Law(lambda obs: obs.t and setattr(device, "stall_at", 0))).summary.cause == "stall"
        device.stall_at = math.inf
    else:
        next(Path("state").glob("centre-*")).write_text('{"centre": 3')
    assert homes(device)


@pytest.mark.parametrize("at", np.linspace(2.0, 9.5, 11))
def test_an_encoder_that_freezes_in_homing_is_named(plug_in, at):
    device = plug_in(freeze_at=at)
    with pytest.raises(qube_rt.DeviceError, match=r"encoder stopped"):
        run()
    device.pass_time(3)
    assert (device.is_off, device.times_green, device.stop_speed) == (True, 0, 0)
    assert device.yellow_stop_speed < 2


@pytest.mark.parametrize("tick", [100, 350, 600])
def test_ctrl_c_in_homing_lets_no_cable_throw_the_arm(plug_in, monkeypatch, tick):
    ticks, apply = iter(range(10_000)), Creep.apply
    monkeypatch.setattr(
        Creep,
        "apply",
        lambda *given: (next(ticks) == tick and signal.raise_signal(signal.SIGINT), apply(*given)),
    )
    device = plug_in(off_centre=-1.5, ks=3e-3)
    with pytest.raises(KeyboardInterrupt):
        run()
    device.pass_time(5)
    assert (device.is_off, device.times_green) == (True, 0)
    assert max(device.stop_speed, device.yellow_stop_speed) < GENTLE


def test_a_stop_command_in_homing_ends_it(plug_in, start):
    device = plug_in(paced=1)
    process = start("run", "--rig", "qube2")
    until(lambda: device.yellow_time > 1)
    with qube_rt.Client() as client:
        client.stop()
    assert "stop_command" in process.communicate(timeout=60)[0]
    assert (device.times_green, device.is_off, device.yellow_time < 8) == (0, True, True)


def test_a_narrow_rig_file_leaves_no_centre_behind(plug_in):
    device = plug_in(off_centre=1.2, ks=2e-4)
    assert run("lqr", qube_rt.make_rig("qube2", limits={"hard_stop": 1.0, "arm": 0.8})).ok
    assert homes(device)


def test_a_cable_that_rests_beyond_the_limit_is_refused(plug_in):
    device = plug_in(off_centre=2.0)
    with pytest.raises(qube_rt.DeviceError, match=r"2\.00 rad off centre.*Turn the plug"):
        qube_rt.collect("qube2", log=False, bus=False)
    assert device.times_green == 0
