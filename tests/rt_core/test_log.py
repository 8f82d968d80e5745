import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from mcap.reader import make_reader
from parts import FailsAt, Law, constant

import qube_rt
from qube_rt.rt_core.log import recorder as record
from qube_rt.rt_core.log.compact import CompactCopy

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def run():
    return qube_rt.run(fast=True, duration=2, seed=3, reference="sine:0.3,1", log="run.mcap")


def assert_same(first, second):
    assert first.summary == second.summary
    assert first.events == second.events
    np.testing.assert_equal(first.all_ticks, second.all_ticks)


def test_a_log_gives_back_the_run_exactly(run):
    assert_same(qube_rt.load("run.mcap"), run)


def test_nan_requests_and_causes_survive():
    run = qube_rt.run(FailsAt(constant(1.0), 0.2), fast=True, log="run.mcap")
    assert np.isnan(run["u_request"][20])
    assert_same(qube_rt.load("run.mcap"), run)


def test_the_summary_is_the_same_without_keeping_ticks():
    assert qube_rt.run(fast=True, keep=False).summary == qube_rt.run(fast=True).summary


def test_the_same_seed_gives_the_same_bytes():
    noise = Law(lambda obs: np.random.normal())
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        qube_rt.run(noise, fast=True, duration=1, seed=seed, log=name)
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


def test_the_header_is_enough_to_repeat_the_run():
    rig = qube_rt.make_rig(vary=5, simulation={"pushes": [{"at": 1.5, "torque": 0.01}]})
    first = qube_rt.run("swingup", rig, fast=True, seed=4, reference="square:0.4", settings={"R": 2}, log="a")
    header = qube_rt.load("a").header
    Path("rig.toml").write_text(header.rig)
    settings = header.controller["settings"] | {"R": header.controller["balance"]["settings"]["R"]}
    options = {"x0": header.x0, "reference": header.reference["spec"], "settings": settings}
    assert_same(qube_rt.run(header.controller["name"], "rig.toml", fast=True, **options), first)


def test_a_users_source_is_kept():
    source = "GAIN = 2\nclass Mine:\n    def reset(self): ...\n    def step(self, obs): return GAIN\n"
    Path("mine.py").write_text(source)
    qube_rt.run("mine.py:Mine", fast=True, duration=0.1, log="a")
    assert qube_rt.load("a").header.controller["source"] == source


def test_the_mcap_package_reads_it(run):
    with Path("run.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == len(run.all_ticks["t"]) + 4
        ticks = list(reader.iter_messages(["tick"]))
    schema, _, message = ticks[100]
    assert set(json.loads(schema.data)["properties"]) == set(json.loads(message.data))
    assert (json.loads(message.data)["u"], message.log_time) == (run.u[100], 10**9)


def test_a_plain_log_cut_anywhere_gives_every_whole_tick(monkeypatch):
    monkeypatch.setattr(CompactCopy, "replace", lambda *_: None)
    run = qube_rt.run(fast=True, duration=2, seed=3, log="run.mcap")
    data = Path("run.mcap").read_bytes()
    first_tick = data.index(b'{"seq":0,"t":0.0,"theta"')
    for size in np.random.default_rng(0).integers(first_tick, len(data) - 3000, 60):
        Path("cut.mcap").write_bytes(data[:size])
        cut = qube_rt.load("cut.mcap")
        count = len(cut.all_ticks["u"])
        assert cut.summary.cause == "cut_off"
        assert count >= data[:size].count(b'"u_request":') - 2
        assert np.array_equal(cut.all_ticks["u"], run.all_ticks["u"][:count])


def test_damage_is_never_read_as_data(run):
    data = Path("run.mcap").read_bytes()
    for place in np.random.default_rng(0).integers(0, len(data) - 3000, 150):
        Path("bad.mcap").write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with pytest.raises(qube_rt.InputError):
            qube_rt.load("bad.mcap")


@pytest.mark.parametrize("content", [b"", b"t,u\n0,1\n", b"\x89MCAP0\r\n"])
def test_other_files_are_named_as_such(content):
    Path("other").write_bytes(content)
    with pytest.raises(qube_rt.InputError, match=r"not a run log|holds no run"):
        qube_rt.load("other")


def test_a_newer_format_asks_for_an_upgrade(run):
    Path("new").write_bytes(Path("run.mcap").read_bytes().replace(b'{"format":2,', b'{"format":9,'))
    with pytest.raises(qube_rt.InputError, match=f"format 9.*up to {record.LOG_FORMAT}"):
        qube_rt.load("new")


@pytest.mark.parametrize("version", range(1, record.LOG_FORMAT + 1))
def test_every_format_still_opens(version):
    run = qube_rt.load(FIXTURES / f"log-{version}.mcap")
    assert (run.header.format, run.summary.cause, run.x.shape) == (version, "finished", (5, 2))
    assert run.reference.tolist() == [0.01] * 5


def test_exports_hold_the_same_numbers(run):
    for name in ("a.csv", "a.npz", "a.MAT"):
        run.export(name)
    with Path("a.csv").open() as file:
        heading, *rows = csv.reader(file)
    assert heading[:6] == ["t", "theta", "alpha", "theta_dot", "alpha_dot", "u"]
    assert np.array_equal(np.array(rows, dtype=float)[:, :6], np.column_stack([run.t, run.x, run.u]))
    assert np.array_equal(np.load("a.npz")["energy"], run["energy"])
    assert np.array_equal(scipy.io.loadmat("a.MAT")["alpha"][:, 0], run.x[:, 1])


def test_nothing_is_overwritten_unasked(run):
    before = Path("run.mcap").read_bytes()
    with pytest.raises(qube_rt.InputError, match="exists"):
        qube_rt.run(fast=True, log="run.mcap")
    assert Path("run.mcap").read_bytes() == before
    assert len({qube_rt.run(fast=True, duration=0.1, log=True).log for _ in range(3)}) == 3
