"""Reading a log, complete or truncated.

Records are walked here because the mcap package's reader is several times slower, and gives up
on a file with no footer.
"""

import mmap
import struct
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import zstandard
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path, check_format, check_readable
from qube_rt.rt_core.log.container import MAX_CHUNK_BYTES, MAX_RATIO, MESSAGE, PREFIX
from qube_rt.rt_core.log.recorder import LOG_FORMAT, Event, Header, tick_columns
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.log.summary import SummaryAccumulator
from qube_rt.rt_core.mechanism.own import recorded_plant
from qube_rt.rt_core.plant import PERIODS, Plant
from qube_rt.rt_core.safety.causes import Cause

MAX_BYTES = 16_000_000_000
BLOCK_TICKS = 5000
_RECORD = struct.Struct("<BQH")  # opcode, length, and a message's channel
_CHANNEL = struct.Struct("<HHI")  # id, schema, length of the topic
_CHUNK = struct.Struct("<16xQII")  # unpacked size, checksum, length of the compression's name
_DAMAGE = msgspec.DecodeError, struct.error, zstandard.ZstdError, UnicodeDecodeError, RecursionError


def is_log(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC


def load(path: PathLike) -> Run:
    """Read an .mcap log, and return its `Run`. A truncated log gives the ticks up to where it breaks off.

    Raises:
        InputError: The file is missing, damaged, not a run log, or from a newer version.
    """
    path = as_path(path)
    check_readable(path, MAX_BYTES)
    if not is_log(path):
        raise InputError(f"{path} is not a run log. Logs are the .mcap files that `qube run` writes")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _read(_Records(data, path).messages(), path)
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged: {error}") from None


class _Records:
    def __init__(self, file: mmap.mmap, path: Path) -> None:
        self._file, self._path = file, path
        self._topics: dict[int, bytes] = {}
        self._unpacked = 0
        self._finished = len(file) > len(MCAP0_MAGIC) and file[-len(MCAP0_MAGIC) :] == MCAP0_MAGIC

    def messages(self) -> Iterator[tuple[bytes, bytes]]:
        """Each whole message's topic and JSON."""
        return self._walk(self._file, len(MCAP0_MAGIC))

    def _walk(self, data: mmap.mmap | bytes, start: int) -> Iterator[tuple[bytes, bytes]]:
        """Through the file, or a chunk of it."""
        topics, size, in_file = self._topics, len(data), data is self._file
        unpack, message = _RECORD.unpack_from, int(Opcode.MESSAGE)
        skip, last = MESSAGE.size, size - _RECORD.size
        while start <= last:
            opcode, length, channel = unpack(data, start)
            end = start + PREFIX + length
            if opcode == message and end <= size:
                yield topics.get(channel, b""), data[start + skip : end]
            elif opcode == Opcode.CHUNK and in_file and (end <= size or not self._finished):
                yield from self._chunk(start + PREFIX, end)
            elif end > size or opcode == 0:  # a power cut can leave zeros
                break
            elif opcode == Opcode.CHANNEL:
                channel, _, length = _CHANNEL.unpack_from(data, start + PREFIX)
                name = start + PREFIX + _CHANNEL.size
                topics[channel] = data[name : name + length]
            elif opcode == Opcode.DATA_END:
                with memoryview(data) as view:
                    checksum = zlib.crc32(view[:start])
                if int.from_bytes(data[start + PREFIX : end], "little") != checksum:
                    raise InputError(f"{self._path} is damaged: its checksum is wrong")
                return
            start = end
        if in_file and self._finished:
            raise InputError(f"{self._path} is damaged at byte {start:,}")

    def _chunk(self, start: int, end: int) -> Iterator[tuple[bytes, bytes]]:
        """A chunk that is cut off gives its whole blocks."""
        file = self._file
        if start + _CHUNK.size > len(file):
            return
        size, checksum, length = _CHUNK.unpack_from(file, start)
        records = file[start + _CHUNK.size + length + 8 : end]  # after the name and the packed size
        if length:
            self._unpacked += size
            if size > MAX_CHUNK_BYTES or self._unpacked > min(MAX_CHUNK_BYTES + MAX_RATIO * start, MAX_BYTES):
                raise InputError(f"{self._path} is damaged or too large: it unpacks to more than a log may")
            records = zstandard.ZstdDecompressor().stream_reader(records).read(size)
        yield from self._walk(records, 0)
        if end <= len(file) and zlib.crc32(records) != checksum:
            raise InputError(f"{self._path} is damaged: the checksum of the chunk at byte {start:,} is wrong")


def _read(messages: Iterator[tuple[bytes, bytes]], path: Path) -> Run:
    header, plant = _header(*next(messages, (b"", b"")), path)
    # A NaN is null in JSON. Attribute names are made up, because a signal may be named like a keyword.
    names = {f"c{index}": name for index, name in enumerate(header.columns)}
    tick = msgspec.defstruct("Tick", [(name, float | None) for name in names], rename=names, gc=False)
    decode = msgspec.json.Decoder(tick).decode_lines
    pack = struct.Struct(f"{len(names)}d").pack

    def convert(ticks: list[bytes]) -> None:
        block = bytearray()
        for row in map(msgspec.structs.astuple, decode(b"\n".join(ticks))):
            try:
                block += pack(*row)
            except struct.error:  # it has a null
                block += np.array(row, np.float64).tobytes()
        tally.add(np.frombuffer(block).reshape(-1, len(names)))
        values.frombytes(block)
        ticks.clear()

    values, tally = array("d"), SummaryAccumulator(plant, header.columns, header.period)
    pending, events = [], []
    for topic, message in messages:
        if topic == b"tick":
            pending.append(message)
            if len(pending) == BLOCK_TICKS:
                convert(pending)
        elif topic == b"event":
            events.append(msgspec.json.decode(message, type=Event))
    convert(pending)
    rows = np.frombuffer(values).reshape(-1, len(names))
    if not events or (events[-1].kind != "end" and events[-1].cause is not Cause.KILLED):
        t = float(rows[-1, 0]) if len(rows) else 0.0
        events.append(Event(t, "stop", Cause.CUT_OFF, f"the log breaks off at {t:g} s; all before is intact"))
    elif not any(event.cause for event in events[-2:]):
        raise InputError(f"{path} is damaged: it does not say why the run ended")
    return Run(header, rows, events, tally, path)


def _header(topic: bytes, message: bytes, path: Path) -> tuple[Header, Plant]:
    fields = msgspec.json.decode(message) if topic == b"run" else None
    if not isinstance(fields, dict):
        raise InputError(f"{path} holds no run: another program wrote it, or it was cut off at its start")
    check_format(path, fields.get("format"), LOG_FORMAT)
    header = msgspec.convert(fields, Header)
    plant = recorded_plant(header.plant, header.outline)
    standard = tick_columns(plant) if plant else ()
    named_plainly = all(name.isidentifier() for name in header.columns)
    distinct = len(set(header.columns)) == len(header.columns)
    period_in_range = PERIODS[0] <= header.period <= PERIODS[1]
    if not (
        plant
        and header.columns[: len(standard)] == standard
        and named_plainly
        and distinct
        and period_in_range
    ):
        raise InputError(f"{path} is damaged: its plant, period or columns make no sense")
    return header, plant
