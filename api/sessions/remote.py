"""A real rig's stepped loop, in a process of its own.

An agent may pause, train or sit at a breakpoint between steps. In the loop's own process the guard
would kill it for that. From outside, a late step only ends the episode, with proper braking.
"""

import json
import logging
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.own import unpack
from qube_rt.rt_core.episode import LOG_FOLDER
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.io.rig_file import logged_rig, rig_toml
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.process.helper import HelperProcess, receive, serve
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import MAX_SILENCE
from qube_rt.sessions.session import Session
from qube_rt.sim.gym.stepping import SteppedLoop, StepResult

LATE = "step() came over {:.0f} ms after the reading. Train between episodes, not during them"


class RemoteStepper:
    """The rig is opened at the first reset, and stays open until `close`."""

    def __init__(self, rig: Rig, period: float, duration: float) -> None:
        timeout = MAX_SILENCE - period - 0.005  # for the agent's step
        self._settings = {"rig": rig_toml(rig), "period": period, "duration": duration, "timeout": timeout}
        self._settings |= {"driver": driver_kind(rig.driver).packed(), "plant": own.packed(rig.version)}
        self._process: HelperProcess | None = None
        self._off_after = ""

    def reset(self, seed: int) -> StepResult:
        result = None if self._off_after else self._ask(None)
        if result is None or self._off_after:
            raise DeviceError(
                f"the rig stays off after {self._off_after}. Check it, then make a new environment"
            )
        return result

    def step(self, u: float) -> StepResult:
        return self._ask(u)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.close()

    def _ask(self, u: float | None) -> StepResult:
        self._process = self._process or HelperProcess("rig", __name__, self._settings)
        try:
            result = StepResult(*json.loads(self._process.ask(json.dumps(u).encode())))
        except BaseException:
            self.close()  # or a late answer would be mistaken for the answer to the next request
            raise
        if result.fatal:
            self._off_after = f"{result.cause} ({result.detail})"
            self.close()
        return result


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    logging.basicConfig(format="%(message)s")
    sys.stdout = sys.stderr  # nobody empties this process's own, so a driver's `print` would come to block
    own.unpack(settings["plant"])
    rig = logged_rig(settings["rig"])
    rig = replace(rig, version=own.version_of(rig.plant))  # so that the guard gets the plant too
    if settings["driver"]:
        rig = replace(rig, driver=unpack(settings["driver"]).name)
    period, duration, timeout = settings["period"], settings["duration"], settings["timeout"]

    def answer(link: socket.socket) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with Session(rig, period, fast=False) as session:
            session.open_bus("gymnasium")
            connection = session.connect()
            stepper = SteppedLoop(lambda seed: connection, partial(session.stepped_episode, duration))
            session.callback(stepper.close)

            def reset() -> StepResult:
                if fault := stepper.fault():  # it may have come while braking, after the last answer had gone
                    return fault
                stop = session.settle(LOG_FOLDER)
                return StepResult([], 0.0, *stop, fatal=True) if stop else stepper.reset(0)

            while True:
                link.settimeout(timeout if stepper.powered else None)
                try:
                    request = receive(link)
                except TimeoutError:
                    stepper.stop(Cause.LATE, LATE.format(timeout * 1e3))
                    continue
                if not request:
                    return
                u = json.loads(request)
                result = reset() if u is None else stepper.step(u)
                link.sendall(json.dumps(result).encode() + b"\n")

    return answer


if __name__ == "__main__":
    serve(_prepare)
