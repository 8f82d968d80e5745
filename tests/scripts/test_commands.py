import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from parts import qube

import qube_rt
from qube_rt.scripts.options import parse_value


def test_help_imports_nothing_heavy():
    script = "import sys, qube_rt.scripts.main; assert not {'numpy', 'numba', 'zmq'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "export" in qube("--help").stdout


def test_the_demo_shows_a_status_line_on_a_terminal(start):
    pty = pytest.importorskip("pty")
    for shadow in ("models.py", "signal.py", "json.py"):
        Path(shadow).write_text("raise SystemExit('shadowed')")
    screen, terminal = pty.openpty()
    process = start("run", "--duration", "4", stderr=terminal)
    summary = process.communicate(timeout=60)[0]
    assert process.returncode == 0
    assert "upright from" in summary
    assert b"control theta" in os.read(screen, 100_000)
    (log,) = Path("runs").iterdir()
    assert str(log) in summary
    assert qube("plot", log, "--timing", "--out", "timing.svg").returncode == 0
    assert "read to write" in Path("timing.svg").read_text(encoding="utf-8")


def test_options_reach_the_run():
    arguments = (
        "--set",
        "K=-2,35,-1.5,3",
        "--x0",
        "-0.1,0.05,0,0",
        "--reference",
        "-0.2",
        "--period",
        "0.005",
    )
    summary = json.loads(qube("run", "lqr", "--fast", "--json", *arguments).stdout)
    options = {"x0": [-0.1, 0.05, 0, 0], "reference": -0.2, "period": 0.005}
    same = qube_rt.run("lqr", fast=True, settings={"K": [-2, 35, -1.5, 3]}, **options)
    assert summary["steady_error"] == same.summary.steady_error
    assert qube_rt.load(summary["log"]).summary == same.summary


@pytest.mark.parametrize("text", ["1,-2.5", "[1, -2.5]", "1 -2.5", "[1 -2.5]", "(1,-2.5)", "1; -2.5"])
def test_lists_as_people_type_them(text):
    assert parse_value(text) == [1, -2.5]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("run", "push.py:Push", "--fast"), 1, "arm_limit"),
        (("run", "--rig", "qube2"), 1, "SDK is not installed"),
        (("run", "push.py"), 2, "push.py:Push"),
        (("run", "--set", "pump"), 2, "NAME=VALUE"),
        (("run", "--log", "push.py"), 2, "exists"),
        (("export", "push.py", "--out", "a.csv"), 2, "not a run log"),
        (("export", "push.py", "--out", "a.xlsx"), 2, ".csv, .npz, .mat"),
        (("plot", "missing.mcap"), 2, "no such file"),
        (("watch", "--wait", "0"), 2, "no run is live"),
    ],
)
def test_failures_are_a_line_and_a_status(arguments, status, message):
    Path("push.py").write_text("class Push:\n    def reset(self): ...\n    def step(self, obs): return 8\n")
    done = qube(*arguments)
    assert done.returncode == status
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2


def test_export_and_plot_keep_what_exists():
    qube_rt.run(fast=True, duration=1, log="run.mcap")
    for arguments, out in (
        (("export", "run.mcap", "--out", "run.csv"), "run.csv"),
        (("plot", "run.mcap"), "run.png"),
    ):
        Path(out).write_text("mine")
        assert (qube(*arguments).returncode, Path(out).read_text()) == (2, "mine")
        assert qube(*arguments, "--yes").returncode == 0
    assert len(Path("run.csv").read_text().splitlines()) == 101
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")


def test_from_collecting_to_scoring():
    collected = json.loads(qube("collect", "--fast", "--duration", "25", "--out", "a.mcap", "--json").stdout)
    assert collected["coverage"]["time"]["upright"] > 3
    qube("export", "a.mcap", "--out", "b.csv")
    assert "2,500 rows" in qube("import", "b.csv", "--out", "b.npz").stdout
    assert "held: as asked" in qube("fit", "physics", "a.mcap", "--hold", "bp,ks").stdout
    assert "Wrote dnn.npz" in qube("fit", "dnn", "b.npz", "--hidden", "8", "--effort", "0.01").stdout
    assert qube("fit", "physics", "a.mcap").returncode == 2  # rig.toml exists
    arguments = ("--data", "a.mcap", "b.npz", "--horizon", "5,20", "--json", "--out", "score.png")
    rows = json.loads(qube("score", "rig.toml", "dnn.npz", *arguments).stdout)
    assert [(row["model"], row["horizon"]) for row in rows][1:3] == [("rig.toml", 20), ("dnn.npz", 5)]
    assert rows[1]["theta"] < 0.01 < rows[3]["theta"]
    assert Path("score.png").exists()


@pytest.mark.parametrize("command", ["fit physics", "fit dnn", "fit koopman", "fit gp", "import"])
def test_no_result_replaces_its_own_data(command):
    Path("data.npz").write_text("precious")
    done = qube(*command.split(), "data.npz", "--out", "./data.npz", "--yes")
    assert (done.returncode, "same file" in done.stderr, Path("data.npz").read_text()) == (
        2,
        True,
        "precious",
    )
