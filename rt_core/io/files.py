"""Reading users' files, and writing results without losing anything."""

import os
import sys
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeAlias

import platformdirs

from qube_rt.rt_core.errors import InputError, brief

PathLike: TypeAlias = str | os.PathLike[str]

IN_USE_TIME = 2.0  # s to wait for a file that another program has open

_input_checks: ContextVar[tuple[Callable[[Path], None], ...]] = ContextVar("input checks", default=())


def as_path(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"expected a file's name, not {brief(name)}")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown ~user)


def state_folder() -> Path:
    """The folder of this user's state files, which record live runs and the state of each card."""
    folder = Path(os.environ.get("QUBE_RT_STATE") or platformdirs.user_state_dir("qube-rt"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def state_file(subject: str, card: str) -> Path:
    """The state file for one subject, such as "heat", and one card."""
    return state_folder() / f"{subject}-{zlib.crc32(card.encode()):08x}"


def state_files(subject: str) -> list[Path]:
    """The state files for one subject, of all cards."""
    with suppress(OSError):
        return list(state_folder().glob(f"{subject}-*"))
    return []


@contextmanager
def checking_inputs(check: Callable[[Path], None]) -> Iterator[None]:
    """Inside the block, `check` is given each file before it is read."""
    token = _input_checks.set((*_input_checks.get(), check))
    try:
        yield
    finally:
        _input_checks.reset(token)


def check_input(path: Path) -> None:
    """Refuse to read a file that the current job is going to overwrite."""
    for check in _input_checks.get():
        check(path)


def check_readable(path: Path, max_bytes: int) -> None:
    """Refuse a file that is missing, too large, or an output of this job. Call it before reading a user's file."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"no such file: {path}")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 1e6:,.0f} MB for this kind of file")
    check_input(path)


def read_text(path: Path, max_bytes: int) -> str:
    check_readable(path, max_bytes)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. If it is text, save it again as UTF-8")
    return text


def check_format(origin: object, version: object, newest: int) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{origin} has no valid format version: {brief(version)}")
    if version > newest:
        raise InputError(
            f"{origin} has format {brief(version)}, and this qube-rt reads up to {newest}. Upgrade it"
        )


def check_writable(path: Path, overwrite: bool, suffixes: Collection[str] = ()) -> None:
    """Refuse a bad destination before any work is done."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if sys.platform == "win32" and (forbidden := set(path.name) & set('<>:"|?*')):
        raise InputError(f"cannot write {path}: Windows allows no {' or '.join(sorted(forbidden))} in a name")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --yes (overwrite=True) to replace it")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is a device or a pipe. Give a file name")
    # The job may be running this file, or import it at any time.
    if path.exists() and ".py" in (path.suffix.lower(), path.resolve().suffix.lower()):
        raise InputError(f"{path} is Python code, which no result replaces. Choose another name")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    try:  # on Windows, only trying tells
        scratch_beside(path).write_bytes(b"")
    except OSError as error:
        raise InputError(f"cannot write {path} in {path.parent.absolute()}: {error.strerror}") from None
    remove(scratch_beside(path))


def scratch_beside(path: Path) -> Path:
    return path.with_name(f".{os.getpid()}-{path.name}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write atomically: yields a temporary path, which replaces `path` if the block succeeds."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        try:
            once_free(scratch.replace, path)
        except PermissionError:
            kept = scratch.rename(path.with_stem(f"{path.stem}-{os.getpid()}-{time.time_ns() // 10**6}"))
            message = f"{path} is open in another program, or is read-only. The result is in {kept}"
            raise InputError(message) from None
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    """Delete one of our own files, if that can be done."""
    with suppress(OSError):
        once_free(os.remove, path)


def once_free(action: Callable[[Path], object], path: Path) -> None:
    """Windows neither replaces nor deletes a file while it is open, as in a viewer or a virus scanner."""
    deadline = time.monotonic() + IN_USE_TIME
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            action(path)
            return
        time.sleep(0.01)
    action(path)
