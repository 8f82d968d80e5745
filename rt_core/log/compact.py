"""The compressed copy of a log, which grows beside it and takes its place at the end."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from qube_rt.rt_core.io.files import once_free, remove, scratch_beside
from qube_rt.rt_core.log.container import ChunkedWriter

logger = logging.getLogger("qube_rt")


def sync(file: BinaryIO) -> None:
    file.flush()
    with suppress(OSError):  # not every file system can
        os.fsync(file.fileno())


class CompactCopy:
    """The log itself holds everything, so at any failure the copy is given up, and no OSError is raised."""

    def __init__(self, log: Path, schemas: dict[str, bytes], effort: dict[str, int]) -> None:
        self._log, self._path = log, scratch_beside(log.with_name(f"{log.name}.part"))
        self._file: BinaryIO | None = None
        self._problem: str | None = None
        try:
            self._file = self._path.open("wb")
            self._writer = ChunkedWriter(self._file.write, schemas, effort)
        except OSError as error:
            self._give_up(error)

    def add(self, topic: bytes, stamp: int, message: bytes) -> None:
        if self._file:
            self._attempt(self._writer.add, topic, stamp, message)

    def compress(self) -> None:
        if self._file:
            self._attempt(self._writer.compress)

    def sync(self) -> None:
        if self._file:
            self._attempt(sync, self._file)

    def finish(self) -> None:
        if self._file:
            self._attempt(self._writer.finish)

    def replace(self, original: os.stat_result) -> None:
        """Take the log's place, unless its name has passed to a file other than `original`."""
        if self._file:
            self._attempt(self._replace, self._file, original)
        if self._problem:
            logger.warning("%s is complete, but was not compressed or indexed: %s.", self._log, self._problem)

    def discard(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()
            remove(self._path)

    def _replace(self, file: BinaryIO, original: os.stat_result) -> None:
        file.close()
        if self._log.exists() and os.path.samestat(original, self._log.stat()):
            once_free(self._path.replace, self._log)

    def _attempt(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self._give_up(error)
        except BaseException:  # Ctrl-C, in the middle of a chunk
            self.discard()
            raise

    def _give_up(self, error: OSError) -> None:
        self._problem = error.strerror
        self.discard()
