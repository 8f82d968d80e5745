"""The bytes on the wire. The sketch has the same layouts."""

import enum
import struct
import zlib
from typing import NamedTuple

VERSION, REQUEST_SYNC, REPLY_SYNC = 1, 0xA5, 0x5A
SEQUENCES = 0x10000
_REQUEST, _REPLY, _CHECKSUM = struct.Struct("<BBHh"), struct.Struct("<xBBHBBhHHHHI"), struct.Struct("<I")
REPLY_SIZE = _REPLY.size + _CHECKSUM.size


class Kind(enum.IntEnum):
    BEACON = 0  # never asked for: an idle board sends it
    DISABLE = 1
    ENABLE = 2
    SAMPLE = 3
    DRIVE = 4  # never answered


class State(enum.IntEnum):
    """The motor has power in ON alone."""

    RESTARTED = 0
    OFF = 1
    ON = 2
    TIMED_OUT = 3
    NO_PANEL = 4
    LOW_SUPPLY = 5


class Reply(NamedTuple):
    version: int
    kind: int
    sequence: int
    state: int
    flags: int
    duty: int
    module: int
    arm: int
    pendulum: int
    current: int
    microseconds: int


def request(kind: Kind, sequence: int, duty: int = 0) -> bytes:
    body = _REQUEST.pack(REQUEST_SYNC, kind, sequence % SEQUENCES, duty)
    return body + _CHECKSUM.pack(zlib.crc32(body))


class ReplyFinder:
    """Picks whole frames out of a stream in which bytes may be lost, added or changed."""

    def __init__(self) -> None:
        self._held = bytearray()

    @property
    def missing(self) -> int:
        """The fewest bytes that could complete a frame."""
        return REPLY_SIZE - len(self._held)

    def feed(self, data: bytes) -> list[Reply]:
        replies: list[Reply] = []
        held = self._held
        held += data
        while (start := held.find(REPLY_SYNC)) >= 0:
            del held[:start]
            if len(held) < REPLY_SIZE:
                return replies
            if valid := _CHECKSUM.unpack_from(held, _REPLY.size)[0] == zlib.crc32(held[: _REPLY.size]):
                replies.append(Reply(*_REPLY.unpack_from(held)))
            del held[: REPLY_SIZE if valid else 1]
        held.clear()
        return replies
