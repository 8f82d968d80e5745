"""Listening to a live run, and stopping it."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import msgspec
import zmq

from qube_rt.rt_core.bus import ACCEPTED, STOP, loopback_address
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.registry import find_run

SILENCE = 1.0  # s, after which we look whether the run still exists
REPLY_TIMEOUT = 2.0


class Message(NamedTuple):
    topic: str
    data: dict[str, Any]


class Client:
    """Iterating gives each message until the run ends. With no address it finds the one live run."""

    def __init__(self, address: str | int | None = None, *, wait: float = 0.0) -> None:
        bus = None if address is None else loopback_address(address)
        deadline = time.monotonic() + wait
        while not (run := find_run(bus)):
            if time.monotonic() >= deadline:
                raise InputError(f"no run is live{f' at {bus}' if bus else ''}. Start one with `qube run`")
            time.sleep(0.05)
        self.address, self._commands = run.bus, run.commands
        self.ended = False  # whether the run was heard to end
        self.dropped = 0  # ticks lost because this client was too slow
        self._next_tick: int | None = None
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.SUB)
        self._socket.subscribe(b"")
        self._socket.connect(self.address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Message]:
        while True:
            if message := self.receive(SILENCE):
                yield message
                self.ended = message.topic == "event" and message.data["kind"] == "end"
                if self.ended:
                    return
            elif not find_run(self.address):
                return

    def receive(self, timeout: float) -> Message | None:
        """The next message, or None after `timeout` seconds."""
        if not self._socket.poll(round(timeout * 1000)):
            return None
        topic, body = self._socket.recv_multipart()
        message = Message(topic.decode(), msgspec.json.decode(body))
        if message.topic == "tick":
            if self._next_tick is not None:
                self.dropped += message.data["seq"] - self._next_tick
            self._next_tick = message.data["seq"] + 1
        return message

    def stop(self) -> None:
        """Returns once the run has taken authority from its controller."""
        with self._context.socket(zmq.REQ) as request:
            request.linger = 0
            request.connect(self._commands)
            request.send(STOP)
            if not request.poll(round(REPLY_TIMEOUT * 1000)) or request.recv() != ACCEPTED:
                raise DeviceError(f"the run at {self.address} did not answer. Press Ctrl-C in its terminal")

    def close(self) -> None:
        self._context.destroy(linger=0)
