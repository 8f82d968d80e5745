"""Real-time priority, locked memory and core pinning: asking the system for them, and undoing them."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

# Below the kernel's interrupt threads (50), which carry the USB traffic.
TELEMETRY_PRIORITY, LOOP_PRIORITY, GUARD_PRIORITY = 30, 40, 45
GARBAGE_OBJECTS = 5000
# MCL_CURRENT | MCL_ONFAULT. Locking unused pages too triples the memory, and the time that a kill takes.
_LOCK_PAGES_IN_USE = 1 | 4


def raise_priority(priority: int) -> tuple[str, Callable[[], None]] | None:
    """Returns what was granted and how to undo it, or None."""
    with suppress(OSError, psutil.Error):
        if sys.platform == "linux":
            policy, before = os.sched_getscheduler(0), os.sched_getparam(0)
            os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
            # Only root may clear the reset-on-fork flag.
            return "SCHED_FIFO", lambda: os.sched_setscheduler(0, policy | os.SCHED_RESET_ON_FORK, before)
        if sys.platform == "win32":
            process = psutil.Process()
            before = process.nice()
            process.nice(psutil.HIGH_PRIORITY_CLASS)
            return "high priority", lambda: process.nice(before)
    return None


def hurry_telemetry() -> None:
    """Raise the priority of ZeroMQ's I/O thread. ZeroMQ's own option for this aborts the process if refused."""
    if sys.platform == "linux":
        newest = sorted(Path("/proc/self/task").iterdir(), key=lambda thread: -int(thread.name))
        with suppress(OSError, StopIteration):
            thread = next(thread for thread in newest if (thread / "comm").read_text().startswith("ZMQbg/IO"))
            os.sched_setscheduler(int(thread.name), os.SCHED_FIFO, os.sched_param(TELEMETRY_PRIORITY))


@contextmanager
def real_time(pin: bool) -> Iterator[list[str]]:
    """Turn off garbage collection and BLAS threads, and ask for real-time treatment. Yields what was granted."""
    granted = []
    with ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        if gc.isenabled():
            gc.collect(1)
            gc.disable()
            undo.callback(gc.enable)
        if sys.platform == "linux":
            libc = ctypes.CDLL(None)
            if libc.mlockall(_LOCK_PAGES_IN_USE) == 0:
                undo.callback(libc.munlockall)
                granted.append("locked memory")
            if pin and len(cores := os.sched_getaffinity(0)) > 1:
                with suppress(OSError):
                    os.sched_setaffinity(0, {max(cores)})
                    undo.callback(os.sched_setaffinity, 0, cores)
                    granted.append(f"pinned to core {max(cores)}")
        if sys.platform == "win32":  # whose time-outs are otherwise rounded up to 16 ms
            ctypes.windll.winmm.timeBeginPeriod(1)
            undo.callback(ctypes.windll.winmm.timeEndPeriod, 1)
        if priority := raise_priority(LOOP_PRIORITY):
            granted.append(priority[0])
            undo.callback(priority[1])
        yield granted


def collect_young_garbage() -> None:
    """Call between ticks, so that a controller that makes reference cycles cannot fill the memory."""
    if gc.get_count()[0] > GARBAGE_OBJECTS:
        gc.collect(0)
