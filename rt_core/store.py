"""The format of data sets and trained files: an npz of arrays with JSON metadata, and never a pickle."""

import json
import math
import zipfile
from abc import ABC, abstractmethod
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.files import PathLike, as_path, check_format, check_readable, check_writable, replacing
from qube_rt.rt_core.plant import PLANTS

FORMAT = 1
MAX_BYTES = 4_000_000_000
METADATA = "qube_rt"


class About(msgspec.Struct, frozen=True):
    """`origin` says how the file was made; `details` are the kind's own."""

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
        check_writable(path, overwrite)
        with replacing(path) as scratch, scratch.open("wb") as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        metadata = {"format": FORMAT, "version": version("qube-rt"), **msgspec.to_builtins(self.about)}
        np.savez(file, **{METADATA: np.array(json.dumps(metadata))}, **self.arrays)  # type: ignore[arg-type]


class Storable(ABC):
    """A data set, a model or a trained controller."""

    @abstractmethod
    def stored(self) -> Stored: ...

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        self.stored().save(as_path(path), overwrite)


def is_stored(path: Path) -> bool:
    """By content, whatever the name. A file that was cut short still counts, so that it is reported as such."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return start.startswith(b"PK") and f"{METADATA}.npy".encode() in start


def read_npz(path: Path, numbers_only: bool = False) -> dict[str, NDArray[Any]]:
    check_readable(path, MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES / 1e9:g} GB")
        with np.load(path, allow_pickle=False) as arrays:
            found = {}
            for name in arrays:
                with (
                    suppress(ValueError) if numbers_only else nullcontext()
                ):  # a pickled object, such as a dict
                    found[name] = arrays[name]
            return found
    except PermissionError:
        raise
    except Exception as error:  # a flipped bit makes zipfile and numpy raise nearly anything
        raise InputError(f"{path} is damaged, or is not an npz file of numbers: {error}") from None


def load_stored(path: Path) -> Stored:
    check_readable(path, MAX_BYTES)
    if not is_stored(path):
        raise InputError(f"{path} was not made by `qube import`, `qube fit` or `qube train`")
    arrays = read_npz(path)
    try:
        metadata = msgspec.json.decode(str(arrays.pop(METADATA)), type=dict[str, Any])
        check_format(path, metadata.get("format"), FORMAT)
        about = msgspec.convert(metadata, About)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if about.plant not in PLANTS or not about.period > 0 or not all(map(_finite, arrays.values())):
        raise InputError(f"{path} is damaged: its plant, period or numbers make no sense")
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
