"""qube tune: stopping it, its result and plot, and the operator."""

import json
import subprocess
from pathlib import Path

import pytest
from parts import QUBE, press_ctrl_c, qube, until

import qube_rt


@pytest.mark.parametrize(("how", "status"), [("stop", 0), ("interrupt", 130)])
def test_a_study_in_real_time_can_be_ended(start, how, status):
    process = start("tune", "pid", "--rig", "sim:disk", "--duration", 0.3, "--trials", 500, "--out", "s.json")
    until(lambda: Path("s.json").exists() and qube_rt.load_study("s.json").done)
    if how == "stop":
        with qube_rt.Client() as client:
            client.stop()
    else:
        press_ctrl_c(process)
    assert "Repeat the command" in process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert all(trial.cost for trial in qube_rt.load_study("s.json").trials)


def test_the_command_its_result_and_its_plot():
    command = (
        "tune",
        "pid",
        "--rig",
        "sim:disk",
        "--fast",
        "--param",
        "kp=1:9:0.5",
        "--duration",
        2,
        "--plot",
    )
    done = qube(*command, "p.svg", "--trials", 2)
    assert "qube run tuned-pid.json --rig sim:disk" in done.stdout
    Path("p.svg").write_text("")
    assert qube(*command, "p.svg", "--trials", 3).returncode == 0
    assert "acquisition" in Path("p.svg").read_text(encoding="utf-8")
    Path("mine.svg").write_text("")
    assert "mine.svg exists" in qube(*command, "mine.svg", "--trials", 4).stderr
    assert len(list(Path("runs").iterdir())) == 3
    assert qube("plot", "tuned-pid.json", "--out", "again.svg").returncode == 0
    assert "acquisition" in Path("again.svg").read_text(encoding="utf-8")


def test_an_operator_is_asked_again_after_a_typo_and_can_resume():
    command = ("tune", "--operator", "--param", "kp=0:10:0.1", "--trials", 4)
    first = qube(*command, input="1,5\nabc\nnan\n\n12\n999\nundo\nfail\n")
    assert (first.returncode, first.stdout.count("is not a cost")) == (0, 4)
    result = json.loads(qube(*command, "--json", input="3\n 7.5 \n").stdout)
    study = qube_rt.load_study("tuned.json")
    assert [trial.cost for trial in study.trials] == [12, None, 3, 7.5]
    assert (result["best"], result["bad"]) == (study.trials[2].values, 1)


def test_an_operators_failed_start_ends_the_study():
    done = qube("tune", "--operator", "--param", "kp=0:10", "--set", "kp=2", input="fail\nfail\n")
    assert "nothing to widen from" in done.stderr
    assert qube_rt.load_study("tuned.json").done == 1


def test_an_operators_last_answer_can_be_undone_and_an_open_pipe_is_not_waited_for():
    command = [*QUBE, "tune", "--operator", "--param", "kp=0:10", "--trials", "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(b"1\n22\nundo\n2\n")
        process.stdin.flush()
        assert process.wait(timeout=120) == 0
    assert [trial.cost for trial in qube_rt.load_study("tuned.json").trials] == [1, 2]
