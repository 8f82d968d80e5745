"""The safety table's rows that need real processes: signals, kills, hangs and a full disk."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from parts import OWN_CONSOLE, QUBE, WINDOWS, at_its_console, free_ports, press_ctrl_c, qube, until

import qube_rt
from qube_rt.rt_core.bus.discovery import live_runs
from qube_rt.rt_core.safety.machine import Mode

posix = pytest.mark.skipif(WINDOWS, reason="Windows has no fork, and no limit on a file's size")
windows = pytest.mark.skipif(not WINDOWS, reason="for Windows' consoles and job objects")
SUSPENDED = 4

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


RUN = ("run", "sway.py:Sway", "--rig", "centred.toml", "--duration", "600", "--log", "run.mcap")


@pytest.fixture
def ready(plug_in):
    """A stand-in Qube with no watchdog, and the files for `RUN`."""
    Path("sway.py").write_text(SWAY)
    Path("centred.toml").write_text('driver = "qube2"\nhoming = false')
    return plug_in(paced=1)


@pytest.fixture
def live(ready, start):
    """That Qube, and a `qube run` that is driving it."""

    def launch(*arguments, **options):
        process = start(*RUN, *arguments, **options)
        until_driven(process)
        return ready, process

    return launch


def ticks():
    return Path("ticks").stat().st_size if Path("ticks").exists() else 0


def until_driven(process):
    until(lambda: ticks() > 20 or process.poll() is not None, timeout=200)
    assert ticks() > 20, finish(process)


def loop():
    """On Windows, the process that was started is only its launcher."""
    return psutil.Process(live_runs()[0].pid)


def helper(name):
    if name == "guard":
        (note,) = Path("state").glob("powered-*")
        return psutil.Process(json.loads(note.read_text())["keepers"][1][0])
    return [child for child in loop().children(recursive=True) if name in " ".join(child.cmdline())][-1]


def finish(process):
    """The helpers share its stderr, so this waits for them too."""
    return process.communicate(timeout=60)[1]


def test_it_swings_up_through_the_sdk(plug_in):
    device = plug_in(paced=1)
    done = qube("run", "--rig", "qube2", "--duration", "3", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["catch_time"] < 2.5
    assert device.is_off


@pytest.mark.parametrize(
    "name", ["SIGINT", "SIGBREAK"] if WINDOWS else ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP"]
)
def test_signals_stop_it_and_the_log_is_complete(live, name):
    device, process = live(start_new_session=True)
    if WINDOWS:
        at_its_console(name, process)
    else:
        for _ in range(3):  # an impatient user
            os.killpg(process.pid, getattr(signal, name))
    finish(process)
    run = qube_rt.load("run.mcap")
    assert process.returncode == 130
    assert (run.summary.cause, run.summary.detail, run.events[-1].kind) == ("interrupted", name, "end")
    assert device.is_off


@pytest.mark.parametrize("keys", [False, True])
def test_the_stop_command(live, keys):
    key = qube_rt.make_keys()["rig"]
    device, process = live(*("--key", key, "--bus", f"127.0.0.1:{free_ports()}") * keys)
    assert qube("ctl", "stop").returncode == 0
    finish(process)
    assert process.returncode == 0
    assert qube_rt.load("run.mcap").summary.cause == "stop_command"
    assert device.is_off


@pytest.mark.parametrize("watchdog", [0, 1])
def test_after_kill_9_the_guard_turns_it_off_and_the_log_is_whole(ready, live, watchdog):
    ready.has_watchdog = watchdog
    device, process = live(start_new_session=True)
    process.kill() if WINDOWS else os.killpg(process.pid, signal.SIGKILL)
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
    assert process.returncode == (signal.SIGTERM if WINDOWS else -signal.SIGKILL)
    assert device.is_off
    assert qube_rt.load("run.mcap").summary.cause == "killed"


def test_the_guard_outlives_an_editor_that_kills_the_program_and_all_its_descendants(live):
    device, process = live()
    victims = [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for victim in victims:
            with suppress(psutil.Error):
                action(victim)
    assert "The motor is off" in finish(process)
    assert device.is_off


@windows
@pytest.mark.parametrize("breakaway", [True, False])
def test_in_a_job_object_the_guard_survives_its_end_or_the_motor_stays_off(ready, start, breakaway):
    from windows_user import Job

    if os.environ.get("QUBE_RT_ALLOW_JOB"):
        pytest.skip("the tests themselves are held in a job object")
    job, process = Job(breakaway), start(*RUN, creationflags=SUSPENDED)
    job.take(process)
    if breakaway:
        until_driven(process)
        job.end()
        assert "The motor is off" in finish(process)
        assert qube_rt.load("run.mcap").summary.cause == "killed"
    else:
        assert "job object" in finish(process)
        assert (process.returncode, ready.times_enabled) == (1, 0)
    assert ready.is_off


@windows
def test_a_job_object_that_the_user_accepts_is_named_in_the_log(ready, start, monkeypatch):
    from windows_user import Job

    monkeypatch.setenv("QUBE_RT_ALLOW_JOB", "1")
    job, process = Job(breakaway=False), start(*RUN, "--duration", "0.1", creationflags=SUSPENDED)
    job.take(process)
    finish(process)
    assert "job object" in qube_rt.load("run.mcap").summary.protection


@windows
def test_closing_the_console_brakes(live):
    device, process = live()
    at_its_console("close", process)
    assert "qube guard" not in finish(process)
    run = qube_rt.load("run.mcap")
    assert (run.summary.cause, run.events[-1].kind, device.is_off) == ("interrupted", "end", True)
    assert np.count_nonzero(run.all_ticks["mode"] == Mode.BRAKING) > 10


@windows
def test_the_guard_reports_on_the_users_console(ready):
    shell = "import subprocess, sys, time; subprocess.call(sys.argv[1:]); time.sleep(200)"
    terminal = subprocess.Popen([sys.executable, "-c", shell, *QUBE, *RUN], **OWN_CONSOLE)
    try:
        until_driven(terminal)
        loop().kill()
        until(lambda: "Themotorisoff" in at_its_console("read", terminal).replace(" ", ""))
    finally:
        terminal.kill()
    assert ready.is_off


@posix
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
    victims = helper("guard"), loop()
    for victim in victims:
        victim.suspend()
    for victim in victims:
        victim.kill()
    finish(process)
    assert device.enabled
    assert device.volts != 0
    assert "without turning its motor off" in qube("plot", "absent.mcap").stderr
    assert device.is_off
    assert "earlier run" not in qube("plot", "absent.mcap").stderr


@pytest.mark.parametrize(
    ("name", "cause"), [("guard", "guard_lost"), ("log.writer", "log_failed"), ("gateway", "bus_lost")]
)
def test_a_dead_helper_stops_the_run(live, name, cause):
    device, process = live()
    helper(name).kill()
    assert cause in finish(process)
    assert process.returncode == 1
    assert device.is_off
    assert qube_rt.load("run.mcap").summary.cause == ("cut_off" if name == "log.writer" else cause)


def small_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))


@posix
def test_a_full_disk_stops_the_run_cleanly(live):
    qube_rt.run(fast=True, duration=0.1)  # so that numba has nothing to write
    device, process = live(preexec_fn=small_disk)
    errors = finish(process)
    assert process.returncode == 1
    assert "cannot write the log run.mcap" in errors
    assert "Traceback" not in errors
    assert device.is_off
    assert len(qube_rt.load("run.mcap").t) > 50


@posix
def test_a_full_disk_in_virtual_time():
    qube_rt.run(fast=True, duration=0.1)
    done = qube("run", "--fast", "--log", "run.mcap", preexec_fn=small_disk)
    assert (done.returncode, "cannot write the log" in done.stderr) == (1, True)
    assert np.array_equal(qube_rt.load("run.mcap").u[:50], qube_rt.run(fast=True).u[:50])


def test_ctrl_c_frees_a_simulated_run_whose_controller_hangs(start):
    Path("sway.py").write_text(SWAY)
    process = start("run", "sway.py:Sway", "--set", "hang=sleep", "--log", "run.mcap")
    until(lambda: Path("run.mcap").exists() and Path("run.mcap").stat().st_size > 10_000)
    press_ctrl_c(process)
    finish(process)
    assert process.returncode == 130


def test_a_stop_command_during_zeroing_keeps_the_amplifier_off(plug_in, start):
    device = plug_in(paced=1, swing=0.3, bp=0.0, coulomb=0.0, br=0.0)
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
    device.paced, device.bp = 0, 3e-4
    assert 0.3 < qube_rt.run("lqr", "centred.toml", duration=0.1, log=False, bus=False)["heat"][0] <= 0.5
