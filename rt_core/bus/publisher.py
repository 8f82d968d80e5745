"""The loop's end of the ZeroMQ bus: telemetry out, and commands in from the gateway. No tick blocks here."""

import json
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import msgspec
import zmq

from qube_rt.rt_core.bus.addresses import ANY_PORT, QUEUE_MESSAGES, shared_addresses
from qube_rt.rt_core.bus.commands import Command, StopRun
from qube_rt.rt_core.bus.discovery import announce
from qube_rt.rt_core.bus.keys import Key
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.io.files import remove
from qube_rt.rt_core.log.recorder import Header
from qube_rt.rt_core.process.helper import HelperProcess
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.timing.realtime import hurry_telemetry

if TYPE_CHECKING:
    from qube_rt.rt_core.bus.steering import CommandHandler

MAX_SUBSCRIPTION_BYTES = 1024
_ANNOUNCED = ("outline", "format", "started", "plant", "period", "duration", "columns", "clock", "driver")
_decode = msgspec.json.Decoder(tuple[int, Command]).decode


class Bus:
    """Publishes a run and takes its commands. A stop command also stops all later episodes.

    With the rig's `key`, `address` is where other machines reach it.
    """

    def __init__(self, address: str, title: str, key: Key | None = None) -> None:
        shared = shared_addresses(address) if key else None
        self._episodes = 0
        self._stop: Stop | None = None
        self._steering: CommandHandler | None = None
        with ExitStack() as undo:
            context = zmq.Context()
            undo.callback(context.destroy, linger=100)
            self._telemetry = context.socket(zmq.PUB)
            self._telemetry.maxmsgsize, self._telemetry.sndhwm = MAX_SUBSCRIPTION_BYTES, QUEUE_MESSAGES
            try:
                self._telemetry.bind(ANY_PORT if key else address)
            except zmq.ZMQError as error:
                raise InputError(
                    f"cannot open the bus at {address}: {error.strerror}. Try another port"
                ) from None
            self.address = self._telemetry.getsockopt_string(zmq.LAST_ENDPOINT)
            settings = {"bus": self.address, "shared": shared, "key": msgspec.to_builtins(key)}
            try:
                self._gateway = HelperProcess("bus", "qube_rt.rt_core.bus.gateway", settings)
            except DeviceError as error:
                raise (InputError(str(error)) if key else error) from None
            undo.callback(self._gateway.close)
            hurry_telemetry()
            commands = self._gateway.ask(b"?").decode().strip()
            undo.callback(remove, announce(title, self.address, commands))
            self._undo = undo.pop_all()

    def begin(self, header: Header, setup: Setup, steering: "CommandHandler | None") -> Stop | None:
        """Take commands until `end`; without `steering`, only stop. Returns a stop that came earlier."""
        self._episodes += 1
        self._steering, self._ticks, self._announcements = steering, 0, 0
        self._announce_every = max(1, round(0.5 / header.period))
        self._run_info = {field: getattr(header, field) for field in _ANNOUNCED}
        self._run_info |= {"controller": header.controller.get("name"), "limits": setup.limits}
        self._to_gateway({"episode": {"number": self._episodes, "setup": setup.as_builtins()}})
        return self.take_commands()

    def end(self) -> None:
        self._to_gateway({"episode": None})

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        self._publish(topic, message)
        if topic != b"tick":
            return None
        if self._ticks % self._announce_every == 0:  # for those who joined late
            self._announce()
        self._ticks += 1
        return self.take_commands()

    def close(self) -> None:
        self._undo.close()

    def _publish(self, topic: bytes, message: bytes) -> None:
        self._telemetry.send(topic, zmq.SNDMORE)
        self._telemetry.send(message)

    def _announce(self) -> None:
        state = self._steering.state if self._steering else {}
        self._publish(b"run", msgspec.json.encode({"seq": self._announcements, **self._run_info, **state}))
        self._announcements += 1

    def take_commands(self) -> Stop | None:
        """Apply the commands that have come: at most a stop and one other. Returns the stop, once there is one."""
        lines = self._gateway.lines()
        if lines is None:
            self._stop = self._stop or Stop(Cause.BUS_LOST, "the process that takes commands died")
        for episode, command in map(_decode, lines or ()):
            if isinstance(command, StopRun):
                self._stop = self._stop or Stop(Cause.STOP_COMMAND, "asked for over the bus")
                self._to_gateway({"stopped": True})
            elif episode == self._episodes:
                self._to_gateway(self._apply(command))
        return self._stop

    def _apply(self, command: Command) -> dict[str, Any]:
        if not self._steering:
            return {"ok": False, "error": "this job sets its own course, and takes only stop"}
        try:
            if job := self._steering.apply(command):
                return {"redesign": job}
        except InputError as error:
            return {"ok": False, "error": str(error)}
        self._announce()
        return {"ok": True, "t": self._steering.t}

    def _to_gateway(self, message: dict[str, Any]) -> None:
        self._gateway.send(json.dumps(message).encode() + b"\n")  # json keeps a limit of infinity
