"""The runs that are live on this machine, so that they are found without an address."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import replacing, state_folder


class LiveRun(msgspec.Struct, frozen=True):
    pid: int
    born: float  # the process's creation time, which tells it from a later one with the same pid
    title: str
    bus: str
    commands: str


def announce(title: str, bus: str, commands: str) -> Path:
    """Record this run in a state file, and return its path. Deleting the file withdraws the run."""
    entry = LiveRun(os.getpid(), psutil.Process().create_time(), title, bus, commands)
    path = state_folder() / f"run-{entry.pid}-{bus.rpartition(':')[2]}.json"
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(entry))
    return path


def live_runs() -> list[LiveRun]:
    runs = []
    for path in sorted(state_folder().glob("run-*.json")):
        with suppress(OSError, msgspec.DecodeError):  # it may end while we look
            entry = msgspec.json.decode(path.read_bytes(), type=LiveRun)
            if _alive(entry):
                runs.append(entry)
            else:
                path.unlink()
    return runs


def find_run(bus: str | None) -> LiveRun | None:
    """The run with this bus address, else the only one."""
    runs = [run for run in live_runs() if bus in (None, run.bus)]
    if len(runs) > 1:
        listing = "; ".join(f"{run.bus} ({run.title})" for run in runs)
        raise InputError(f"{len(runs)} runs are live. Name one by its address: {listing}")
    return runs[0] if runs else None


def _alive(entry: LiveRun) -> bool:
    try:
        process = psutil.Process(entry.pid)
        return abs(process.create_time() - entry.born) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
