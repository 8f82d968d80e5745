"""A real rig's stepped loop, in a process of its own.

An agent may pause, train or sit at a breakpoint between steps. In the loop's own process the guard
would kill it for that. From outside, a late step only ends the episode, with proper braking.
"""

import json
import logging
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from qube_rt.rt_core.bus.addresses import ANY_PORT
from qube_rt.rt_core.bus.publisher import Bus
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import make_reference
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.io.rig_file import logged_rig, rig_toml
from qube_rt.rt_core.process.companion import Companion, receive, serve
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import MAX_SILENCE
from qube_rt.sessions.opening import connect
from qube_rt.sim.gym.stepping import SteppedLoop, StepResult
from qube_rt.verbs.run import describe_run

LATE = "step() came over {:.0f} ms after the reading. Train between episodes, not during them"


class RemoteSession:
    """The rig is opened at the first reset, and stays open until `close`."""

    def __init__(self, rig: Rig, period: float, duration: float) -> None:
        self._settings = {"rig": rig_toml(rig), "period": period, "duration": duration}
        self._process: Companion | None = None
        self._halted = ""

    def reset(self, seed: int) -> StepResult:
        frame = None if self._halted else self._ask(None)
        if frame is None or self._halted:
            raise DeviceError(
                f"the rig stays off after {self._halted}. Check it, then make a new environment"
            )
        return frame

    def step(self, u: float) -> StepResult:
        return self._ask(u)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.close()

    def _ask(self, u: float | None) -> StepResult:
        self._process = self._process or Companion("rig", __name__, self._settings)
        try:
            frame = StepResult(*json.loads(self._process.ask(json.dumps(u).encode())))
        except BaseException:
            self.close()  # or a late answer would be taken for the next one's
            raise
        if frame.fatal:
            self._halted = f"{frame.cause} ({frame.detail})"
            self.close()
        return frame


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    logging.basicConfig(format="%(message)s")
    rig = logged_rig(settings["rig"])
    period, duration = settings["period"], settings["duration"]
    patience = MAX_SILENCE - period - 0.005

    def answer(link: socket.socket) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with ExitStack() as stack:
            bus = stack.enter_context(closing(Bus(ANY_PORT, f"gymnasium on {rig.driver}")))
            connection = stack.enter_context(connect(rig, period, fast=False))

            def at_rest(seed: int) -> Connection:
                connection.get_ready(bus.take_commands)
                connection.rest(connection.idle)
                return connection

            def begin(connection: Connection) -> Episode:
                header = describe_run(rig, connection, duration, controller={"name": "gymnasium"})
                outputs = Outputs(log=True, bus=bus, keep=False)
                return Episode(connection, header, RateFilter[float](), make_reference(0.0), outputs)

            session = stack.enter_context(closing(SteppedLoop(at_rest, begin)))
            while True:
                link.settimeout(patience if session.powered else None)
                try:
                    request = receive(link)
                except TimeoutError:
                    session.stop(Cause.LATE, LATE.format(patience * 1e3))
                    continue
                if not request:
                    return
                u = json.loads(request)
                # A fault may have come while braking, after the last answer had gone.
                frame = (session.fault() or session.reset(0)) if u is None else session.step(u)
                link.sendall(json.dumps(frame).encode() + b"\n")

    return answer


if __name__ == "__main__":
    serve(_prepare)
