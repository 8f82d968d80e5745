"""The serial driver, with the real sketch behind it."""

import errno
import json
import math
import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import serial
from fake_bridge import PORT, RIG, FakeBridge, behind_a_terminal
from fake_qube import FakeQube
from parts import Law, constant, qube, until

import qube_rt
from qube_rt.drivers.bridge import link
from qube_rt.drivers.bridge.port import close_port, open_port
from qube_rt.rt_core.safety.machine import Mode
from qube_rt.sessions.opening import connect

DISK = f"serial-disk:{PORT}"
UNO_TIMER = 0.004096


def run(controller=None, rig=RIG, **options):
    return qube_rt.run(controller, rig, log=False, bus=False, **{"duration": 1} | options)


def at_half_a_second(event, u=1.0):
    return Law(lambda obs: (obs.t == 0.5 and event(), u)[1])


@pytest.mark.parametrize("board", ["host", "uno"])
def test_it_swings_up_over_an_unos_usb_link(plug_in_bridge, board):
    bridge = plug_in_bridge(board, flush_every=UNO_TIMER, latency=0.001, boot_time=2.0)
    result = run(duration=3)
    assert result.ok
    assert result.summary.catch_time < 1.5
    assert result.summary.protection == "the bridge's own 50 ms time-out; no guard process"
    assert (bridge.qube.is_off, bridge.qube.red, bridge.is_open, bridge.low_latency) == (True, 1, False, True)


def test_readings_are_fresh_and_the_write_follows_at_once(plug_in_bridge):
    bridge = plug_in_bridge(disk=1)
    lags = []

    def step(obs):
        lags.append(bridge.qube.arm + bridge.qube.arm_rate * (bridge.t - bridge.qube.t) - obs.x[0])
        return 4.0

    result = run(Law(step), DISK)
    assert np.ptp(lags[4:]) < result.x[:, 1].max() * 0.001
    assert result.summary.busy_max < 0.001


def test_counts_survive_their_wrap(plug_in_bridge):
    bridge = plug_in_bridge(disk=1, arm_offset=2**23 - 500)
    result = run(constant(5.0), DISK, duration=3)
    assert bridge.qube.arm > 2**16 * math.tau / 2048
    assert result.all_ticks["q"][-1] == pytest.approx(bridge.qube.arm, abs=0.05)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("fault_at", "amplifier_fault"),
        ("stall_at", "stall"),
        ("warning_at", "stall"),
        ("freeze_at", "frozen_encoder"),
        ("unplug_at", "device_lost"),
        ("spi_loose_at", "device_lost"),
    ],
)
def test_faults_end_the_run_with_the_motor_off(plug_in_bridge, setting, cause):
    bridge = plug_in_bridge(disk=1, **{setting: 4.0})
    assert run(constant(3.0), DISK, duration=3).summary.cause == cause
    assert bridge.qube.is_off
    assert 4.0 < bridge.qube.off_at < (4.32 if setting in ("warning_at", "freeze_at") else 4.051) + 0.01


def test_a_line_that_goes_dead_or_turns_to_noise_is_given_up(plug_in_bridge):
    bridge = plug_in_bridge(disk=1, corrupt_at=4.0, corrupt_rate=1.0)
    assert "stopped answering" in run(constant(3.0), DISK, duration=3).summary.detail
    assert bridge.qube.off_at < 4.051
    assert bridge.t < 5.5


def test_a_board_that_restarts_is_not_powered_again(plug_in_bridge):
    bridge = plug_in_bridge(disk=1)
    assert "restarted" in run(at_half_a_second(lambda: bridge.reset(0.02)), DISK).summary.detail
    assert (bridge.qube.is_off, bridge.qube.times_green) == (True, 1)


def test_after_a_time_out_the_arm_is_still_braked(plug_in_bridge):
    bridge = plug_in_bridge(disk=1)
    result = run(at_half_a_second(lambda: bridge.pass_time(0.08), 3.0), DISK)
    assert (result.summary.cause, bridge.qube.times_green) == ("late", 2)
    assert abs(bridge.qube.arm_rate) < 0.7
    assert bridge.qube.is_off


@pytest.mark.parametrize("seed", range(12))
def test_on_a_noisy_line_the_motor_gets_only_what_was_commanded(plug_in_bridge, seed, caplog):
    bridge = plug_in_bridge(seed=seed, corrupt_at=12.0, corrupt_rate=(0.002, 0.02)[seed % 2])
    result = run(duration=3)
    commanded = iter(np.round(-result.all_ticks["u"] / 0.024).tolist())
    assert all(duty in commanded for duty in bridge.duties if duty)  # in order, too
    assert np.abs(np.diff(result.all_ticks["theta"][result.all_ticks["mode"] != Mode.OFF])).max() < 2
    assert bridge.volts_after() == 0
    assert seed % 2 or (result.ok and "never reached the bridge" in caplog.text)


def test_a_reply_that_comes_too_late_is_not_taken_for_the_next(plug_in_bridge):
    bridge = plug_in_bridge(disk=1)
    with connect(qube_rt.make_rig(DISK), 0.01, fast=False) as rig:
        bridge.latency = 0.02  # so it is asked three times, and all three answers come
        rig.idle()
        bridge.latency, bridge.qube.arm = 0.0, 1.0
        assert rig.idle().angles[0] == pytest.approx(1.0, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "period", "remedy"),
    [
        ({"flush_every": 0.016}, 0.01, "latency timer to 1 ms"),
        ({"latency": 0.016}, 0.02, "latency timer to 1 ms"),
        ({"flush_every": UNO_TIMER}, 0.002, "--period 0.00[678]"),
        ({"absent": 1}, 0.01, "power and the SPI wires"),
        ({"unplug_at": 0}, 0.01, "there is no port"),
    ],
)
def test_a_bad_link_is_refused_with_its_remedy(plug_in_bridge, settings, period, remedy):
    bridge = plug_in_bridge(**settings)
    with pytest.raises(qube_rt.DeviceError, match=remedy):
        run(period=period)
    assert (bridge.qube.times_enabled, bridge.is_open) == (0, False)


def test_a_board_with_another_sketch_is_sent_nothing(plug_in_bridge):
    bridge = plug_in_bridge(boot_time=math.inf)
    with pytest.raises(qube_rt.DeviceError, match="does not run qube-rt's bridge"):
        run()
    assert not bridge.sent


def test_another_version_is_sent_nothing(plug_in_bridge, monkeypatch):
    bridge = plug_in_bridge()
    monkeypatch.setattr(link, "VERSION", 2)
    with pytest.raises(qube_rt.DeviceError, match="version 1, not 2"):
        run()
    assert not bridge.sent


def test_a_board_that_does_not_reset_on_opening_serves_run_after_run(plug_in_bridge):
    plug_in_bridge(disk=1, boot_time=0)
    assert [run(rig=DISK).ok for _ in range(2)] == [True, True]


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (serial.SerialException(errno.EACCES, "denied"), "dialout"),
        (
            serial.SerialException("could not open port 'COM3': PermissionError(13, 'Access is denied.')"),
            "in use",
        ),
        (serial.SerialException("could not open port 'COM3': FileNotFoundError(2, '')"), "no port"),
    ],
)
def test_the_systems_refusals_have_remedies(monkeypatch, error, remedy):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(serial, "Serial", refuse)
    with pytest.raises(qube_rt.DeviceError, match=remedy):
        open_port("COM3")


def test_a_file_is_not_a_port_and_is_left_alone():
    Path("notes.txt").write_text("mine")
    with pytest.raises(qube_rt.DeviceError, match="does not work as a serial port"):
        run(rig="serial:notes.txt")
    assert Path("notes.txt").read_text() == "mine"


@pytest.fixture
def terminal(tmp_path):
    """The sketch in real time, between a pseudo-terminal and a stand-in Qube."""
    pytest.importorskip("tty", reason="pseudo-terminals need a POSIX system")
    with ExitStack() as stack:

        def plug_in(**settings):
            stack.close()
            bridge = FakeBridge(FakeQube.create(tmp_path, **settings))
            return bridge.qube, *stack.enter_context(behind_a_terminal(bridge))

        yield plug_in


def test_a_port_opens_only_once(terminal):
    _, name, _ = terminal()
    first = open_port(name)
    with pytest.raises(qube_rt.DeviceError, match="in use by another program"):
        open_port(name)
    close_port(first)
    close_port(open_port(name))


def test_the_command_swings_up_through_a_pseudo_terminal(terminal):
    Path("centred.toml").write_text("homing = false")
    for _ in range(8):  # a loaded machine may rightly be refused, or miss ticks
        device, name, _ = terminal()
        done = qube("run", "--rig", f"serial:{name}:centred.toml", "--duration", "3", "--json")
        summary = json.loads(done.stdout or "{}")
        assert until(lambda device=device: device.is_off)
        if not re.search("too slow|no write for|missed", done.stderr) and not summary.get("missed"):
            break
        if done.returncode == 0 and (summary["catch_time"] or 3) < 2.5:
            break
    assert done.returncode == 0, done.stderr
    assert summary["catch_time"] < 2.5


@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP", "unplugged"])
def test_killing_the_host_or_unplugging_zeroes_the_motor(terminal, start, fate):
    Path("spin.py").write_text("class Spin:\n    def reset(self): ...\n    def step(self, obs): return 2.0\n")
    for _ in range(4):
        device, name, unplug = terminal(disk=1)
        process = start(
            "run", "spin.py:Spin", "--rig", f"serial-disk:{name}", "--duration", "60", "--period", "0.02"
        )
        until(lambda device=device, process=process: device.arm > 1 or process.poll() is not None)
        if device.volts > 1.9:
            break
    assert device.volts > 1.9
    unplug() if fate == "unplugged" else os.kill(process.pid, getattr(signal, fate))
    until(lambda: device.is_off)
    assert device.blue == 1  # it was the sketch's time-out
    if fate == "unplugged":
        assert "device_lost" in process.communicate(timeout=60)[1]
        assert process.returncode == 1
