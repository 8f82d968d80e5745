"""Writing the MCAP log: from the loop's own process in virtual time, and from a logger process in real time."""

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

from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.io.files import scratch_beside
from qube_rt.rt_core.log.recorder import Event, Header
from qube_rt.rt_core.process.helper import HelperProcess, receive, serve
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.machine import Mode

FLUSH_INTERVAL = 0.05
SYNC_INTERVAL = 2.0
KILLED = "the loop's process was killed or crashed, or it hung and the guard ended it"


class _Stamp(msgspec.Struct):
    t: float
    kind: str = ""
    mode: int | None = None

    @property
    def under_way(self) -> bool:
        """Whether a real motor has power, or a controller has had a tick."""
        return self.kind == "powered" or self.mode == Mode.CONTROL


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


class _Stream:
    """A log's bytes. If `path` holds a file already, they go to a scratch file until `take_over`."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path, self._scratch = path.resolve(), None
        if overwrite and path.exists() and path.stat().st_size:
            path.open("ab").close()  # a file that is read-only is refused now, before the motor is on
            self._scratch = scratch_beside(self._path)
        self.file = (self._scratch or path).open("wb" if overwrite else "xb")

    def write(self, data: bytes) -> int:
        return self.file.write(data)

    def tell(self) -> int:
        return self.file.tell()

    def flush(self) -> None:
        self.file.flush()

    def take_over(self) -> None:
        if self._scratch:
            self.file.close()  # Windows renames no open file
            self._scratch.replace(self._path)
            self._scratch, self.file = None, self._path.open("ab")

    def close(self) -> None:
        try:
            self.file.close()
        finally:
            if self._scratch:
                self._scratch.unlink(missing_ok=True)


class LogFile:
    """An open log. It is unchunked, so that every flushed message survives a crash and memory does not grow.

    A file that is there already is replaced only once the run is under way.
    """

    def __init__(self, path: Path, header: Header, overwrite: bool) -> None:
        self._path = path
        self._failure: str | None = None
        self._stamp = msgspec.json.Decoder(_Stamp).decode
        self._origin = (
            int(datetime.datetime.fromisoformat(header.started).timestamp() * 1e9) if header.started else 0
        )
        self.last = _Stamp(0.0)
        try:
            self._stream = _Stream(path, overwrite)
        except OSError as error:
            raise DeviceError(self._explain(error)) from None
        try:
            self._writer = Writer(self._stream, use_chunking=False, enable_data_crcs=True)  # type: ignore[arg-type]
            self._writer.start(library="qube-rt")
            self._channels = {
                topic.encode(): self._writer.register_channel(
                    topic, "json", self._writer.register_schema(f"qube_rt.{topic}", "jsonschema", schema)
                )
                for topic, schema in _schemas(header).items()
            }
            self._add(b"run", msgspec.json.encode(header), 0.0)
            self._stream.flush()
        except OSError as error:
            self._attempt(self._stream.close)
            raise DeviceError(self._explain(error)) from None

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        if not self._failure:
            self.last = self._stamp(message)
            self._attempt(self._add, topic, message, self.last.t)
            if self.last.under_way:
                self._attempt(self._stream.take_over)
        return Stop(Cause.LOG_FAILED, self._failure) if self._failure else None

    def flush(self, sync: bool = False) -> str | None:
        """Returns what has gone wrong, if anything."""
        if not self._failure:
            self._attempt(self._stream.flush)
        if sync and not self._failure:
            with suppress(OSError):  # not every file system can
                os.fsync(self._stream.file.fileno())
        return self._failure

    def close(self) -> str | None:
        """Returns what has gone wrong, if anything."""
        if not self._failure:
            self._attempt(self._writer.finish)
        self._attempt(self._stream.close)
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
    """The loop's handle on the logger process, which finishes the file even if the loop is killed."""

    def __init__(self, path: Path, header: Header, overwrite: bool) -> None:
        settings = {"path": str(path), "header": msgspec.to_builtins(header), "overwrite": overwrite}
        self._companion = HelperProcess("logger", __name__, settings)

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
        unread, synced_at = b"", time.monotonic()
        while data := receive(link):
            *lines, unread = (unread + data).split(b"\n")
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
