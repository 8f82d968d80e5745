"""A helper process that outlives the loop, joined to it by a loopback stream.

A socket, unlike a pipe, can be written without blocking on every platform. Its closing tells
each side that the other has died.
"""

import json
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qube_rt.rt_core.errors import DeviceError, QubeError

START_TIMEOUT = 60.0
STOP_TIMEOUT = 10.0
MAX_BACKLOG = 16_000_000


def python_command(module: str) -> list[str]:
    """-P keeps a user's files in the working folder from shadowing libraries."""
    return [sys.executable, "-P", "-m", module]


class HelperProcess:
    """Starts a helper process and talks to it from the loop. The helper's module must call `serve`."""

    def __init__(self, name: str, module: str, settings: dict[str, Any]) -> None:
        self._name = name
        self._backlog = bytearray()
        self._unread = b""
        own_group: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            own_group = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
        self.process = subprocess.Popen(
            python_command(module), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **own_group
        )
        try:
            self._socket = self._handshake(settings)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)

    def _handshake(self, settings: dict[str, Any]) -> socket.socket:
        assert self.process.stdin
        token = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(0.05)
            hello = {"port": server.getsockname()[1], "token": token, "path": sys.path, "settings": settings}
            with suppress(OSError):
                print(json.dumps(hello, default=str), file=self.process.stdin, flush=True)
            deadline = time.monotonic() + START_TIMEOUT
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(TimeoutError):
                    peer, _ = server.accept()
                    peer.settimeout(5.0)
                    if peer.recv(len(token)) == token.encode():
                        return peer
                    peer.close()
        raise DeviceError(f"the {self._name} did not start: {self._final_output(0.1)}")

    def send(self, data: bytes) -> bool:
        """Never blocks. False once the process has died or fallen far behind."""
        self._backlog += data
        try:
            del self._backlog[: self._socket.send(self._backlog)]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return len(self._backlog) < MAX_BACKLOG

    def lines(self) -> list[bytes] | None:
        """The whole lines that have come. Never blocks. None once the process has died."""
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return lines if data else None

    def ask(self, request: bytes) -> bytes:
        """Send, and wait for one line in reply."""
        self._socket.setblocking(True)
        reply = bytearray()
        with suppress(OSError):
            self._socket.sendall(request)
            while not reply.endswith(b"\n") and (data := receive(self._socket)):
                reply += data
            self._socket.setblocking(False)
        if not reply.endswith(b"\n"):
            raise DeviceError(self._final_output(STOP_TIMEOUT))
        return bytes(reply)

    def close(self) -> str | None:
        """Deliver what is left and wait for the process to end. Returns what went wrong, if anything."""
        with self._socket, suppress(OSError):
            self._socket.settimeout(STOP_TIMEOUT)
            self._socket.sendall(self._backlog)
        output = self._final_output(STOP_TIMEOUT)
        return output if self.process.returncode else None

    def _final_output(self, timeout: float) -> str:
        try:
            output, _ = self.process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()
            return f"the {self._name} stopped answering"
        return (
            str(output).strip() or f"the {self._name}'s process ended with status {self.process.returncode}"
        )


def serve(prepare: Callable[[dict[str, Any]], Callable[[socket.socket], None]]) -> None:
    """A helper's main function: `prepare(settings)` returns the job to run. It ignores Ctrl-C and SIGTERM."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    hello = json.loads(sys.stdin.readline())
    sys.path += [folder for folder in hello["path"] if folder not in sys.path]
    try:
        job = prepare(hello["settings"])
        with socket.create_connection(("127.0.0.1", hello["port"])) as link:
            link.sendall(hello["token"].encode())
            job(link)
    except (QubeError, OSError) as error:
        with suppress(OSError):
            print(error, flush=True)
        sys.exit(1)


def receive(link: socket.socket) -> bytes:
    """The next bytes, or none once the loop has gone."""
    try:
        return link.recv(1 << 20)
    except ConnectionError:
        return b""
