"""Keeping one job's files from replacing each other."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.files import PathLike, as_path


def check_apart(
    outputs: Mapping[str, PathLike | bool | None], inputs: Iterable[PathLike | None] = ()
) -> None:
    """Refuse two `outputs`, by their labels, that are one file, and one that is among the `inputs`."""
    taken = [("an input", as_path(name)) for name in inputs if name]
    for label, name in outputs.items():
        if name is None or isinstance(name, bool):
            continue
        path = as_path(name)
        for other, used in taken:
            if _same(path, used):
                raise InputError(f"{other} and {label} are the same file, {path}. Give each its own name")
        taken.append((label, path))


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # not there yet
        return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))
