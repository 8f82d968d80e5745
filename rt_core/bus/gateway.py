"""The process that talks to clients, so that floods of messages, key exchanges and redesigns never delay the loop.

It hands the loop one validated command at a time. A stop jumps the queue.
"""

import json
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import zmq
from zmq.utils import z85

from qube_rt.rt_core.bus.addresses import ANY_PORT, QUEUE_MESSAGES
from qube_rt.rt_core.bus.commands import MAX_BYTES, Command, SetParameters, StopRun, parse_command
from qube_rt.rt_core.bus.keys import Key
from qube_rt.rt_core.bus.redesign import redesign
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.process.helper import receive, serve

LOOPBACK = "loopback"  # the domain of the socket that needs no key
MAX_WAITING = 32
MAX_WAIT = 3.0  # s: a command is dropped before its client gives up on it
NOT_RUNNING = {"ok": False, "error": "the run is not ticking: it is starting, or has ended"}


class _Request(NamedTuple):
    socket: "zmq.Socket[bytes]"
    envelope: list[bytes]
    command: Command
    expires: float = 0.0

    def answer(self, reply: dict[str, Any]) -> None:
        self.socket.send_multipart([*self.envelope, msgspec.json.encode(reply)])


class _KeyCheck:
    """Answers ZeroMQ's question of whether to admit a client (ZAP). A socket's domain lists the roles that it admits.

    pyzmq's own authenticator is a thread, whose death would leave the run deaf to a stop.
    """

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", key: Key) -> None:
        self._key, self.socket = key, context.socket(zmq.REP)
        self.socket.bind("inproc://zeromq.zap.01")

    def answer(self) -> None:
        version, number, domain, _, _, mechanism, *credentials = self.socket.recv_multipart()
        admitted = domain == LOOPBACK.encode() or (
            mechanism == b"CURVE"
            and z85.encode(credentials[0]).decode() in map(self._key.public.get, domain.decode().split())
        )
        self.socket.send_multipart([version, number, b"200" if admitted else b"400", b"", b"", b""])


class Gateway:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._context = zmq.Context()
        self._context.setsockopt(zmq.MAXMSGSIZE, MAX_BYTES)
        self._context.setsockopt(zmq.SNDHWM, QUEUE_MESSAGES)
        self._context.setsockopt(zmq.RCVHWM, MAX_WAITING)
        self._command_sockets = [self._bind(zmq.ROUTER, ANY_PORT, LOOPBACK)]
        self._key_check: _KeyCheck | None = None
        if settings["key"]:
            self._open_remote_access(
                msgspec.convert(settings["key"], Key), settings["bus"], *settings["shared"]
            )
        self._waiting: deque[_Request] = deque()  # the first is being applied or redesigned
        self._stops: deque[_Request] = deque(maxlen=QUEUE_MESSAGES)
        self._episode: dict[str, Any] | None = None
        self._stop_sent = self._stopped = False
        self._design: Future[dict[str, Any]] | None = None
        self._pool = ThreadPoolExecutor(1)

    def run(self, link: socket.socket) -> None:
        self._link, unread = link, b""
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.recv(1)  # the loop asks where commands go
        link.sendall(self._command_sockets[0].getsockopt_string(zmq.LAST_ENDPOINT).encode() + b"\n")
        poller = zmq.Poller()
        for source in (link.fileno(), *self._command_sockets):
            poller.register(source, zmq.POLLIN)
        if key_check := self._key_check:
            poller.register(key_check.socket, zmq.POLLIN)
        try:
            while True:
                for source, _ in poller.poll(10 if self._design or len(self._waiting) > 1 else None):
                    if key_check and source is key_check.socket:
                        key_check.answer()
                    elif not isinstance(source, int):
                        self._from_client(source)
                    elif data := receive(link):
                        *lines, unread = (unread + data).split(b"\n")
                        for line in lines:
                            self._from_loop(json.loads(line))
                    else:
                        return
                if self._design and self._design.done():
                    self._from_designer(self._design)
                while len(self._waiting) > 1 and self._waiting[1].expires < time.monotonic():
                    self._waiting[1].answer({"ok": False, "error": "the run is busy with earlier commands"})
                    del self._waiting[1]
        finally:
            for endpoint in self._command_sockets:
                endpoint.close(linger=200)
            time.sleep(0.02)  # for the last replies and telemetry to leave

    def _bind(self, kind: int, address: str, domain: str, key: Key | None = None) -> "zmq.Socket[bytes]":
        endpoint: zmq.Socket[bytes] = self._context.socket(kind)
        # With a domain, ZeroMQ drops its oldest protocol, which a web page's HTTP request can be made to fit.
        endpoint.zap_domain = domain.encode()
        if key:
            key.secure(endpoint)
        try:
            endpoint.bind(address)
        except zmq.ZMQError as error:
            raise InputError(
                f"cannot open the bus at {address}: {error.strerror}. Try another port"
            ) from None
        return endpoint

    def _open_remote_access(self, key: Key, source: str, telemetry: str, commands: str) -> None:
        """Open the encrypted sockets for other machines, and forward the loop's telemetry to them."""
        self._key_check = _KeyCheck(self._context, key)
        self._command_sockets.append(self._bind(zmq.ROUTER, commands, "operator", key))
        outlet, inlet = self._bind(zmq.PUB, telemetry, "operator watcher", key), self._context.socket(zmq.SUB)
        inlet.maxmsgsize, inlet.rcvhwm = -1, QUEUE_MESSAGES
        inlet.subscribe(b"")
        inlet.connect(source)
        threading.Thread(target=zmq.proxy, args=(inlet, outlet), daemon=True).start()

    def _from_client(self, endpoint: "zmq.Socket[bytes]") -> None:
        *envelope, body = endpoint.recv_multipart()
        try:
            request = _Request(endpoint, envelope, parse_command(body), time.monotonic() + MAX_WAIT)
        except InputError as error:
            _Request(endpoint, envelope, StopRun()).answer({"ok": False, "error": str(error)})
            return
        if isinstance(request.command, StopRun):
            if not self._stop_sent:
                self._stop_sent = True
                self._to_loop(request.command)
            self._stops.append(request)
            self._confirm_stops()
        elif not self._episode:
            request.answer(NOT_RUNNING)
        elif len(self._waiting) >= MAX_WAITING:
            request.answer(
                {"ok": False, "error": f"{MAX_WAITING} commands are waiting. A run takes one a tick"}
            )
        else:
            self._waiting.append(request)
            if len(self._waiting) == 1:
                self._to_loop(request.command)

    def _from_loop(self, message: dict[str, Any]) -> None:
        if "episode" in message:
            self._episode, self._design = message["episode"], None
            while self._waiting:
                self._waiting.popleft().answer(NOT_RUNNING)
        elif "stopped" in message:
            self._stopped = True
        elif "redesign" in message and self._episode:
            self._design = self._pool.submit(redesign, message["redesign"], self._episode["setup"])
        else:
            self._finish(message)
        self._confirm_stops()

    def _from_designer(self, design: Future[dict[str, Any]]) -> None:
        self._design, command = None, self._waiting[0].command
        assert isinstance(command, SetParameters)
        try:
            self._to_loop(SetParameters(command.values, design.result()))
        except (InputError, OSError) as error:
            self._finish({"ok": False, "error": str(error)})

    def _finish(self, reply: dict[str, Any]) -> None:
        self._waiting.popleft().answer(reply)
        if self._waiting:
            self._to_loop(self._waiting[0].command)

    def _confirm_stops(self) -> None:
        """Between episodes a stop is confirmed at once: the next episode reads it before the motor is on."""
        while self._stops and (self._stopped or not self._episode):
            self._stops.popleft().answer({"ok": True})

    def _to_loop(self, command: Command) -> None:
        with suppress(OSError):  # the next poll notices that the loop has gone
            self._link.sendall(msgspec.json.encode([(self._episode or {}).get("number", 0), command]) + b"\n")


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    return Gateway(settings).run


if __name__ == "__main__":
    serve(_prepare)
