"""A user's driver with the real guard, on a port that opens in one process only."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import fake_board
import psutil
import pytest
from fake_board import EXAMPLE, PORT
from parts import qube, until

import qube_rt
from qube_rt.rt_core.safety.guard import Guard

# Once the controller drives the motor, `read` does what the file `fail` says.
MINE = """
import os, time, fake_board
fake_board.install()

class Mine(Board):
    stuck = False
    def __init__(self, card, period):
        fake_board.install()
        print("a driver may print", flush=True)
        super().__init__(card, period)
    def read(self, periods):
        if abs(self.port._qube.volts) > 1.6 and os.path.exists("fail"):
            open("failing", "w").close()
            self.stuck = open("fail").read() == "raise"
            time.sleep(0 if self.stuck else 1000)
        return super().read(periods)
    def ask(self, command):
        if self.stuck:
            raise OSError("stuck")
        return super().ask(command)
    def write(self, u):
        self.stuck or super().write(u)
    def close(self):
        self.disable()  # if this fails, the port is never closed
        super().close()
"""
SOURCE = EXAMPLE.read_text(encoding="utf-8") + MINE
RIG = "board.py:Mine:centred.toml"


@pytest.fixture
def device(plug_in, monkeypatch):
    Path("board.py").write_text(SOURCE, encoding="utf-8")
    Path("centred.toml").write_text(f'card = "{PORT}"\nhoming = false')
    return fake_board.plug_in(plug_in, monkeypatch)


def script(*lines):
    Path("script.py").write_text("\n".join([SOURCE, "import qube_rt", *lines]), encoding="utf-8")
    return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)


def hang(start):
    """The command, the process of its hung loop, and its guard."""
    Path("fail").write_text("hang")
    process = start("run", "--rig", RIG)
    until(lambda: Path("failing").exists() or process.poll() is not None, timeout=200)
    assert Path("failing").exists(), process.communicate()
    (note,) = Path("state").glob("powered-*")
    return process, *(psutil.Process(pid) for pid, _ in json.loads(note.read_text())["keepers"])


def test_after_a_kill_the_guard_needs_no_file(device, start):
    process, loop, _ = hang(start)
    Path("board.py").unlink()
    loop.kill()
    assert "The motor is off" in process.communicate(timeout=60)[1]
    assert device.is_off


def test_a_class_in_a_script_is_guarded_when_it_hangs(device):
    Path("fail").write_text("hang")
    done = script("qube_rt.run(rig=qube_rt.make_rig('centred.toml', driver=Mine))")
    assert "its process was killed. The motor is off" in done.stderr
    assert device.is_off


def test_the_guard_takes_over_when_disable_and_close_fail(device):
    Path("fail").write_text("raise")
    done = qube("run", "--rig", RIG)
    assert (done.returncode != 0, "OSError: stuck (board.py, line" in done.stdout + done.stderr) == (
        True,
        True,
    )
    assert "let go of the rig without turning it off. The motor is off" in done.stderr
    assert device.is_off


def test_if_the_guard_dies_too_the_next_command_only_warns(device, start):
    process, loop, guard = hang(start)
    guard.kill()
    loop.kill()
    process.communicate(timeout=60)
    Path("board.py").write_text("open('ran', 'w')")
    assert "THE MOTOR MAY STILL BE ON" in qube("run", "--help").stderr
    assert (device.is_off, Path("ran").exists()) == (False, False)


def test_what_the_guard_cannot_use_is_refused_before_power(device):
    done = script(
        "import threading",
        "class Uncopied(Mine): lock = threading.Lock()",
        "class Unsafe(Mine):",
        "    def disable(self): 1 / 0",
        "for driver in (Uncopied, Unsafe):",
        "    try: qube_rt.run(rig=qube_rt.make_rig('centred.toml', driver=driver))",
        "    except qube_rt.QubeError as error: print(error)",
    )
    uncopied, unsafe = done.stdout.splitlines()
    assert "cannot be copied there" in uncopied
    assert "guard did not start: Unsafe.disable failed with ZeroDivisionError" in unsafe
    assert device.times_enabled == 0


def test_a_port_that_is_opened_on_import_is_refused(device, monkeypatch):
    monkeypatch.setattr("qube_rt.sessions.opening.Guard", Guard)
    Path("board.py").write_text(f"{SOURCE}\nport = serial.Serial({PORT!r}, 0)", encoding="utf-8")
    with pytest.raises(qube_rt.DeviceError, match="opens the device only in __init__"):
        qube_rt.check_driver(RIG)
    assert device.times_enabled == 0


@pytest.mark.parametrize("by_class", [False, True])
def test_gymnasium_takes_it_to_the_rigs_process(device, by_class, monkeypatch):
    rig = RIG
    if by_class:
        Path("board.py").rename("imported_board.py")
        monkeypatch.syspath_prepend(Path.cwd())
        rig = qube_rt.make_rig("centred.toml", driver=importlib.import_module("imported_board").Mine)
    with qube_rt.make_env(rig) as env:
        Path("board.py").write_text("an edit that comes before the rig's process and its guard start")
        env.reset()
        for _ in range(5):
            env.step([0.3])
        assert device.enabled
    assert device.is_off
