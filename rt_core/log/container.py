"""Writing the MCAP container, plain or in compressed and indexed chunks.

The mcap package's writer is several times slower, and has one compression setting, which is too weak.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Callable

import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

BLOCK_BYTES, CHUNK_BYTES = 32_000, 8_000_000
# What the reader will unpack: bytes in a chunk, and bytes for each byte of the file.
MAX_CHUNK_BYTES, MAX_RATIO = 16_000_000, 200
PREFIX = 9  # bytes before a record's content
MESSAGE = struct.Struct("<BQHIQQ")  # opcode, length, channel, sequence, log time, publish time
_MESSAGE, _INDEX_ENTRY_BYTES = int(Opcode.MESSAGE), 16

# Both look back over a whole chunk. They pass over short matches, which are chance runs of digits.
_SHARED = {"window_log": 23, "hash_log": 20, "min_match": 6}
QUICK = {**_SHARED, "strategy": zstandard.STRATEGY_LAZY2, "search_log": 4, "chain_log": 20}
THOROUGH = {
    **_SHARED,
    "strategy": zstandard.STRATEGY_BTULTRA2,
    "search_log": 7,
    "chain_log": 24,
    "target_length": 256,
}


def _encode(*parts: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for part in parts:
        part.write(builder)
    return bytes(builder.end())


class PlainWriter:
    """Writes each JSON message as it comes. `schemas` has a JSON schema for each topic."""

    def __init__(self, write: Callable[[bytes], object], schemas: dict[str, bytes]) -> None:
        self._output, self._size, self._checksum = write, 0, 0
        self._ids = {topic.encode(): number for number, topic in enumerate(schemas, 1)}
        self._counts = dict.fromkeys(self._ids.values(), 0)
        self._first, self._last = 2**64 - 1, 0
        self._chunks: list[records.ChunkIndex] = []
        self._definitions = _encode(
            *(
                records.Schema(id=number, name=f"qube_rt.{topic}", encoding="jsonschema", data=schema)
                for number, (topic, schema) in enumerate(schemas.items(), 1)
            ),
            *(
                records.Channel(
                    id=number, topic=topic, message_encoding="json", metadata={}, schema_id=number
                )
                for number, topic in enumerate(schemas, 1)
            ),
        )
        self._write(MCAP0_MAGIC + _encode(records.Header("", "qube-rt")) + self._definitions)

    def add(self, topic: bytes, stamp: int, message: bytes) -> None:
        channel = self._ids[topic]
        self._counts[channel] += 1
        if stamp < self._first:
            self._first = stamp
        if stamp > self._last:
            self._last = stamp
        prefix = MESSAGE.pack(_MESSAGE, MESSAGE.size - PREFIX + len(message), channel, 0, stamp, stamp)
        self._store(channel, stamp, prefix + message)

    def finish(self) -> None:
        self._write(_encode(records.DataEnd(self._checksum)))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._ids),
            channel_message_counts=self._counts,
            chunk_count=len(self._chunks),
            message_count=sum(self._counts.values()),
            message_end_time=self._last,
            message_start_time=self._first,
            metadata_count=0,
            schema_count=len(self._ids),
        )
        footer = _encode(records.Footer(summary_start=self._size, summary_offset_start=0, summary_crc=0))
        summary = self._definitions + _encode(statistics, *self._chunks) + footer[:-4]  # up to its checksum
        self._write(summary + zlib.crc32(summary).to_bytes(4, "little") + MCAP0_MAGIC)

    def _store(self, channel: int, stamp: int, record: bytes) -> None:
        self._write(record)

    def _write(self, data: bytes) -> None:
        self._output(data)
        self._size += len(data)
        self._checksum = zlib.crc32(data, self._checksum)


class ChunkedWriter(PlainWriter):
    """Gathers messages in chunks. Call `compress` often, and no call takes long. `effort` is QUICK or THOROUGH."""

    def __init__(
        self, write: Callable[[bytes], object], schemas: dict[str, bytes], effort: dict[str, int]
    ) -> None:
        super().__init__(write, schemas)
        self._zstd = zstandard.ZstdCompressor(
            compression_params=zstandard.ZstdCompressionParameters(**effort)
        )
        self._begin_chunk()

    def compress(self) -> None:
        if len(self._records) >= CHUNK_BYTES:
            self._end_chunk()
        elif len(self._records) - self._done >= BLOCK_BYTES:
            self._compress(zstandard.COMPRESSOBJ_FLUSH_BLOCK)

    def finish(self) -> None:
        if self._records:
            self._end_chunk()
        super().finish()

    def _store(self, channel: int, stamp: int, record: bytes) -> None:
        self._index[channel].append((stamp, len(self._records)))
        self._records += record
        if not self._chunks:  # the header stays legible, and can be of any size
            self._write_chunk("", bytes(self._records))

    def _begin_chunk(self) -> None:
        self._records, self._packed, self._done = bytearray(), bytearray(), 0
        self._index: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._frame = self._zstd.compressobj()

    def _compress(self, flush: int) -> None:
        self._packed += self._frame.compress(self._records[self._done :]) + self._frame.flush(flush)
        self._done = len(self._records)

    def _end_chunk(self) -> None:
        self._compress(zstandard.COMPRESSOBJ_FLUSH_FINISH)
        on_disk = len(self._packed) + _INDEX_ENTRY_BYTES * sum(map(len, self._index.values()))
        if len(self._records) <= min(MAX_CHUNK_BYTES, MAX_RATIO * on_disk):
            self._write_chunk("zstd", bytes(self._packed))
        else:
            self._write_chunk("", bytes(self._records))

    def _write_chunk(self, compression: str, data: bytes) -> None:
        stamps = [stamp for entries in self._index.values() for stamp, _ in entries]
        chunk = records.Chunk(
            compression=compression,
            data=data,
            message_end_time=max(stamps),
            message_start_time=min(stamps),
            uncompressed_crc=zlib.crc32(self._records),
            uncompressed_size=len(self._records),
        )
        start = self._size
        self._write(_encode(chunk))
        end, offsets = self._size, {}
        for channel, entries in self._index.items():
            offsets[channel] = self._size
            self._write(_encode(records.MessageIndex(channel, entries)))
        self._chunks.append(
            records.ChunkIndex(
                chunk_length=end - start,
                chunk_start_offset=start,
                compression=compression,
                compressed_size=len(data),
                message_end_time=chunk.message_end_time,
                message_index_length=self._size - end,
                message_index_offsets=offsets,
                message_start_time=chunk.message_start_time,
                uncompressed_size=chunk.uncompressed_size,
            )
        )
        self._begin_chunk()
