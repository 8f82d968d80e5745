"""Reading users' files, and writing results without losing anything."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import platformdirs

from qube_rt.rt_core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"expected a file's name, not {name!r}")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown ~user)


def state_folder() -> Path:
    """Where this user's live runs and motor heat are noted."""
    folder = Path(os.environ.get("QUBE_RT_STATE") or platformdirs.user_state_dir("qube-rt"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_readable(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"no such file: {path}")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 1e6:,.0f} MB for this kind of file")


def read_text(path: Path, max_bytes: int) -> str:
    check_readable(path, max_bytes)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. If it is text, save it again as UTF-8")
    return text


def check_format(origin: object, version: object, newest: int) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{origin} has no valid format version: {version!r}")
    if version > newest:
        raise InputError(f"{origin} has format {version}, and this qube-rt reads up to {newest}. Upgrade it")


def check_writable(path: Path, overwrite: bool, suffixes: Collection[str] = ()) -> None:
    """Refuse a bad destination before any work is done."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --yes (overwrite=True) to replace it")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: no permission to write in {path.parent}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` only once it is written whole."""
    scratch = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
