"""Writing the MCAP log: in the loop's process in virtual time, else in the logger's."""

import datetime
import itertools
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from mcap.writer import Writer

from qube_rt.rt_core.companion import Companion, receive, serve
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.record import Event, Header
from qube_rt.rt_core.safety import Cause, Stop

FLUSH_INTERVAL = 0.05
SYNC_INTERVAL = 2.0
KILLED = "the loop's process was killed or crashed, or it hung and the guard ended it"


class _Stamp(msgspec.Struct):
    t: float
    kind: str = ""


def claim_log_name(folder: Path, label: str) -> Path:
    """Create an empty file with a new name, so that runs started together cannot share one."""
    stem = (
        f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{''.join(c for c in label if c.isalnum() or c == '-')[:60]}"
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for attempt in itertools.count(1):
            path = folder / f"{stem}{f'-{attempt}' if attempt > 1 else ''}.mcap"
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
    except OSError as error:
        raise InputError(f"cannot make a log in {folder}: {error.strerror}. Log elsewhere") from None
    return path


class LogFile:
    """Unchunked, so that every flushed message survives a crash and memory stays flat."""

    def __init__(self, path: Path, header: Header, overwrite: bool) -> None:
        self._path = path
        self._failure: str | None = None
        self._stamp = msgspec.json.Decoder(_Stamp).decode
        self._origin = (
            int(datetime.datetime.fromisoformat(header.started).timestamp() * 1e9) if header.started else 0
        )
        self.last = _Stamp(0.0)
        try:
            self._file = path.open("wb" if overwrite else "xb")
            self._writer = Writer(self._file, use_chunking=False, enable_data_crcs=True)
            self._writer.start(library="qube-rt")
            self._channels = {
                topic.encode(): self._writer.register_channel(
                    topic, "json", self._writer.register_schema(f"qube_rt.{topic}", "jsonschema", schema)
                )
                for topic, schema in _schemas(header).items()
            }
            self._add(b"run", msgspec.json.encode(header), 0.0)
            self._file.flush()
        except OSError as error:
            raise DeviceError(self._explain(error)) from None

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        if not self._failure:
            self.last = self._stamp(message)
            self._attempt(self._add, topic, message, self.last.t)
        return Stop(Cause.LOG_FAILED, self._failure) if self._failure else None

    def flush(self, sync: bool = False) -> str | None:
        """Returns what has gone wrong, if anything."""
        self._attempt(self._file.flush)
        if sync:
            with suppress(OSError):  # not every file system can
                os.fsync(self._file.fileno())
        return self._failure

    def close(self) -> str | None:
        """Returns what has gone wrong, if anything."""
        if not self._failure:
            self._attempt(self._writer.finish)
        self._attempt(self._file.close)
        return self._failure

    def _add(self, topic: bytes, message: bytes, t: float) -> None:
        stamp = self._origin + round(t * 1e9)
        self._writer.add_message(self._channels[topic], stamp, message, stamp)

    def _attempt(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self._failure = self._failure or self._explain(error)

    def _explain(self, error: OSError) -> str:
        return f"cannot write the log {self._path}: {error.strerror}. Free some space, or log elsewhere"


def _schemas(header: Header) -> dict[str, bytes]:
    number, text = {"type": "number"}, {"type": "string"}  # Foxglove takes no unions; NaN is sent as null
    properties = {
        "run": {"format": number, "plant": text, "period": number, "driver": text, "rig": text},
        "tick": dict.fromkeys(("seq", *header.columns), number),
        "event": {
            "seq": number,
            "t": number,
            "kind": text,
            "cause": text,
            "detail": text,
            "command": {"type": "object"},
        },
    }
    return {
        topic: msgspec.json.encode({"type": "object", "properties": fields})
        for topic, fields in properties.items()
    }


class LoggerProcess:
    """The loop's end of the logger, which outlives it and finishes the file whatever happens."""

    def __init__(self, path: Path, header: Header, overwrite: bool) -> None:
        settings = {"path": str(path), "header": msgspec.to_builtins(header), "overwrite": overwrite}
        self._companion = Companion("logger", __name__, settings)

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        if self._companion.send(b"%b %b\n" % (topic, message)):
            return None
        return Stop(Cause.LOG_FAILED, "the logger stopped")

    def close(self) -> str | None:
        """Returns what has gone wrong, if anything."""
        return self._companion.close()


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    log = LogFile(Path(settings["path"]), msgspec.convert(settings["header"], Header), settings["overwrite"])

    def copy(link: socket.socket) -> None:
        rest, synced_at = b"", time.monotonic()
        while data := receive(link):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                log.send(*line.split(b" ", 1))
            if sync := time.monotonic() - synced_at > SYNC_INTERVAL:
                synced_at = time.monotonic()
            if log.flush(sync):
                break
            time.sleep(FLUSH_INTERVAL)
        if log.last.kind != "end":
            log.send(b"event", msgspec.json.encode(Event(log.last.t, "stop", Cause.KILLED, KILLED)))
        if failure := log.close():
            raise DeviceError(failure)

    return copy


if __name__ == "__main__":
    serve(_prepare)
