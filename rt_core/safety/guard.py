"""The guard: a process that turns the motor off when the loop hangs or dies.

A card opens in one process only and keeps its last voltage. So when the heartbeat stops, the
guard kills the loop's process, opens the card itself and turns it off. In case the guard dies too,
a state file records that the motor is on, until it is known to be off.
"""

import json
import logging
import os
import pkgutil
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.io.files import remove, state_file, state_files
from qube_rt.rt_core.process.helper import HelperProcess, receive, serve
from qube_rt.rt_core.timing.realtime import GUARD_PRIORITY, raise_priority

if sys.platform == "win32":
    from qube_rt.rt_core.process.windows import show_alarm

logger = logging.getLogger("qube_rt")

# Longer than the loop's own 50 ms limit, after which it can still brake; short enough to be off by 150 ms.
HEARTBEAT_TIMEOUT = 0.09
RETRY_TIME = 3.0
BEAT, DISARM = b".", b"x"
IS_OFF = "The motor is off."
NOT_OURS = (
    "THE MOTOR MAY STILL BE ON: switch it off. Its driver is your own, and runs only where you name it."
)
HELD_IN_JOB = (
    "the motor stays off, since the program that started this one holds it in a Windows job object. "
    "Ending that job would kill the guard too, and leave the motor on. "
    "Run this from Command Prompt or PowerShell (docs/safety.md)"
)


class Guard:
    """The loop's handle on the guard.

    `switch` names a function, `module:name`, that returns a power-off function. It is called with the `arguments`,
    which identify the device, and with the `extras`, which are kept out of the state file.
    """

    def __init__(self, switch: str, arguments: list[str], **extras: Any) -> None:
        self._note = state_file("powered", " ".join(arguments))
        job = {"switch": switch, "arguments": arguments}
        settings = job | {"pid": os.getpid(), "note": self._note, "timeout": HEARTBEAT_TIMEOUT}
        settings |= {"extras": extras}
        self._companion = HelperProcess("guard", __name__, settings, orphan=True)
        self.description = "the guard process"
        if self._companion.in_job:
            if os.environ.get("QUBE_RT_ALLOW_JOB") != "1":
                self.close()
                raise DeviceError(HELD_IN_JOB)
            self.description += ", unless this program's job object is ended"
        keepers = [(each.pid, each.create_time()) for each in (psutil.Process(), self._companion.process)]
        self._note_text = json.dumps(job | {"keepers": keepers})

    def arm(self) -> None:
        self._note.write_text(self._note_text)  # first, since a slow disk would look like a hang
        if self._companion.lines() is None or not self.beat():
            remove(self._note)
            raise DeviceError("the guard process has died, so the motor stays off. Start the run again")

    def beat(self) -> bool:
        """Call after each write. False if the guard has died."""
        return self._companion.send(BEAT)

    def disarm(self) -> None:
        """Call only once the motor is known to be off."""
        self._companion.send(DISARM)
        remove(self._note)

    def close(self) -> None:
        """If still armed, the guard now opens the card and turns it off."""
        self._companion.close()


def turn_off_abandoned_motors(switches: Sequence[str]) -> None:
    """Turn off any motor that was on when its loop and its guard both died.

    A state file must not choose what code runs. So if its switch is not among `switches`, this only warns.
    """
    for path in state_files("powered"):
        with suppress(OSError, ValueError):
            note = json.loads(path.read_text())
            if any(_is_alive(*process) for process in note["keepers"]):
                continue
            logger.warning(
                "An earlier run ended without turning its motor off (%s).", " ".join(note["arguments"])
            )
            if (switch := note.get("switch", switches[0])) in switches:
                logger.warning("%s", _turn_off(partial(_cut_now, switch, note["arguments"]), path, 0.0))
            else:
                logger.warning(NOT_OURS)
            # Even on failure: the Qube may have been put away, and opening it turns it off anyway.
            remove(path)


def _cut_now(switch: str, arguments: list[str]) -> None:
    pkgutil.resolve_name(switch)(*arguments)()


def _is_alive(pid: int, started: float) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    return False


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    cut_power = pkgutil.resolve_name(settings["switch"])(*settings["arguments"], **settings["extras"])
    loop, timeout = psutil.Process(settings["pid"]), settings["timeout"]
    raise_priority(GUARD_PRIORITY)

    def watch(link: socket.socket) -> None:
        reason = "the loop let go of the rig without turning it off"
        try:
            while heard := receive(link):
                link.settimeout(None if heard.endswith(DISARM) else timeout)
        except TimeoutError:
            reason = f"the loop wrote nothing for {timeout * 1e3:.0f} ms, so its process was killed"
            with suppress(psutil.Error):
                loop.kill()
        if link.gettimeout() is not None:
            outcome = _turn_off(cut_power, Path(settings["note"]), RETRY_TIME)
            with suppress(OSError):
                print(f"\nqube guard: {reason}. {outcome}", file=sys.stderr, flush=True)
            if sys.platform == "win32" and outcome != IS_OFF and not loop.is_running():
                show_alarm(outcome)  # the terminal may have been closed

    return watch


def _turn_off(cut_power: Callable[[], None], note: Path, retry_time: float) -> str:
    deadline = time.monotonic() + retry_time
    while True:
        try:
            cut_power()
        except DeviceError as error:
            if time.monotonic() > deadline:
                return f"THE MOTOR MAY STILL BE ON: switch the rig off. {error}"
            time.sleep(0.002)  # a dying process holds the card for a moment
        else:
            remove(note)
            return IS_OFF


if __name__ == "__main__":
    serve(_prepare)
