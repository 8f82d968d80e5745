"""The guard: a process that turns the motor off when the loop hangs or dies.

A card opens in one process only and keeps its last voltage. So when the heartbeat stops, the
guard kills the loop's process, opens the card itself and turns it off.
"""

import os
import pkgutil
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from qube_rt.rt_core.companion import Companion, receive, serve
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.realtime import GUARD_PRIORITY, raise_priority

# Past the loop's own 50 ms stop, which can still brake, and in time to be off by 150 ms.
HEARTBEAT_TIMEOUT = 0.09
RETRY_TIME = 3.0
BEAT, DISARM = b".", b"x"


class Guard:
    """The loop's end. `switch` names a function, `module:name`, that returns a way to cut the power."""

    def __init__(self, switch: str, arguments: list[str]) -> None:
        settings = {"pid": os.getpid(), "switch": switch, "arguments": arguments}
        self._companion = Companion("guard", __name__, settings)

    def arm(self) -> None:
        if self._companion.process.poll() is not None or not self.beat():
            raise DeviceError("the guard process has died, so the motor stays off. Start the run again")

    def beat(self) -> bool:
        """Call after each write. False if the guard has died."""
        return self._companion.send(BEAT)

    def disarm(self) -> None:
        """Call only once the motor is known to be off."""
        self._companion.send(DISARM)

    def close(self) -> None:
        """If still armed, the guard now opens the card and turns it off."""
        self._companion.close()


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    cut_power = pkgutil.resolve_name(settings["switch"])(*settings["arguments"])
    loop = psutil.Process(settings["pid"])
    raise_priority(GUARD_PRIORITY)

    def watch(link: socket.socket) -> None:
        reason = "the loop let go of the rig without turning it off"
        try:
            while heard := receive(link):
                link.settimeout(None if heard.endswith(DISARM) else HEARTBEAT_TIMEOUT)
        except TimeoutError:
            reason = f"the loop wrote nothing for {HEARTBEAT_TIMEOUT * 1e3:.0f} ms, so its process was killed"
            with suppress(psutil.Error):
                loop.kill()
        if link.gettimeout() is not None:
            outcome = _turn_off(cut_power)
            with suppress(OSError):
                print(f"\nqube guard: {reason}. {outcome}", file=sys.stderr, flush=True)

    return watch


def _turn_off(cut_power: Callable[[], None]) -> str:
    deadline = time.monotonic() + RETRY_TIME
    while True:
        try:
            cut_power()
        except DeviceError as error:
            if time.monotonic() > deadline:
                return f"THE MOTOR MAY STILL BE ON: switch the Qube off. {error}"
            time.sleep(0.002)  # a dying process holds the card for a moment
        else:
            return "The motor is off."


if __name__ == "__main__":
    serve(_prepare)
