"""A driver is one file and one line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from parts import constant

import qube_rt
from qube_rt.drivers.kind import turn_off_motors_left_on
from qube_rt.rt_core.io.files import state_file
from qube_rt.rt_core.registry import DRIVERS

BOARD = """
from qube_rt import InputError
from qube_rt.drivers.kind import DriverKind
from qube_rt.rt_core.protocols import Reading
from qube_rt.rt_core.timing.pacing import VirtualPacer

opened, cut = [], []

class Disk:
    checking, swing = False, 0.0
    def __init__(self, period, sign):
        self.period, self.sign, self.on, self.closed = period, sign, False, False
        self.angle = self.rate = self.u = 0.0
    def enable(self):
        self.on = True
        return False
    def read(self, periods):
        current = (self.u - 0.042 * self.rate) / 8.4
        self.rate += self.period * 0.042 * current / 2.09e-5
        self.angle += self.period * self.rate
        return Reading((self.sign * self.angle,), current, self.period)
    def write(self, u):
        self.u = u if self.on else 0.0
    def disable(self):
        self.on, self.u = False, 0.0
    def close(self):
        self.disable()
        self.closed = True
    def move_zero(self, angle):
        self.angle -= angle

class Board(DriverKind):
    latency, card_in_name, protection = 0.002, True, "the board's time-out"
    parameters = {"dead_band": 0.0, "coulomb": 0.0}
    def rig_names(self):
        return {"board": "disk"}
    def check_rig(self, rig):
        if rig.limits.voltage > 9:
            raise InputError("the board gives 9 V")
    def open(self, rig, period):
        opened.append(Disk(period, -1 if rig.card == "miswired" else 1))
        return opened[-1], VirtualPacer()

class Guarded(Board):
    power_switch = "a_board:power_switch"

def power_switch(*card):
    return lambda: cut.append(card)
"""


@pytest.fixture(autouse=True)
def board(tmp_path, monkeypatch):
    Path("a_board.py").write_text(BOARD)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(DRIVERS, "homes", dict(DRIVERS.homes))
    DRIVERS.register("board", "a_board:Board")
    yield
    sys.modules.pop("a_board", None)


def test_it_runs_with_what_it_declares():
    run = qube_rt.run("pid", "board:7", duration=3, reference=0.5, log="a.mcap", bus=False)
    assert run.ok
    assert run.x[-1, 0] == pytest.approx(0.5, abs=0.02)
    assert [event.detail for event in run.events if event.kind == "powered"] == ["the board's time-out"]
    (device,) = sys.modules["a_board"].opened
    assert (device.on, device.closed) == (False, True)
    assert (qube_rt.load("a.mcap").header.driver, qube_rt.replay("a.mcap").same) == ("board", True)
    rig = qube_rt.make_rig("board:7")
    assert (rig.plant, rig.card, rig.latency, rig.parameters["coulomb"]) == ("disk", "7", 0.002, 0)


def test_it_gets_its_own_checks_and_the_start_up():
    with pytest.raises(qube_rt.InputError, match="gives 9 V"):
        qube_rt.make_rig("board:7", limits={"voltage": 12})
    with pytest.raises(qube_rt.InputError, match="board:PORT"):
        qube_rt.make_rig("bored")
    with pytest.raises(qube_rt.DeviceError, match="reversed"):
        qube_rt.run("pid", "board:miswired", log=False, bus=False)


def test_a_motor_left_on_is_turned_off_by_its_own_driver():
    DRIVERS.register("guarded", "a_board:Guarded")
    note = state_file("powered", "guarded 7")
    note.write_text(
        json.dumps({"switch": "a_board:power_switch", "arguments": ["guarded", "7"], "keepers": []})
    )
    turn_off_motors_left_on()
    assert (sys.modules["a_board"].cut, note.exists()) == ([("guarded", "7")], False)


def test_a_simulated_run_imports_no_other_driver():
    script = (
        "import sys, qube_rt; qube_rt.run('pid', 'sim:disk', fast=True, duration=0.1); print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "qube_rt.drivers.simulator" in modules
    assert "drivers.quanser" not in modules
    assert "drivers.bridge" not in modules


def test_the_simulator_offers_every_registered_plant():
    run = qube_rt.run(constant(1.0), "sim:umlauft", fast=True, duration=0.5)
    assert (run.ok, run.plant.name) == (True, "umlauft")
    assert run.x[-1, 0] > 0.1
