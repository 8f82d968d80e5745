"""The format of data sets and trained files: an npz of arrays with JSON metadata, and never a pickle."""

import json
import math
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from mcap.writer import MCAP0_MAGIC
from numpy.lib import format as npy
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import (
    PathLike,
    as_path,
    check_format,
    check_readable,
    check_writable,
    replacing,
)
from qube_rt.rt_core.io.rig_file import FIRST_LINE
from qube_rt.rt_core.mechanism.own import outline_of, recorded_plant
from qube_rt.rt_core.registry import PLANTS

FORMAT = 1
MAX_BYTES = 4_000_000_000
MAX_LENGTH = 50_000_000  # of an array, along any axis
# A compressed file may unpack to this many bytes, or to this many times its size. Measurements give under 10.
FREELY_UNPACKED, MAX_EXPANSION = 128_000_000, 30
METADATA = "qube_rt"
DATA_SET = "data set"  # as a file's kind
RECORDING_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".mat", ".tdms")


class About(msgspec.Struct, frozen=True):
    """A stored file's metadata. `origin` says how it was made; `details` depend on its `kind`."""

    kind: str
    plant: str
    period: float
    origin: dict[str, Any] = msgspec.field(default_factory=dict)
    details: dict[str, Any] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Stored:
    about: About
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def save(self, path: Path, overwrite: bool) -> None:
        check_savable(path, overwrite, self.about.kind)
        with replacing(path) as scratch, scratch.open("wb") as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        metadata = {"format": FORMAT, "version": version("qube-rt"), **msgspec.to_builtins(self.about)}
        metadata |= {"outline": outline} if (outline := outline_of(self.about.plant)) else {}
        np.savez(file, **{METADATA: np.array(json.dumps(metadata))}, **self.arrays)  # type: ignore[arg-type]


class Storable(ABC):
    """A data set, a model or a trained controller."""

    @abstractmethod
    def stored(self) -> Stored: ...

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an npz file. Raises InputError if `path` exists, unless `overwrite` is set.

        Even then it replaces no log or recording, and only a data set replaces a data set.
        """
        self.stored().save(as_path(path), overwrite)


def is_stored(path: Path) -> bool:
    """Whether the content is in this format. A truncated file counts, so that loading it reports the damage."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return start.startswith(b"PK") and f"{METADATA}.npy".encode() in start


def check_savable(path: Path, overwrite: bool, kind: str = "") -> None:
    """`check_writable`, and refuse to replace data, since what is being saved may have been made from it."""
    check_writable(path, overwrite)
    if is_stored(path):
        is_data = kind != DATA_SET and _kind_in(path) == DATA_SET
    else:
        is_data = path.is_file() and _is_recording(path)
    if is_data:
        raise InputError(f"{path} holds recorded data, which saving would destroy. Choose another name")


def _kind_in(path: Path) -> str | None:
    """None if the file is damaged."""
    with suppress(InputError), reading_as("an npz file", path), path.open("rb") as file:
        return str(json.loads(str(np.load(file)[METADATA]))["kind"])
    return None


def _is_recording(path: Path) -> bool:
    """Whether it is a log, another program's npz file, or named like a recording without being a rig file."""
    with path.open("rb") as file:
        start = file.read(len(FIRST_LINE))
    named = path.resolve().suffix.lower() in RECORDING_SUFFIXES and start != FIRST_LINE.encode()
    return named or start.startswith((MCAP0_MAGIC, b"PK"))


class SizeLimit:
    """Adds up the sizes that a file declares, so that a huge one is refused before it is unpacked."""

    def __init__(self, path: Path) -> None:
        check_readable(path, MAX_BYTES)
        self._path, self._total = path, 0
        self._max_bytes = min(max(FREELY_UNPACKED, MAX_EXPANSION * path.stat().st_size), MAX_BYTES)

    def add_array(self, shape: Sequence[int], item_size: int = 8) -> None:
        """Each number counts as the 8 bytes that it is converted to."""
        shape = [abs(int(length)) for length in shape]
        if (rows := max(shape, default=0)) > MAX_LENGTH:
            raise InputError(f"{self._path} declares {rows:,} rows, over the limit of {MAX_LENGTH:,}")
        self.add_bytes(math.prod(shape) * max(item_size, 8))

    def add_bytes(self, count: int) -> None:
        self._total += count
        if self._total > self._max_bytes:
            raise InputError(
                f"{self._path} unpacks to over {self._max_bytes / 1e6:,.0f} MB, the limit for a file of its size. "
                "Save only the signals that are needed, or save it without compression"
            )


def _check_npz_size(path: Path, limit: SizeLimit) -> None:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as file:
                if not file.peek(8).startswith(npy.MAGIC_PREFIX):  # type: ignore[attr-defined]
                    limit.add_bytes(entry.file_size)
                    continue
                first_version = npy.read_magic(file) == (1, 0)
                read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
                shape, _, dtype = read_header(file)
                limit.add_array(shape, dtype.itemsize)


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    """Report any failure of the library that reads a file of this `kind` as damage to the file."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except Exception as error:  # a flipped bit makes such libraries raise nearly anything
        raise InputError(f"{path} is damaged, or is not {kind}: {error}") from None


@contextmanager
def reporting_damage(name: object) -> Iterator[None]:
    """For a `from_stored`: report anything that is missing or misshapen as damage to the file `name`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{name} is damaged: {error}") from None


def read_npz(path: Path, numbers_only: bool = False) -> dict[str, NDArray[Any]]:
    limit, found = SizeLimit(path), {}
    with reading_as("an npz file of numbers", path):
        _check_npz_size(path, limit)
        with np.load(path, allow_pickle=False) as arrays:
            for name in arrays:
                # ValueError means a pickled object, such as a dict.
                with suppress(ValueError) if numbers_only else nullcontext():
                    found[name] = arrays[name]
    return found


def load_stored(path: Path) -> Stored:
    check_readable(path, MAX_BYTES)
    if not is_stored(path):
        raise InputError(f"{path} was not made by `qube import`, `qube fit` or `qube train`")
    arrays = read_npz(path)
    try:
        metadata = msgspec.json.decode(str(arrays.pop(METADATA)), type=dict[str, Any])
        check_format(path, metadata.get("format"), FORMAT)
        about = msgspec.convert(metadata, About)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    plant = recorded_plant(about.plant, metadata.get("outline"))
    if not plant or not about.period > 0 or not all(map(_finite, arrays.values())):
        raise InputError(f"{path} is damaged: its plant, period or numbers make no sense")
    if (plant.joints, plant.wraps) != ((now := PLANTS[about.plant]).joints, now.wraps):
        raise InputError(f"{path} was made for a {about.plant} with other joints: {', '.join(plant.joints)}")
    return Stored(about, arrays)


def check_fits(name: str, made_for: tuple[str, float | None], plant: str, period: float) -> None:
    """Refuse something that was made for another plant or period."""
    own_plant, own_period = made_for
    if own_plant != plant:
        raise InputError(f"{name} was made for the {own_plant}, not the {plant}")
    if own_period is not None and not math.isclose(own_period, period, rel_tol=1e-6):
        raise InputError(f"{name} was made for a period of {own_period * 1e3:g} ms, not {period * 1e3:g} ms")


def _finite(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isfinite(array).all())
