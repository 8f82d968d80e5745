"""Checking that a job's outputs overwrite neither each other nor its inputs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path, checking_inputs


def check_apart(
    outputs: Mapping[str, PathLike | bool | None], inputs: Iterable[PathLike | None] = ()
) -> None:
    """Raise InputError if two `outputs` (paths by label) are the same file, or one is among the `inputs`.

    An input that is a folder stands for every file that is in it now.
    """
    taken = []
    for source in (as_path(name) for name in inputs if name):
        taken.append(("an input", source))
        if source.is_dir():
            taken += [(f"an input in the folder {source}", file) for file in source.iterdir()]
    for label, name in outputs.items():
        if name is None or isinstance(name, bool):
            continue
        path = as_path(name)
        for other, used in taken:
            if _same(path, used):
                raise InputError(f"{other} and {label} are the same file, {path}. Give each its own name")
        taken.append((label, path))


@contextmanager
def protecting_inputs(
    outputs: Mapping[str, PathLike | bool | None], inputs: Iterable[PathLike | None] = ()
) -> Iterator[None]:
    """`check_apart`, now and for each file that is read inside the block.

    That covers the inputs that only show as names are resolved: the file in `qube2:FILE` or `FILE.py:Class`,
    a study's trained file, a rig file's model.
    """
    check_apart(outputs, inputs)
    with checking_inputs(lambda path: check_apart(outputs, [path])):
        yield


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # not there yet
        return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))
