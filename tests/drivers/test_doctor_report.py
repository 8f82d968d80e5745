"""The doctor's report: it is true, it is written however the checks end, and it names nobody."""

import getpass
import json
import math
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_bridge import RIG, BridgePacer
from parts import qube

import qube_rt
from qube_rt.drivers.doctor import report as reporting
from qube_rt.drivers.doctor.report import anonymous
from qube_rt.drivers.quanser.driver import QuanserQube
from qube_rt.rt_core.loop import Loop


def read():
    return json.loads(Path("report.json").read_text(encoding="utf-8"), parse_constant=pytest.fail)


def examine(rig="qube2", **options):
    qube_rt.doctor(rig, yes=True, report="report.json", **options)
    return read()


def column(report, name, check=None):
    tables = [table for table in report["samples"] if check in (None, table["check"])]
    return np.array([value for table in tables for value in table[name]], dtype=float)


def failed(report):
    return [check["name"] for check in report["checks"] if check["outcome"] == "fail"]


def at_tick(monkeypatch, tick, action):
    ticks, sense = iter(range(1, 10**6)), Loop.sense

    def sense_after_action(loop):
        if next(ticks) == tick:
            action()
        return sense(loop)

    monkeypatch.setattr(Loop, "sense", sense_after_action)


def test_it_holds_what_the_card_gave_and_got_and_is_written_only_with_the_motor_off(plug_in, monkeypatch):
    device = plug_in(has_watchdog=1, arm_offset=70_000, swing_offset=-300)
    seen, write, replacing = [], QuanserQube.write, reporting.replacing

    def noting_write(driver, u):
        before = [*device.counts(), -device.current]
        write(driver, u)
        seen.append([*before, -device.volts])

    monkeypatch.setattr(QuanserQube, "write", noting_write)
    monkeypatch.setattr(reporting, "replacing", lambda path: replacing(path) if device.is_off else 1 / 0)
    found = qube_rt.doctor("qube2", yes=True, report="report.json")
    report = read()
    assert (report["format"], report["ended"], report["errors"]) == (1, "finished", [])
    assert (report["checks"], report["measured"]) == ([vars(check) for check in found.checks], found.measured)
    assert report["versions"]["numpy"] == np.__version__
    assert any("will now move" in message for message in report["messages"])
    Path("rig.toml").write_text("\n".join(report["rig"]))
    assert qube_rt.make_rig("rig.toml") == qube_rt.make_rig("qube2")

    checks = list(dict.fromkeys(table["check"] for table in report["samples"]))
    assert checks == ["timing", "encoders", "latency", "watchdog", "arm centre"]
    rows = np.transpose([column(report, name) for name in ("arm_count", "pendulum_count", "current", "u")])
    silent = np.isnan(rows[:, -1])
    assert rows[~silent] == pytest.approx(np.array(seen))
    assert silent.sum() == np.isnan(column(report, "u", "watchdog")).sum() == pytest.approx(20, abs=1)
    assert set(column(report, "flags", "watchdog")) == {0, 8}
    assert [set(column(report, "powered", check)) for check in ("timing", "latency")] == [{0}, {1}]
    for name in ("t", "read_at"):
        assert np.diff(column(report, name, "timing")) == pytest.approx(0.01, abs=1e-6)


def test_over_the_bridge_the_samples_give_the_timing_that_was_judged(plug_in_bridge, monkeypatch):
    monkeypatch.setattr(BridgePacer, "name", "host")
    plug_in_bridge(motor_sign=-1)
    report = examine(RIG)
    busy = column(report, "written_at", "timing") - column(report, "read_at", "timing")
    assert np.median(busy) == pytest.approx(report["measured"]["read_to_write"], abs=1e-6)
    assert (np.median(busy) > 1e-4, failed(report)) == (True, ["signs"])


@pytest.mark.parametrize(
    ("fault", "check", "behind"),
    [({"absent": 1}, "card", "HILError"), ({"unplug_at": 8}, "latency", "lost")],
)
def test_no_card_or_a_lost_one(plug_in, fault, check, behind):
    plug_in(**fault)
    report = examine()
    assert (report["ended"], failed(report)) == ("finished", [check])
    assert any(behind in error["error"] for error in report["errors"])
    assert (len(column(report, "u", "latency")) > 200) == (check == "latency")


def test_the_reason_why_the_sdk_does_not_load_is_kept(monkeypatch):
    monkeypatch.setitem(sys.modules, "quanser.hardware", None)
    report = examine()
    assert (failed(report), report["samples"]) == (["SDK"], [])
    assert "ModuleNotFoundError" in report["errors"][-1]["error"]


@pytest.mark.parametrize(
    ("action", "error", "ended"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, "interrupted"),
        (lambda: 1 / 0, ZeroDivisionError, "error"),
    ],
)
def test_a_movement_that_is_cut_short_keeps_its_samples(plug_in, monkeypatch, action, error, ended):
    device = plug_in()
    at_tick(monkeypatch, 400, action)
    with pytest.raises(error):
        examine()
    report = read()
    assert (report["ended"], report["checks"][-1]["name"], device.is_off) == (ended, "signs", True)
    assert error.__name__ in report["errors"][0]["error"]
    assert any(line.endswith("in perform") for line in report["errors"][0]["traceback"])
    assert column(report, "powered").sum() >= 400


def test_a_crash_leaves_the_checks_so_far():
    script = (
        "import os, qube_rt; qube_rt.doctor('sim:disk', yes=True, fast=True, report='report.json', "
        "show=lambda check: check.name == 'signs' and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    report = read()
    assert (report["ended"], report["checks"][-1]["name"]) == ("unfinished", "signs")
    assert column(report, "u", "encoders").max() == 1


def test_a_disk_that_fills_costs_neither_the_rig_file_nor_the_report_so_far(monkeypatch):
    def fill_up(check):
        monkeypatch.setattr(Path, "write_bytes", lambda path, data: Path("no/room" if data else path).touch())

    with pytest.raises(OSError, match="room"):
        examine("sim:disk", fast=True, out="rig.toml", show=fill_up)
    assert (read()["ended"], Path("rig.toml").exists()) == ("unfinished", True)


@pytest.fixture
def alice(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "Alice Müller"))
    monkeypatch.setattr(getpass, "getuser", lambda: "am42")
    monkeypatch.setattr(socket, "gethostname", lambda: "bench-7.lab.example")


@pytest.mark.usefixtures("alice")
def test_it_names_nobody(plug_in, monkeypatch, tmp_path):
    def fail():
        raise RuntimeError(f"AM42@bench-7 cannot read {Path.home() / 'thesis' / 'a.dll'} \udcff")

    monkeypatch.setattr("qube_rt.drivers.bridge.port.ports_found", str)  # Wine cannot list ports
    port = str(Path.home() / "thesis" / "port")
    examine(qube_rt.make_rig("serial:COM3", card=port))
    texts = [Path("report.json").read_text(encoding="utf-8")]
    assert failed(read()) == ["card"]
    plug_in()
    at_tick(monkeypatch, 5, fail)
    with pytest.raises(RuntimeError):
        examine(overwrite=True)
    assert read()["errors"][0]["error"] == "RuntimeError: USER@HOST cannot read .../a.dll ?"
    texts.append(Path("report.json").read_text(encoding="utf-8"))
    for private in ("alice", "am42", "bench-7", "thesis", tmp_path.name, "site-packages"):
        assert private not in " ".join(texts).lower()


@pytest.mark.usefixtures("alice")
def test_any_path_loses_its_folders():
    generator = random.Random(0)
    for _ in range(300):
        root, slash = generator.choice(
            [("/", "/"), ("~/", "/"), ("C:\\", "\\"), ("d:/", "/"), ("C:\\\\", "\\\\"), ("\\\\", "\\")]
        )
        folders = generator.choices(["Bob Smith", "Smith, Bob", "BOB~1", "o'bob", ".bob", "böb (2)"], k=3)
        before = generator.choice(["", "in ", "('", "sim:", "file="])
        assert anonymous(f"{before}{root}{slash.join(folders)}{slash}a.dll: no") == f"{before}.../a.dll: no"
    assert anonymous(str(Path.home())) == ".../USER"
    assert anonymous("0@tcpip://10.1.2.3:18921") == "0@tcpip://HOST:18921"
    for harmless in (
        "/dev/serial/by-id/usb-Uno",
        "0@tcpip://localhost:18921",
        "2 rad/s (docs/a.md), V / Rm / 2",
    ):
        assert anonymous(harmless) == harmless


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"report": "taken.json"}, "exists"),
        ({"report": "nowhere/a.json"}, "no folder"),
        ({"report": "a.toml"}, "must end in .json"),
        ({"report": True}, "file's name"),
        ({"report": "a.json", "out": "./a.json"}, "same file"),
        ({"report": "taken.json", "rig": "qube2:taken.json", "overwrite": True}, "same file"),
        ({"report": "taken.json", "period": math.nan, "overwrite": True}, "period"),
    ],
)
def test_a_bad_destination_is_refused_before_the_motor_is_on(plug_in, options, message):
    device = plug_in()
    Path("taken.json").write_text("latency = 0.002")
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.doctor(**{"rig": "qube2", "yes": True} | options)
    assert (device.times_enabled, Path("taken.json").read_text()) == (0, "latency = 0.002")


def test_the_command():
    Path("report.json").write_text('[[simulation.faults]]\nkind = "reversed_arm"')
    Path("bad.toml").write_text(Path("report.json").read_text())
    arguments = ("doctor", "--fast", "--report", "report.json")
    assert "same file" in qube(*arguments, "--rig", "report.json", "--yes").stderr
    assert "exists" in qube(*arguments).stderr
    done = qube(*arguments, "--rig", "bad.toml", "--yes")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "Wrote the report report.json.")
    assert failed(read()) == ["signs"]
