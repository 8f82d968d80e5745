"""Saving the firmware's source for the user to flash."""

from importlib.resources import files
from pathlib import Path

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import check_writable, replacing

NAME = "qube_bridge"
SOURCE = files("qube_rt.drivers.bridge") / NAME / f"{NAME}.ino"


def save_sketch(folder: Path, overwrite: bool) -> Path:
    """Arduino's tools want a sketch inside a folder of its own name."""
    path = folder / NAME / SOURCE.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path.parent}: {error.strerror}") from None
    check_writable(path, overwrite)
    with replacing(path) as scratch:
        scratch.write_bytes(SOURCE.read_bytes())
    return path
