"""qube doctor: its files, its question, and Ctrl-C."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from parts import press_ctrl_c, qube, until

import qube_rt


def test_after_a_failure_the_command_saves_no_failed_value_and_invites_no_run():
    Path("bad.toml").write_text("[simulation]\nparameters = { dead_band = 0.9, ks = 5e-4 }")
    done = qube("doctor", "--fast", "--yes", "--rig", "bad.toml")
    assert "Failed: dead band (simulator only" in done.stdout
    assert ("qube run" in done.stdout, "`qube doctor` again" in done.stdout) == (False, True)
    saved, told = (qube_rt.make_rig(name).parameters for name in ("doctor-sim.toml", "bad.toml"))
    assert saved["dead_band"] == told["dead_band"]


def test_the_command_writes_a_new_file_each_time():
    Path("doctor-sim.toml").write_text("mine")
    done = qube("doctor", "--fast", "--yes", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["out"]) == (0, True, "doctor-sim-2.toml")
    assert Path("doctor-sim.toml").read_text() == "mine"
    assert qube_rt.run(rig="doctor-sim-2.toml", fast=True, duration=3).summary.catch_time < 1.5


def test_the_command_takes_no_answer_from_a_pipe():
    done = qube("doctor", "--fast", input="y\n")
    assert (done.returncode, "FAIL permission" in done.stdout, "--yes" in done.stdout) == (1, True, True)
    assert not list(Path().glob("*.toml"))


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_the_command_asks_on_a_terminal(answer, status):
    keyboard, terminal = pytest.importorskip("pty").openpty()
    os.write(keyboard, answer)
    done = qube("doctor", "--fast", "--rig", "sim:disk", stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert (done.returncode, "Go on?" in done.stderr, Path("doctor-sim.toml").exists()) == (
        status,
        True,
        not status,
    )


def test_ctrl_c_ends_the_command_with_the_motor_off(plug_in, start):
    device = plug_in(paced=1, has_watchdog=1, disk=1)
    process = start("doctor", "--rig", "qube2-disk", "--yes", stdin=subprocess.DEVNULL)
    until(lambda: device.written_at or process.poll() is not None)
    press_ctrl_c(process)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in errors, device.is_off) == (130, False, True)
