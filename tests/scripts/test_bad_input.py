"""Oversized and senseless values get a short error that names the cause."""

import json
import math
import shlex
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner

import qube_rt
from qube_rt.scripts.main import app

FIXTURES = Path(__file__).parents[1] / "fixtures"
HUGE, NESTED = "9" * 400, "[" * 4000 + "]" * 4000
VALUES = {
    "huge": (HUGE, "finite number"),
    "huge entry": (f"1,{HUGE}", "finite number"),
    "unprintable": ("0x" + "f" * 5000, "finite number"),
    "long sum": ("1+" * 20_000 + "1", "too long"),
    "long negation": ("-" * 20_000 + "1", "too long"),
    "nested": ("[" * 150 + "]" * 150, "deeply nested"),
    "long list": ("1," * 20_000 + "1", "must be a finite number|needs 4 numbers"),
}


def refused(words, job, *arguments, **options):
    with pytest.raises(qube_rt.InputError, match=words) as error:
        job(*arguments, **options)
    assert len(str(error.value)) < 500


def invoke(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize(
    "command", ["run pid --fast --set kp=", "run et-irl --fast --set bounds=", "run --fast --x0="]
)
def test_oversized_values(command, kind):
    refused(VALUES[kind][1], invoke, command + VALUES[kind][0])


@pytest.mark.parametrize("digits", [400, 5000])
def test_huge_integers_in_python(digits):
    huge = 10**digits
    refused("finite number", qube_rt.run, "lqr", settings={"K": [huge, 1, 1, 1]})
    refused("finite number", qube_rt.run, duration=huge)
    refused("whole number", qube_rt.run, seed=huge)
    refused("the range of kp", qube_rt.Study, {"kp": (0, huge)})


@pytest.mark.parametrize("text", [HUGE, NESTED], ids=["huge", "nested"])
def test_damaged_studies(text):
    study = json.loads((FIXTURES / "study-1.json").read_text())
    values = study["trials"][0]["values"]
    values[next(iter(values))] = "here"
    Path("study.json").write_text(json.dumps(study).replace('"here"', text))
    refused("damaged", qube_rt.load_study, "study.json")


def test_a_nested_key_file():
    Path("rig.key").write_text(f'{{"extra": {NESTED}}}')
    refused("damaged", qube_rt.run, key="rig.key")


def test_damaged_log_headers():
    Path("mine.py").write_text(
        f"# {NESTED}\nclass H:\n  def reset(self): ...\n  def step(self, obs): return 0"
    )
    qube_rt.run("mine.py:H", fast=True, duration=0.1, log="a.mcap")
    log = Path("a.mcap").read_bytes()
    for old, new in ((b'"period":0.01', b'"period":1e09'), (b'"source":"# [', b'"source":   [')):
        assert old in log
        Path("b.mcap").write_bytes(log.replace(old, new))
        refused("make no sense|recursion", qube_rt.load, "b.mcap")


@pytest.mark.parametrize("period", ["1e9", "nan", "[1]"])
def test_senseless_periods(period):
    refused("period", invoke, f"eval --period {period}")
    value = [1] if period == "[1]" else float(period)
    refused("period", qube_rt.Batch, [qube_rt.make_rig()], value)
    refused("period", qube_rt.make_vector_env, 2, period=value)
    for job in (qube_rt.run, qube_rt.collect, qube_rt.tune, qube_rt.train_et_irl, qube_rt.linearize):
        refused("period", job, period=value)


@pytest.mark.parametrize("seconds", [math.nan, -1, 1e300])
def test_senseless_waits(seconds):
    refused("the wait", invoke, f"watch --wait {seconds}")
    key = qube_rt.make_keys()["watcher"]
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        qube_rt.Client(f"127.0.0.1:{silent.getsockname()[1]}", key=key) as client,
    ):
        refused("the time-out", client.receive, seconds)
        refused("the time-out", client.status, seconds)
