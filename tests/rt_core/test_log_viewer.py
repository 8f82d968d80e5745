"""Logs in the JavaScript reader that Lichtblick and Foxglove use."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from parts import FailsAt, constant

import qube_rt
from qube_rt.rt_core.log import container

TESTS = Path(__file__).parents[1]
VIEWER = TESTS / "support" / "viewer"

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (VIEWER / "node_modules").exists()),
    reason="needs Node.js, and `npm install --prefix tests/support/viewer`",
)


def read(*arguments):
    command = [shutil.which("node"), VIEWER / "read.js", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)


def messages(*arguments):
    done, topics = read(*arguments), {"run": [], "tick": [], "event": []}
    assert done.returncode == 0, done.stderr
    for topic, message in map(json.loads, done.stdout.splitlines()):
        topics[topic].append(message)
    return topics


def assert_reads(run):
    topics = messages(run.log)
    assert [header["columns"] for header in topics["run"]] == [list(run.header.columns)]
    assert [event["kind"] for event in topics["event"]] == [event.kind for event in run.events]
    for name, column in run.all_ticks.items():
        np.testing.assert_array_equal(np.array([tick[name] for tick in topics["tick"]], float), column)


def test_it_reads_every_value_and_seeks(monkeypatch):
    monkeypatch.setattr(container, "CHUNK_BYTES", 100_000)
    assert_reads(qube_rt.run(fast=True, log="run.mcap"))
    assert [tick["seq"] for tick in messages("run.mcap", 4 * 10**9, 7 * 10**9)["tick"]] == [*range(400, 701)]


def test_it_reads_what_the_logger_process_wrote():
    assert_reads(qube_rt.run(FailsAt(constant(1.0), 0.2), log="run.mcap", bus=False))


def test_it_finds_the_fault_in_the_schema_of_format_1():
    assert "event.command has no properties" in read(TESTS / "fixtures" / "log-1-cutoff-1000.mcap").stderr
