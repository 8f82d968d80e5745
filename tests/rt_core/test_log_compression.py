"""A log's compressed copy: nothing is lost on the way to it, and damage to it is never read as data."""

import errno
import os
import shutil
import struct
import tracemalloc
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zstandard
from mcap.reader import NonSeekingReader, make_reader
from parts import Law

import qube_rt
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.log import compact, container
from qube_rt.rt_core.log.recorder import Recorder
from qube_rt.rt_core.log.writer import LogFile

LOG = Path("run.mcap")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(container, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(container, "BLOCK_BYTES", 5_000)


def logged(**options):
    return qube_rt.run(**{"fast": True, "duration": 4, "seed": 3, "log": LOG} | options)


def chunks():
    with LOG.open("rb") as file:
        return make_reader(file).get_summary().chunk_indexes


def ticks_in(path, run):
    """How many of the run's ticks it holds. They must be right."""
    loaded = qube_rt.load(path).all_ticks
    count = len(loaded["t"])
    np.testing.assert_equal(loaded, {name: column[:count] for name, column in run.all_ticks.items()})
    return count


def assert_whole(run):
    assert (run.ok, qube_rt.load(LOG).events) == (True, run.events)
    assert ticks_in(LOG, run) == len(run.all_ticks["t"])
    assert list(Path().glob("*.mcap*")) == [LOG]


def log_live(run, after_flush=lambda count: None):
    """As the logger process would."""
    recorder, log = Recorder(run.header), LogFile(LOG, run.header, overwrite=False, live=True)
    recorder.sinks.append(log)
    ticks = run.all_ticks | {name: run.all_ticks[name].astype(int) for name in ("status", "mode", "missed")}
    for count, row in enumerate(zip(*(column.tolist() for column in ticks.values()), strict=True), 1):
        recorder.tick(row)
        if count % 5 == 0:
            log.flush(to_disk=False)
            after_flush(count)
    for event in run.events:
        recorder.event(event)
    assert log.close() is None


@contextmanager
def held_open(monkeypatch):
    """As by a viewer. Other systems are made to refuse what Windows does."""

    def refuse(source, target):
        raise PermissionError(errno.EACCES, "Access is denied")

    if os.name != "nt":
        monkeypatch.setattr(Path, "replace", refuse)
        monkeypatch.setattr(Path, "rename", refuse)
    with LOG.open("rb"):
        yield


def test_a_real_time_log_grows_by_under_30_mb_an_hour():
    run, generator = (
        logged(controller="gp-fl", duration=100, reference="square:0.3,0.1", log=False),
        np.random.default_rng(0),
    )
    ticks = run.all_ticks
    ticks["current"] = np.round(generator.normal(ticks["current"], 0.01) * 4096 / 6) * 6 / 4096
    ticks["lateness"], ticks["busy"] = generator.lognormal(
        np.log([[1e-7], [2e-4]]), 0.5, (2, len(ticks["t"]))
    )
    run.header.clock = "host"
    log_live(run)
    assert (LOG.stat().st_size - chunks()[0].chunk_length) * 36 < 30e6
    np.testing.assert_allclose(qube_rt.load(LOG).all_ticks["busy"], ticks["busy"], rtol=0, atol=0.51e-9)


def test_the_mcap_package_reads_the_chunks_with_and_without_the_index(small_chunks):
    logged()
    with LOG.open("rb") as first, LOG.open("rb") as second:
        readers = make_reader(first, validate_crcs=True), NonSeekingReader(second, validate_crcs=True)
        indexed, streamed = ([message for *_, message in reader.iter_messages()] for reader in readers)
    assert indexed == streamed
    assert [chunk.compression for chunk in chunks()][:3] == ["", "zstd", "zstd"]


def test_a_kill_at_any_moment_leaves_every_flushed_tick(small_chunks, monkeypatch):
    run, replace, seen = logged(log=False), Path.replace, []

    def look(count):
        assert ticks_in(LOG, run) == count

    def replacing(source, target):
        seen.extend(ticks_in(path, run) for path in (source, target))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replacing)
    log_live(run, look)
    assert seen == [len(run.all_ticks["t"])] * 2
    assert_whole(run)


def test_a_log_that_is_open_elsewhere_at_the_end_is_whole(monkeypatch, caplog):
    LOG.touch()
    with held_open(monkeypatch):
        assert_whole(logged(overwrite=True))
    assert not chunks()
    assert "was not compressed" in caplog.text


def test_a_log_that_cannot_be_replaced_is_refused_before_the_run(monkeypatch):
    LOG.write_text("old")
    with held_open(monkeypatch), pytest.raises(DeviceError, match="Close any program"):
        logged(overwrite=True)
    assert [path.read_text() for path in Path().glob("*.mcap*")] == ["old"]


@pytest.mark.parametrize("room", [0, 10_000, -1])
def test_a_copy_that_finds_no_room_costs_the_run_nothing(small_chunks, monkeypatch, room):
    room %= logged(log="size").log.stat().st_size

    class Cramped(container.ChunkedWriter):
        def _write(self, data):
            if self._size + len(data) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            super()._write(data)

    monkeypatch.setattr(compact, "ChunkedWriter", Cramped)
    assert_whole(logged())
    assert not chunks()


@pytest.mark.skipif(os.name == "nt", reason="Windows moves no open file")
def test_a_file_that_has_taken_the_logs_name_is_left_alone():
    def move(count):
        if count == 5:
            shutil.move(LOG, "moved")
            LOG.write_text("another")

    run = logged(log=False)
    log_live(run, move)
    assert (LOG.read_text(), ticks_in("moved", run)) == ("another", len(run.all_ticks["t"]))


def test_a_cut_loses_one_block_at_most(small_chunks):
    run, data = logged(), LOG.read_bytes()
    header, *rest = chunks()
    start = header.chunk_start_offset + header.chunk_length
    counts = []
    for size in range(start, rest[-1].chunk_start_offset + rest[-1].chunk_length + 100, 97):
        Path("cut").write_bytes(data[:size])
        counts.append(ticks_in("cut", run))
    assert (counts[0], counts[-1]) == (0, len(run.all_ticks["t"]))
    assert set(np.diff(counts)) <= set(range(20))


def test_a_flipped_bit_gives_an_error_or_changes_nothing(small_chunks):
    run, data, generator = logged(), LOG.read_bytes(), np.random.default_rng(0)
    prefixes = [chunk.chunk_start_offset + place for chunk in chunks()[:2] for place in range(64)]
    for place in [*prefixes, *generator.integers(0, len(data), 200)]:
        damaged = bytearray(data)
        damaged[place] ^= 1 << generator.integers(8)
        Path("bad").write_bytes(damaged)
        try:
            assert ticks_in("bad", run) == len(run.all_ticks["t"])
        except qube_rt.InputError:
            assert place < len(data) - 8


@pytest.mark.parametrize(
    ("size", "claimed", "count"), [(10**8, 10**8, 1), (10**8, 1000, 1), (10**7, 10**7, 1000)]
)
def test_a_decompression_bomb_is_refused(size, claimed, count):
    logged()
    filler = struct.pack("<BQ", 0x80, size - 9) + bytes(size - 9)
    packed = zstandard.compress(filler)
    content = struct.pack("<16xQII4sQ", claimed, zlib.crc32(filler), 4, b"zstd", len(packed)) + packed
    start = LOG.read_bytes()[: chunks()[1].chunk_start_offset]
    LOG.write_bytes(start + (struct.pack("<BQ", 6, len(content)) + content) * count)
    tracemalloc.start()
    try:
        with pytest.raises(qube_rt.InputError, match=r"unpacks to more|checksum"):
            qube_rt.load(LOG)
        assert tracemalloc.get_traced_memory()[1] < 3e7
    finally:
        tracemalloc.stop()


def test_a_log_that_would_compress_like_a_bomb_still_opens():
    wordy = Law(lambda obs: 0.0)
    wordy.signals = {f"{'long_' * 11}{index}": 0.0 for index in range(256)}
    assert_whole(logged(controller=wordy, duration=25))
