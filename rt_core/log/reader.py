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
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path, check_format, check_readable
from qube_rt.rt_core.log.recorder import LOG_FORMAT, Event, Header, tick_columns
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.log.summary import SummaryAccumulator
from qube_rt.rt_core.plant import PERIODS
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.safety.causes import Cause

MAX_BYTES = 16_000_000_000
BLOCK_TICKS = 5000
_RECORD = struct.Struct("<BQH")  # opcode, length, and a message's channel
_CHANNEL = struct.Struct("<HHI")  # id, schema, length of the topic
_PREFIX, _MESSAGE_PREFIX = 9, 31  # bytes before any record's content, and before a message's data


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
            return _read(_messages(data, path), path)
        except (msgspec.DecodeError, struct.error, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}") from None


def _messages(data: mmap.mmap, path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Each whole message's topic and JSON."""
    topics: dict[int, bytes] = {}
    unpack, message = _RECORD.unpack_from, int(Opcode.MESSAGE)
    start, size = len(MCAP0_MAGIC), len(data)
    while start + _RECORD.size <= size:
        opcode, length, channel = unpack(data, start)
        end = start + _PREFIX + length
        if end > size or opcode == 0:  # a power cut can leave zeros
            break
        if opcode == message:
            yield topics.get(channel, b""), data[start + _MESSAGE_PREFIX : end]
        elif opcode == Opcode.CHANNEL:
            channel, _, length = _CHANNEL.unpack_from(data, start + _PREFIX)
            name = start + _PREFIX + _CHANNEL.size
            topics[channel] = data[name : name + length]
        elif opcode == Opcode.DATA_END:
            with memoryview(data) as view:
                checksum = zlib.crc32(view[:start])
            if int.from_bytes(data[start + _PREFIX : end], "little") != checksum:
                raise InputError(f"{path} is damaged: its checksum is wrong")
            return
        start = end
    if data[-len(MCAP0_MAGIC) :] == MCAP0_MAGIC and size > len(MCAP0_MAGIC):
        raise InputError(f"{path} is damaged at byte {start:,}")


def _read(messages: Iterator[tuple[bytes, bytes]], path: Path) -> Run:
    header = _header(*next(messages, (b"", b"")), path)
    # A NaN is null in JSON. Attribute names are made up, because a signal may be named like a keyword.
    names = {f"c{index}": name for index, name in enumerate(header.columns)}
    tick = msgspec.defstruct("Tick", [(name, float | None) for name in names], rename=names, gc=False)
    decode = msgspec.json.Decoder(tick).decode_lines

    def convert(ticks: list[bytes]) -> None:
        block = np.array(list(map(msgspec.structs.astuple, decode(b"\n".join(ticks)))), dtype=np.float64)
        tally.add(block)
        values.frombytes(block.tobytes())
        ticks.clear()

    values, tally = array("d"), SummaryAccumulator(header.columns, header.period)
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


def _header(topic: bytes, message: bytes, path: Path) -> Header:
    fields = msgspec.json.decode(message) if topic == b"run" else None
    if not isinstance(fields, dict):
        raise InputError(f"{path} holds no run: another program wrote it, or it was cut off at its start")
    check_format(path, fields.get("format"), LOG_FORMAT)
    header = msgspec.convert(fields, Header)
    standard = tick_columns(PLANTS[header.plant]) if header.plant in PLANTS else None
    named_plainly = all(name.isidentifier() for name in header.columns)
    distinct = len(set(header.columns)) == len(header.columns)
    period_in_range = PERIODS[0] <= header.period <= PERIODS[1]
    if not (
        standard
        and header.columns[: len(standard)] == standard
        and named_plainly
        and distinct
        and period_in_range
    ):
        raise InputError(f"{path} is damaged: its plant, period or columns make no sense")
    return header
