"""Writing the MCAP log: from the loop's own process in virtual time, and from a logger process in real time."""

import datetime
import itertools
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.io.files import once_free, remove, scratch_beside
from qube_rt.rt_core.log.compact import CompactCopy, sync
from qube_rt.rt_core.log.container import QUICK, THOROUGH, PlainWriter
from qube_rt.rt_core.log.recorder import Event, Header
from qube_rt.rt_core.process.helper import HelperProcess, receive, serve
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.machine import Mode

FLUSH_INTERVAL = (
    0.0 if sys.platform == "win32" else 0.05
)  # Windows drops what is unread when the sender is killed
SYNC_INTERVAL = 2.0
THOROUGH_RATE = 4000  # values a second, up to which the logger has ample time to compress thoroughly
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
            # A file that is read-only, or on Windows open elsewhere, is refused now, before the motor is on.
            path.open("ab").close()
            once_free(self._path.rename, self._path)
            self._scratch = scratch_beside(self._path)
        self.file = (self._scratch or path).open("wb" if overwrite else "xb")

    def write(self, data: bytes) -> int:
        return self.file.write(data)

    @property
    def in_place(self) -> bool:
        return not self._scratch

    def take_over(self) -> None:
        if self._scratch:
            self.file.close()  # Windows renames no open file
            once_free(self._scratch.replace, self._path)
            self._scratch, self.file = None, self._path.open("ab")

    def close(self) -> None:
        try:
            self.file.close()
        finally:
            if self._scratch:
                remove(self._scratch)


class LogFile:
    """An open log. It is plain, so that every flushed message survives a crash, until its compact copy replaces it.

    A file that is there already is replaced only once the run is under way. With `live`, the caller must `flush`.
    """

    def __init__(self, path: Path, header: Header, overwrite: bool, live: bool = False) -> None:
        self._path, self._live = path, live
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
        schemas = _schemas(header)
        thorough = live and len(header.columns) / header.period <= THOROUGH_RATE
        self._copy = CompactCopy(path.resolve(), schemas, THOROUGH if thorough else QUICK)
        try:
            self._writer = PlainWriter(self._stream.write, schemas)
            self._add(b"run", msgspec.json.encode(header), 0.0)
            self._stream.file.flush()
        except OSError as error:
            self._failure = self._explain(error)
            raise DeviceError(self.close()) from None

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        if not self._failure:
            self.last = self._stamp(message)
            self._attempt(self._add, topic, message, self.last.t)
            if not self._stream.in_place and self.last.under_way:
                self._attempt(self._stream.take_over)
            if not self._live:
                self._copy.compress()
        return Stop(Cause.LOG_FAILED, self._failure) if self._failure else None

    def flush(self, to_disk: bool) -> str | None:
        """Returns what has gone wrong, if anything."""
        if not self._failure:
            self._attempt(self._stream.file.flush)
            self._copy.compress()
        if to_disk and not self._failure:
            self._attempt(sync, self._stream.file)
            self._copy.sync()
        return self._failure

    def close(self) -> str | None:
        """Returns what has gone wrong, if anything."""
        try:
            if not self._failure:
                self._attempt(self._finish)
        finally:
            self._copy.discard()
            self._attempt(self._stream.close)
        return self._failure

    def _finish(self) -> None:
        self._writer.finish()
        original = os.fstat(self._stream.file.fileno())
        self._stream.close()
        if self._stream.in_place:
            self._copy.finish()
            if self._live:
                self._copy.sync()  # or a power cut could leave neither
            self._copy.replace(original)

    def _add(self, topic: bytes, message: bytes, t: float) -> None:
        stamp = self._origin + round(t * 1e9)
        self._writer.add(topic, stamp, message)
        self._copy.add(topic, stamp, message)

    def _attempt(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self._failure = self._failure or self._explain(error)

    def _explain(self, error: OSError) -> str:
        remedy = (
            "Close any program that has it open" if isinstance(error, PermissionError) else "Free some space"
        )
        return f"cannot write the log {self._path}: {error.strerror}. {remedy}, or log elsewhere"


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
            "command": {"type": "object", "properties": {"command": text}},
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
    header = msgspec.convert(settings["header"], Header)
    log = LogFile(Path(settings["path"]), header, settings["overwrite"], live=True)

    def copy(link: socket.socket) -> None:
        unread, synced_at = b"", time.monotonic()
        while data := receive(link):
            received_at = time.monotonic()
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                log.send(*line.split(b" ", 1))
            if to_disk := received_at - synced_at > SYNC_INTERVAL:
                synced_at = received_at
            if log.flush(to_disk):
                break
            time.sleep(max(0.0, received_at + FLUSH_INTERVAL - time.monotonic()))
        if log.last.kind != "end":
            log.send(b"event", msgspec.json.encode(Event(log.last.t, "stop", Cause.KILLED, KILLED)))
        if failure := log.close():
            raise DeviceError(failure)

    return copy


if __name__ == "__main__":
    serve(_prepare)
