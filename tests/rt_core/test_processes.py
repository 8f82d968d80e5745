"""The safety table's rows that need real processes: signals, kills, hangs and a full disk."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from parts import qube, until

import qube_rt

resource = pytest.importorskip("resource", reason="these tests use POSIX signals and limits")

# It notes each tick outside the log, as a witness. A real controller does no I/O.
SWAY = """
import math, os, time

class Sway:
    hang = ""
    fork = False
    def reset(self):
        self.witness = os.open("ticks", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    def step(self, obs):
        os.write(self.witness, b".")
        if self.fork and obs.t == 0.1 and not os.fork():
            os.closerange(1, 3)
            open("worker", "w").write(str(os.getpid()))
            time.sleep(30)
            os._exit(0)
        if self.hang and obs.t > 0.3:
            time.sleep(100) if self.hang == "sleep" else sum(range(10**12))
        return 0.3 + 0.2 * math.sin(8 * obs.t)
"""


@pytest.fixture
def live(plug_in, start):
    """A stand-in Qube with no watchdog, and a `qube run` that is driving it."""

    def launch(*arguments, watchdog=0, **options):
        device = plug_in(real_time=1, has_watchdog=watchdog)
        Path("sway.py").write_text(SWAY)
        Path("centred.toml").write_text('driver = "qube2"\nhoming = false')
        command = (
            "run",
            "sway.py:Sway",
            "--rig",
            "centred.toml",
            "--duration",
            "60",
            "--log",
            "run.mcap",
            *arguments,
        )
        process = start(*command, **options)
        until(lambda: device.written_at and ticks() > 20)
        return device, process

    return launch


def ticks():
    return Path("ticks").stat().st_size


def helper(process, name):
    (found,) = (child for child in psutil.Process(process.pid).children() if name in child.cmdline()[-1])
    return found


def finish(process):
    """The helpers share its stderr, so this waits for them too."""
    return process.communicate(timeout=60)[1]


def test_it_swings_up_through_the_sdk(plug_in):
    device = plug_in(real_time=1)
    done = qube("run", "--rig", "qube2", "--duration", "3", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["catch_time"] < 2.5
    assert device.is_off


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP"])
def test_signals_stop_it_and_the_log_is_complete(live, name):
    device, process = live(start_new_session=True)
    for _ in range(3):  # an impatient user
        os.killpg(process.pid, getattr(signal, name))
    finish(process)
    run = qube_rt.load("run.mcap")
    assert process.returncode == 130
    assert (run.summary.cause, run.summary.detail, run.events[-1].kind) == ("interrupted", name, "end")
    assert device.is_off


def test_the_stop_command(live):
    device, process = live()
    assert qube("ctl", "stop").returncode == 0
    finish(process)
    assert process.returncode == 0
    assert qube_rt.load("run.mcap").summary.cause == "stop_command"
    assert device.is_off


@pytest.mark.parametrize("watchdog", [0, 1])
def test_after_kill_9_the_guard_turns_it_off_and_the_log_is_whole(live, watchdog):
    device, process = live(watchdog=watchdog, start_new_session=True)
    os.killpg(process.pid, signal.SIGKILL)
    assert "The motor is off" in finish(process)
    assert device.is_off
    assert not list(Path("state").glob("powered-*"))
    run = qube_rt.load("run.mcap")
    assert run.summary.cause == "killed"
    assert len(run.t) >= ticks() - 1


@pytest.mark.parametrize("hang", ["sleep", "busy"])
def test_a_hung_controller_is_killed_by_the_guard(live, hang):
    device, process = live("--set", f"hang={hang}")
    assert "its process was killed. The motor is off" in finish(process)
    assert process.returncode == -signal.SIGKILL
    assert device.is_off
    assert qube_rt.load("run.mcap").summary.cause == "killed"


def test_a_forked_worker_does_not_keep_the_card_from_the_guard(live):
    device, process = live("--set", "fork=true")
    worker = psutil.Process(int(until(lambda: Path("worker").exists() and Path("worker").read_text())))
    try:
        process.kill()
        until(lambda: device.is_off, timeout=20)
        assert worker.status() != psutil.STATUS_ZOMBIE
    finally:
        worker.kill()
    assert "The motor is off" in finish(process)


def test_after_all_is_killed_the_next_command_says_so_and_turns_the_motor_off(live):
    device, process = live()
    assert "earlier run" not in qube("plot", "absent.mcap").stderr
    for victim in (helper(process, "guard"), psutil.Process(process.pid)):
        victim.suspend()
    for victim in (helper(process, "guard"), process):
        victim.kill()
    finish(process)
    assert device.enabled
    assert device.volts != 0
    assert "without turning its motor off" in qube("plot", "absent.mcap").stderr
    assert device.is_off
    assert "earlier run" not in qube("plot", "absent.mcap").stderr


@pytest.mark.parametrize(("name", "cause"), [("guard", "guard_lost"), ("log.writer", "log_failed")])
def test_a_dead_helper_stops_the_run(live, name, cause):
    device, process = live()
    helper(process, name).kill()
    assert cause in finish(process)
    assert process.returncode == 1
    assert device.is_off
    assert qube_rt.load("run.mcap").summary.cause == {"guard": cause, "log.writer": "cut_off"}[name]


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))


def test_a_full_disk_stops_the_run_cleanly(live):
    qube_rt.run(fast=True, duration=0.1)  # so that numba has nothing to write
    device, process = live(preexec_fn=small_disk)
    errors = finish(process)
    assert process.returncode == 1
    assert "cannot write the log run.mcap" in errors
    assert "Traceback" not in errors
    assert device.is_off
    assert len(qube_rt.load("run.mcap").t) > 50


def test_a_full_disk_in_virtual_time():
    qube_rt.run(fast=True, duration=0.1)
    done = qube("run", "--fast", "--log", "run.mcap", preexec_fn=small_disk)
    assert (done.returncode, "cannot write the log" in done.stderr) == (1, True)
    assert np.array_equal(qube_rt.load("run.mcap").u[:50], qube_rt.run(fast=True).u[:50])


def test_ctrl_c_frees_a_simulated_run_whose_controller_hangs(start):
    Path("sway.py").write_text(SWAY)
    process = start("run", "sway.py:Sway", "--set", "hang=sleep", "--log", "run.mcap")
    until(lambda: Path("run.mcap").exists() and Path("run.mcap").stat().st_size > 10_000)
    process.send_signal(signal.SIGINT)
    finish(process)
    assert process.returncode == 130


def test_a_stop_command_during_zeroing_keeps_the_amplifier_off(plug_in, start):
    device = plug_in(real_time=1, swing=0.3, bp=0.0, coulomb=0.0, br=0.0)
    process = start("run", "--rig", "qube2", "--json")
    with qube_rt.Client(wait=60) as client:
        client.stop()
    device.bp = device.br = 6e-4
    assert json.loads(process.communicate(timeout=60)[0])["cause"] == "stop_command"
    assert device.times_enabled == 0


def test_after_a_kill_the_motor_is_taken_to_be_hot(live):
    device, process = live()
    process.kill()
    finish(process)
    device.real_time, device.bp = 0, 3e-4
    assert 0.3 < qube_rt.run("lqr", "centred.toml", duration=0.1, log=False, bus=False)["heat"][0] <= 0.5
