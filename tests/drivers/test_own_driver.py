"""A user's driver in one file, in virtual time. test_own_driver_guard.py has what needs real processes."""

import json
import math
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import fake_board
import pytest
import serial
from fake_board import EXAMPLE, PORT

import qube_rt
from qube_rt.drivers import own
from qube_rt.drivers.kind import OWN_DRIVERS, turn_off_motors_left_on
from qube_rt.rt_core.io.files import state_file
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.io.user_code import load_object

QUIET = {"log": False, "bus": False}
CENTRED = "board.py:Mine:centred.toml"
FIRST_LINE = len(EXAMPLE.read_text(encoding="utf-8").splitlines()) + 1  # that of `class Mine`


def write(*body, path="board.py"):
    """The example, and a subclass with these lines. Running the file leaves a trace."""
    lines = ["class Mine(Board):", *(f"    {line}" for line in body or ["pass"]), "open('ran', 'w').close()"]
    Path(path).write_text(EXAMPLE.read_text(encoding="utf-8") + "\n".join(lines), encoding="utf-8")


@pytest.fixture
def plug(plug_in, monkeypatch):
    Path("centred.toml").write_text(f'card = "{PORT}"\nhoming = false')
    write()
    return lambda **settings: fake_board.plug_in(plug_in, monkeypatch, **settings)


@pytest.fixture
def device(plug):
    return plug()


def is_free():
    serial.Serial(PORT, 0).close()
    return True


def test_it_is_zeroed_and_homed_and_swings_up(plug):
    device = plug(arm_offset=12345, swing_offset=-777, off_centre=0.3)
    run = qube_rt.run(rig=f"board.py:Mine:{PORT}", duration=4, **QUIET)
    assert (run.ok, run.summary.catch_time < 2, run.header.driver) == (True, True, "board.Mine")
    assert run.all_ticks["theta_raw"][-1] == pytest.approx(-device.arm - 0.3, abs=0.03)
    assert (device.is_off, is_free()) == (True, True)


def test_a_class_takes_a_rig_file_and_the_disk_is_not_homed(plug):
    device = plug(disk=1)
    write("plant, latency = 'disk', 0.002", *reading("q[:1]"))
    Path("slow.toml").write_text(f'card = "{PORT}"\n[limits]\nvoltage = 2')
    rig = qube_rt.make_rig("slow.toml", driver=load_object("board.py:Mine"))
    assert (rig.plant, rig.latency, rig.card) == ("disk", 0.002, PORT)
    run = qube_rt.run("pid", rig, duration=2, reference=3, **QUIET)
    assert (run.ok, device.peak_volts) == (True, 2)
    assert run.x[-1, 0] == pytest.approx(3, abs=0.1)
    assert device.t < 6


class Link:
    """A torque-driven link, with no arguments and no stand-in."""

    plant, sign = "link", 1
    angle = rate = u = on = 0.0

    def enable(self):
        self.on = 1.0

    def read(self, periods):
        self.rate += 0.01 * (self.on * self.u - 4.905 * math.sin(self.angle) - 2 * self.rate)
        self.angle += 0.01 * self.rate
        return qube_rt.Reading([self.sign * self.angle], 0, 0.01)

    def write(self, u):
        self.u = u

    def disable(self):
        self.on = 0.0

    close = disable


def test_it_serves_the_link_too(device, monkeypatch):
    monkeypatch.setattr(own.OwnDriver, "packed", lambda self: "unused")
    assert qube_rt.check_driver(Link)
    run = qube_rt.run("pid", Link, duration=8, reference=0.5, **QUIET)
    assert (run.ok, run.x[-1, 0]) == (True, pytest.approx(0.5, abs=0.03))
    with pytest.raises(qube_rt.DeviceError, match="reversed"):
        qube_rt.run("pid", type("Reversed", (Link,), {"sign": -1}), **QUIET)


def test_the_other_jobs_take_it(device):
    study = qube_rt.tune("swingup", CENTRED, trials=2, duration=3, log=False)
    assert study.done == 2
    assert qube_rt.evaluate("swingup", CENTRED, task="swingup", trials=1)[0].success == 1
    assert qube_rt.train_et_irl(CENTRED, duration=60, **QUIET).origin["driver"] == "board.Mine"
    assert device.is_off


def test_the_doctors_file_loads_no_code(device):
    found = qube_rt.doctor(f"board.py:Mine:{PORT}", yes=True, out="measured.toml")
    assert [check.name for check in found.failures] == ["watchdog"]  # the board has none
    Path("ran").unlink()
    with pytest.raises(qube_rt.InputError, match=r"never loads code.*FILE\.py:Class:measured\.toml"):
        qube_rt.run(rig="measured.toml")
    assert qube_rt.make_rig("sim:measured.toml").parameters == found.rig.parameters
    assert qube_rt.make_rig("qube2:measured.toml").card == "0"
    assert not Path("ran").exists()
    assert qube_rt.make_rig("board.py:Mine:measured.toml") == found.rig


def test_its_logs_serve_without_the_file(device):
    qube_rt.collect(CENTRED, duration=12, log="data.mcap", bus=False)
    Path("ran").unlink()
    Path("board.py").rename("elsewhere.py")
    OWN_DRIVERS.clear()
    assert qube_rt.load("data.mcap").plot()
    assert qube_rt.replay("data.mcap").same
    qube_rt.fit_physics("data.mcap").save("fitted.toml")
    fitted = qube_rt.make_rig("fitted.toml")
    assert (fitted.simulated, fitted.parameters["Rm"]) == (True, pytest.approx(device.Rm, rel=0.1))
    assert not Path("ran").exists()
    assert qube_rt.make_rig("elsewhere.py:Mine:fitted.toml").card == PORT


@pytest.mark.parametrize("driver", ["board.py:Mine", "board.Mine", "board.Mine:COM7", "acme", "acme:COM7"])
def test_a_rig_file_never_loads_a_driver_but_an_entry_point_may(device, driver, monkeypatch):
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[qube_rt.drivers]\nacme = acme_board:Mine\n")
    write(path="acme_board.py")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("rig.toml").write_text(f'driver = "{driver}"\nlatency = 0.004')
    with pytest.raises(qube_rt.InputError, match="never loads code"):
        qube_rt.make_rig("rig.toml")
    assert not Path("ran").exists()
    rig = qube_rt.make_rig(f"acme:{PORT}:rig.toml")
    del sys.modules["acme_board"]
    assert (rig.driver, rig.card, rig.latency) == ("acme_board.Mine", PORT, 0.004)


def test_an_abandoned_motor_gives_a_warning_and_runs_no_code(device, caplog):
    qube_rt.make_rig(CENTRED)
    note = state_file("powered", "board.Mine COM7")
    for switch in (own.OwnDriver.power_switch, "os:mkdir"):
        caplog.clear()
        note.write_text(json.dumps({"switch": switch, "arguments": ["made"], "keepers": []}))
        turn_off_motors_left_on()
        assert "MAY STILL BE ON" in caplog.text
        assert (note.exists(), Path("made").exists(), device.writes) == (False, False, 0)


def test_two_drivers_of_one_name_stay_apart_and_an_edit_takes_effect(device):
    Path("other").mkdir()
    write("def __init__(self, card): 1 / 0", path="other/board.py")
    first, second = qube_rt.make_rig(CENTRED), qube_rt.make_rig(f"other/{CENTRED}")
    assert qube_rt.run(rig=first, duration=0.1, **QUIET).ok
    with pytest.raises(qube_rt.DeviceError, match="ZeroDivisionError"):
        qube_rt.run(rig=second, **QUIET)
    write(path="other/board.py")
    assert qube_rt.run(rig=f"other/{CENTRED}", duration=0.1, **QUIET).ok


def named(message, line):
    return f"(?=.*{re.escape(message)})(?=.*board.py, line {FIRST_LINE + line}\\))"


@pytest.mark.parametrize(
    ("body", "message", "line"),
    [
        ("def read(self periods): pass", "SyntaxError", 1),
        ("x = undefined", "NameError", 1),
        ("disable = None", "lacks `def disable(self)`", 0),
        ("def read(self): pass", "def read(self, periods)", 1),
        ("async def disable(self): pass", "plain `def disable(self)`", 1),
        ("def __init__(self, port): pass", "only card, period, rig", 1),
        ("def __init__(self): pass", "cannot open 'COM7'", 0),
        ("plant = 'disc'", "Did you mean 'disk'", 0),
        ("latency = 3", "latency", 0),
    ],
)
def test_a_mistake_in_the_class_is_named_with_its_line(device, body, message, line):
    write(body)
    with pytest.raises(qube_rt.InputError, match=named(message, line)):
        qube_rt.make_rig(CENTRED)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("board.py", "say what to take"),
        ("board.py:Mien:COM7", "Did you mean 'Mine'"),
        ("board.py:Mine", "needs its `card`"),
        ("board.py:math", "must be a class"),
        ("bored.py:Mine", "no such file"),
        (Link(), "a driver's class"),
    ],
)
def test_a_bad_name_says_why(device, spec, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.make_rig(spec)


BAD_READINGS = {
    "None": "must return Reading",
    "0.0, 0.0": "must return Reading",
    "(0.0,), 0.0, 0.01": "angles needs 2 numbers",
    "(0.0, math.nan), 0.0, 0.01": "alpha must be a finite number",
    "('0', '0'), 0.0, 0.01": "theta must be a finite number",
    "(0, 0), None, 0.01": "current, in A, must be a finite number",
    "(0, 0), 120, 0.01": "current, in A, must be from",
    "(0, 0), 0, 0": "dt, in s, must be at least",
    "(0, 0), 0, 0.01, 'fine'": "Status",
}


@pytest.mark.parametrize(("value", "message"), [*BAD_READINGS.items(), ("(0, 0), 0, 10", "1e+03 times")])
def test_a_bad_reading_is_named_before_power(device, value, message):
    write(f"def read(self, periods): return {value}")
    with pytest.raises(qube_rt.DeviceError, match=named(message, 1)):
        qube_rt.run(rig=CENTRED, **QUIET)
    assert (device.times_enabled, is_free()) == (0, True)


def test_a_slow_driver_is_refused_before_power(device):
    write("def write(self, u): self.port._qube.pass_time(0.009)")
    with pytest.raises(qube_rt.DeviceError, match=r"9\.0 ms to read and write"):
        qube_rt.run(rig=CENTRED, **QUIET)
    assert device.times_enabled == 0


@pytest.mark.parametrize(
    ("method", "failure"),
    [
        *((method, "raise SystemExit") for method in ("read", "write")),
        *(("read", f"return {value}") for value in [*BAD_READINGS, "(201.0, 0.0), 0.0, 0.01"]),
    ],
)
def test_a_failure_in_mid_run_turns_the_motor_off(device, method, failure):
    write(
        f"def {method}(self, x):",
        f"    if abs(self.port._qube.volts) > 2: {failure}",
        f"    return super().{method}(x)",
    )
    run = qube_rt.run(rig=CENTRED, **QUIET)
    assert (run.summary.cause, "board.py, line" in run.summary.detail) == ("device_lost", True)
    assert (device.enabled, is_free()) == (0, True)


@pytest.mark.parametrize("method", ["__init__", "enable", "disable"])
def test_a_failure_to_switch_is_named(device, method):
    arguments = "card, 0.01" * (method == "__init__")
    write(f"def {method}(self, card=0):", f"    super().{method}({arguments})", "    1 / 0")
    with pytest.raises(qube_rt.DeviceError, match=named(f"Mine.{method} failed with ZeroDivisionError", 3)):
        qube_rt.run(rig=CENTRED, **QUIET)
    assert (device.is_off, is_free()) == (True, True)


def test_the_manuals_class_and_rig_file_work(device):
    page = (EXAMPLE.parents[1] / "docs" / "drivers.md").read_text(encoding="utf-8")
    code, rig = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    Path("board.py").write_text(code)
    Path("rig.toml").write_text(rig.replace("COM3", PORT), encoding="utf-8")
    assert qube_rt.check_driver("board.py:Board:rig.toml")
    assert qube_rt.run(rig="board.py:Board:rig.toml", duration=8, **QUIET).summary.catch_time < 7


def test_a_failure_to_close_loses_no_run(device, caplog):
    write("def close(self): super().close(), 1 / 0")
    assert qube_rt.run(rig=CENTRED, duration=0.1, **QUIET).ok
    assert re.search(named("Mine.close failed", 1), caplog.text)


@pytest.mark.parametrize(("fault", "part"), [("motor", "motor"), ("arm", "arm"), ("swing", "pendulum")])
def test_a_reversed_sign_is_caught_and_its_remedy_works(plug, fault, part):
    device = plug(**{f"{fault}_sign": -1})
    with pytest.raises(qube_rt.DeviceError, match=rf'reversed = \["{part}"\]') as caught:
        qube_rt.run(rig=CENTRED, **QUIET)
    assert device.peak_volts <= 1.5
    Path("reversed.toml").write_text(str(caught.value).partition("\n")[2] + "\nhoming = false")
    assert qube_rt.run(rig="board.py:Mine:reversed.toml", duration=4, **QUIET).summary.catch_time < 3


def reading(angles="q", status=0):
    return (
        "def read(self, n):",
        "    q, i, dt, _ = super().read(n)",
        f"    return {angles}, i, dt, {status}",
    )


@pytest.mark.parametrize(
    ("body", "check"),
    [
        (["def disable(self): pass"], "disable"),
        (["def write(self, u): super().write(-u)"], "signs"),
        (["def write(self, u): pass"], "encoders"),
        (reading(angles="[4 * angle for angle in q]"), "scale"),
        (reading(status=1), "status"),
        (["def close(self): Mine.kept = self"], "close"),
    ],
)
def test_check_driver_finds(device, body, check, caplog, monkeypatch):
    monkeypatch.setattr(
        "qube_rt.sessions.opening.Guard", Mock()
    )  # the usual one insists that `disable` works
    write(*body)
    with pytest.raises(qube_rt.DeviceError, match=f"failed the check `{check}`"):
        qube_rt.check_driver(CENTRED)
    assert "WILL MOVE THE MOTOR" in caplog.text
    assert (device.volts, device.peak_volts <= 1.5) == (0, True)


def test_the_guard_raises_the_alarm_if_the_driver_hangs_there_too(device, monkeypatch):
    write("def disable(self):", "    while self.port._qube.interrupts: __import__('time').sleep(0.01)")
    rig = qube_rt.make_rig(CENTRED)
    cut = own.power_switch(
        "", "", packed=OWN_DRIVERS[rig.driver].packed(), plant="", rig=rig_toml(rig), period=0.01
    )
    device.volts = 3
    cut()
    assert device.volts == 0  # though this `disable` does nothing
    monkeypatch.setattr(own, "CUT_TIMEOUT", 0.1)
    device.interrupts = 1
    with pytest.raises(qube_rt.DeviceError, match="took over"):
        cut()
    device.interrupts = 0
