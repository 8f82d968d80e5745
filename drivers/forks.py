"""Keeping a device out of the processes that a controller may fork or start.

A child inherits every open file. If it outlived a killed run it would hold the card, and the guard could not
open it to cut the motor.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_withheld: dict[int, os.stat_result] = {}


@contextmanager
def withheld_from_children() -> Iterator[None]:
    """Applies to the files that are opened within the block. The SDK does not say which those are."""
    before = _open_files()
    yield
    for descriptor, identity in _open_files().items():
        if descriptor not in before or not os.path.samestat(before[descriptor], identity):
            os.set_inheritable(descriptor, False)
            _withheld[descriptor] = identity


def _open_files() -> dict[int, os.stat_result]:
    files = {}
    for entry in [] if sys.platform == "win32" else Path("/dev/fd").iterdir():
        with suppress(OSError):  # the listing's own
            files[int(entry.name)] = os.fstat(int(entry.name))
    return files


def _close_in_child() -> None:
    """Point the descriptors at the null device. They stay open, since objects in the child may yet close them."""
    for descriptor, identity in _withheld.items():
        with suppress(OSError), Path(os.devnull).open("rb") as nothing:
            if os.path.samestat(os.fstat(descriptor), identity):
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


if sys.platform != "win32":  # which has no fork
    os.register_at_fork(after_in_child=_close_in_child)
