"""A real motor's heat, remembered from one program to the next."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qube_rt.rt_core.files import state_folder
from qube_rt.rt_core.safety import Heat


@contextmanager
def remembered_heat(motor: str) -> Iterator[Heat]:
    path = state_folder() / f"heat-{zlib.crc32(motor.encode()):08x}"
    heat = Heat()
    with suppress(OSError, ValueError):
        heat.level = float(path.read_text())
        heat.update(0.0, max(0.0, time.time() - path.stat().st_mtime))
    try:
        yield heat
    finally:
        with suppress(OSError):
            path.write_text(repr(heat.level))
