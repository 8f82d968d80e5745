"""The loop's end of the ZeroMQ bus: telemetry out, the stop command in. Nothing here blocks."""

import re
import threading
from contextlib import suppress
from typing import cast

import msgspec
import zmq

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.record import Header
from qube_rt.rt_core.registry import announce
from qube_rt.rt_core.safety import Cause, Stop

ANY_PORT = "tcp://127.0.0.1:*"
QUEUE_MESSAGES = 1000  # for each subscriber; a slower one loses messages
MAX_INCOMING_BYTES = 1024
STOP, ACCEPTED, REFUSED = b'{"command":"stop"}', b'{"ok":true}', b'{"ok":false}'
_ANNOUNCED = ("format", "started", "plant", "period", "duration", "columns", "clock", "driver")


def loopback_address(address: str | int) -> str:
    """A port or a loopback address in full. Telemetry is not encrypted, so it stays on this machine."""
    match = re.fullmatch(r"(?:(?:tcp://)?(?:127\.0\.0\.1|localhost):)?(\d{1,5}|\*)", str(address))
    if not match or (match[1] != "*" and not 0 < int(match[1]) < 65536):
        raise InputError(f"the bus is loopback only: give a port or tcp://127.0.0.1:PORT, not {address!r}")
    return f"tcp://127.0.0.1:{match[1]}"


class Bus:
    """Until `begin`, a thread takes commands, so that a run can be stopped while its rig is still zeroing."""

    def __init__(self, address: str, title: str) -> None:
        self._context = zmq.Context()
        self._context.setsockopt(zmq.MAXMSGSIZE, MAX_INCOMING_BYTES)
        self._context.setsockopt(zmq.SNDHWM, QUEUE_MESSAGES)
        self._telemetry = self._context.socket(zmq.PUB)
        self._commands = self._context.socket(zmq.ROUTER)
        try:
            self._telemetry.bind(address)
            self._commands.bind(ANY_PORT)
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise InputError(
                f"cannot open the bus at {address}: {error.strerror}. Try another port"
            ) from None
        self.address = self._telemetry.getsockopt_string(zmq.LAST_ENDPOINT)
        self._entry = announce(title, self.address, self._commands.getsockopt_string(zmq.LAST_ENDPOINT))
        self._early_stop: Stop | None = None
        self.listen()

    def listen(self) -> None:
        """Take commands until the next `begin`."""
        self._starting = True
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def begin(self, header: Header) -> Stop | None:
        """Returns the stop that was asked for meanwhile, if any."""
        self._stop_listening()
        about = {field: getattr(header, field) for field in _ANNOUNCED}
        self._about = about | {"controller": header.controller.get("name")}
        self._announce_every, self._ticks = max(1, round(0.5 / header.period)), 0
        stop, self._early_stop = self._early_stop, None
        return stop or self._take_command()

    def send(self, topic: bytes, message: bytes) -> Stop | None:
        self._publish(topic, message)
        if topic != b"tick":
            return None
        announcement, phase = divmod(self._ticks, self._announce_every)
        self._ticks += 1
        if phase == 0:  # for those who joined late
            self._publish(b"run", msgspec.json.encode({"seq": announcement, **self._about}))
        return self._take_command()

    def close(self) -> None:
        self._stop_listening()
        self._entry.unlink(missing_ok=True)
        self._context.destroy(linger=100)

    def _listen(self) -> None:
        while self._starting:
            if self._commands.poll(20):
                self._early_stop = self._take_command() or self._early_stop

    def _stop_listening(self) -> None:
        self._starting = False
        self._listener.join()

    def _publish(self, topic: bytes, message: bytes) -> None:
        self._telemetry.send(topic, zmq.SNDMORE)
        self._telemetry.send(message)

    def _take_command(self) -> Stop | None:
        """One a tick, so that a flood costs a bounded time. Peers take turns."""
        if not cast(int, self._commands.get(zmq.EVENTS)) & zmq.POLLIN:
            return None
        *envelope, body = self._commands.recv_multipart(zmq.NOBLOCK)
        stop = False
        with suppress(ValueError, RecursionError):
            stop = msgspec.json.decode(body) == {"command": "stop"}
        self._commands.send_multipart([*envelope, ACCEPTED if stop else REFUSED], zmq.NOBLOCK)
        return Stop(Cause.STOP_COMMAND, "asked for over the bus") if stop else None
