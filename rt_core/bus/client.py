"""Listening to a live run, and commanding it."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import msgspec
import zmq

from qube_rt.rt_core.bus.addresses import loopback_address, shared_addresses
from qube_rt.rt_core.bus.commands import MAX_BYTES, parse_command
from qube_rt.rt_core.bus.discovery import find_run
from qube_rt.rt_core.bus.keys import load_key
from qube_rt.rt_core.errors import DeviceError, InputError, brief, number
from qube_rt.rt_core.io.files import PathLike
from qube_rt.rt_core.process.helper import WAKE_INTERVAL

SILENCE = 1.0  # s without a message, after which we check that the run still exists
REMOTE_SILENCE = 10.0  # s without a message, after which a run on another machine is given up
REPLY_TIMEOUT, REDESIGN_TIMEOUT = 5.0, 30.0
LONGEST_WAIT = 1e6  # s, short of inf


class Message(NamedTuple):
    topic: str
    data: dict[str, Any]


class Client:
    """Listens to a live run and commands it. Iterating gives each `Message` until the run ends.

    A command returns once the run has applied it. It raises InputError if the run refuses it, and DeviceError
    if the run does not answer.

    Args:
        address: A port, or HOST:PORT with `key`. By default, the one run that is live on this machine.
        wait: Seconds to wait for the run to appear.
        key: A file from `qube keys`, for a run on another machine.

    Raises:
        InputError: No such run is live, several are, or the key is not valid.
    """

    def __init__(
        self, address: str | int | None = None, *, wait: float = 0.0, key: PathLike | None = None
    ) -> None:
        wait = _seconds("the wait", wait)
        self._key = None if key is None else load_key(key, "operator", "watcher")
        self.address, self._commands = (
            shared_addresses(address) if self._key else _local_addresses(address, wait)
        )
        self.may_command = not self._key or self._key.role == "operator"
        self.ended = False  # whether the run was heard to end
        self.dropped = 0  # ticks lost because this client was too slow
        self._next_tick: int | None = None
        self._remote_timeout = max(wait, REMOTE_SILENCE)
        self._context = zmq.Context()
        self._socket = self._connect(zmq.SUB, self.address)
        self._socket.subscribe(b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Message]:
        while True:
            if message := self.receive(self._remote_timeout if self._key else SILENCE):
                yield message
                self.ended = message.topic == "event" and message.data["kind"] == "end"
                if self.ended:
                    return
            elif self._key:
                raise self._no_answer_error()
            elif not find_run(self.address):
                return

    def receive(self, timeout: float) -> Message | None:
        """The next message, or None after `timeout` seconds."""
        if not _wait_for(self._socket, timeout):
            return None
        topic, body = self._socket.recv_multipart()
        message = Message(topic.decode(), msgspec.json.decode(body))
        if message.topic == "tick":
            if self._next_tick is not None:
                self.dropped += max(0, message.data["seq"] - self._next_tick)
            self._next_tick = message.data["seq"] + 1
        return message

    def status(self, timeout: float = REDESIGN_TIMEOUT) -> dict[str, Any]:
        """Wait for the next `run` message: the active controller, its live parameters, and those on offer."""
        with self._connect(zmq.SUB, self.address) as listener:
            listener.subscribe(b"run")
            if not _wait_for(listener, timeout):
                raise self._no_answer_error()
            return dict(msgspec.json.decode(listener.recv_multipart()[1]))

    def stop(self) -> None:
        """Take authority from the controller, brake, and end the run."""
        self._command(command="stop")

    def set_reference(self, spec: float | str) -> None:
        """Change the reference to a number, or a step, square or sine as in `run`. Its time counts from now."""
        self._command(command="reference", spec=spec)

    def set(self, **values: Any) -> None:
        """Change live parameters of the active controller, all between the same two ticks."""
        self._command(REDESIGN_TIMEOUT, command="set", values=values)

    def switch(self, controller: str) -> None:
        """Reset another of the controllers on offer, by its name, and hand control to it."""
        self._command(command="switch", controller=controller)

    def push(self, torque: float | None = None, duration: float = 0.05, on: str = "pendulum") -> None:
        """Apply `torque` N m (by default a nudge) for `duration` s to a simulated rig's "arm" or "pendulum"."""
        self._command(
            command="push",
            torque=None if torque is None else number("the torque", torque),
            duration=duration,
            on=on,
        )

    def close(self) -> None:
        """Disconnect. The run goes on."""
        self._context.destroy(linger=0)

    def _command(self, timeout: float = REPLY_TIMEOUT, **fields: Any) -> None:
        if not self.may_command:
            raise InputError("a watcher's key cannot command. Use operator.key")
        try:
            message = msgspec.json.encode(fields, enc_hook=lambda value: value.tolist())
        except (AttributeError, OverflowError, RecursionError, ValueError):
            raise InputError(
                f"a command holds numbers, lists of them and text, unlike {brief(fields)}"
            ) from None
        if len(message) > MAX_BYTES:
            raise InputError(f"the command is over the limit of {MAX_BYTES:,} bytes")
        parse_command(message)
        with self._connect(zmq.REQ, self._commands) as request:
            request.send(message)
            deadline = time.monotonic() + timeout
            while not request.poll(100):
                if not self._key and not find_run(self.address) and not request.poll(100):
                    if fields["command"] == "stop":
                        return
                    raise InputError(f"the run at {self.address} has ended")
                if time.monotonic() > deadline:
                    raise self._no_answer_error()
            reply = msgspec.json.decode(request.recv())
        if not reply["ok"]:
            raise InputError(reply["error"])

    def _connect(self, kind: int, address: str) -> "zmq.Socket[bytes]":
        socket: zmq.Socket[bytes] = self._context.socket(kind)
        socket.linger = 0
        if self._key:
            self._key.secure(socket)
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            raise InputError(f"cannot reach {address}: {error.strerror}") from None
        return socket

    def _no_answer_error(self) -> DeviceError:
        remedy = (
            "Check its address, the firewall and the keys" if self._key else "Press Ctrl-C in its terminal"
        )
        return DeviceError(f"the run at {self.address} did not answer. {remedy}")


def _seconds(name: str, value: float) -> float:
    return value if value == math.inf else number(f"{name}, in seconds,", value, 0, LONGEST_WAIT)


def _wait_for(socket: "zmq.Socket[bytes]", timeout: float) -> bool:
    """Whether a message comes in time."""
    deadline = time.monotonic() + _seconds("the time-out", timeout)
    while not socket.poll(math.ceil(1000 * min(timeout, WAKE_INTERVAL))):
        if (timeout := deadline - time.monotonic()) <= 0:
            return False
    return True


def _local_addresses(address: str | int | None, wait: float) -> tuple[str, str]:
    """The telemetry and command addresses of a run on this machine."""
    bus = None if address is None else loopback_address(address)
    deadline = time.monotonic() + wait
    while not (run := find_run(bus)):
        if time.monotonic() >= deadline:
            raise InputError(f"no run is live{f' at {bus}' if bus else ''}. Start one with `qube run`")
        time.sleep(0.05)
    return run.bus, run.commands
