"""A real motor's heat, remembered from one program to the next."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qube_rt.rt_core.io.files import state_file
from qube_rt.rt_core.rig import CONTINUOUS_AMPS
from qube_rt.rt_core.safety.machine import Heat

IN_USE = "in use"


@contextmanager
def remembered_heat(motor: str) -> Iterator[Heat]:
    """Load the motor's heat, and save it afterwards. After a killed program it is taken to be at its limit."""
    path = state_file("heat", motor)
    heat = Heat()
    with suppress(OSError, ValueError):
        heat.level = CONTINUOUS_AMPS**2 if (note := path.read_text()) == IN_USE else float(note)
        heat.update(0.0, 0.0 if note == IN_USE else max(0.0, time.time() - path.stat().st_mtime))
    with suppress(OSError):
        path.write_text(IN_USE)
    try:
        yield heat
    finally:
        with suppress(OSError):
            path.write_text(repr(heat.level))
