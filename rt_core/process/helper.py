"""A helper process that outlives the loop, joined to it by a loopback stream.

A socket, unlike a pipe, can be written without blocking on every platform. Its closing tells
each side that the other has died.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from qube_rt.rt_core.errors import DeviceError, QubeError

if sys.platform == "win32":
    from qube_rt.rt_core.process import windows

START_TIMEOUT = 60.0
STOP_TIMEOUT = 10.0
WAKE_INTERVAL = 0.2  # s: on Windows, Ctrl-C takes effect only between waits
MAX_BACKLOG = 16_000_000
_GO_BETWEEN = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], stdin=0, stdout=1, stderr=2))"


def python_command(module: str) -> list[str]:
    """-P keeps a user's files in the working folder from shadowing libraries."""
    return [sys.executable, "-P", "-m", module]


def _start_apart(command: list[str]) -> "subprocess.Popen[bytes]":
    """Start a process that survives this one's terminal, and on Windows its job object, if that lets it go."""

    def start(**options: Any) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)

    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        with suppress(PermissionError):
            return start(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        return start(creationflags=flags)
    return start(start_new_session=True)


class HelperProcess:
    """Starts a helper process and talks to it from the loop. The helper's module must call `serve`.

    An editor's stop button kills a program with all its descendants. An `orphan` is none of them: it is
    started by a go-between, which is then ended.

    Attributes:
        process: The helper itself, and not a launcher that may stand before it.
        in_job: Whether it is held in a Windows job object, so that it may be killed with this process after all.
    """

    def __init__(self, name: str, module: str, settings: dict[str, Any], orphan: bool = False) -> None:
        self._name = name
        self._backlog = bytearray()
        self._unread = b""
        go_between = [sys.executable, "-I", "-S", "-c", _GO_BETWEEN] if orphan else []
        self._child = _start_apart([*go_between, *python_command(module)])
        self.in_job, console = False, list[int]()
        if sys.platform == "win32":
            self.in_job, console = windows.is_in_job(self._child.pid), windows.console_users()
        try:
            self._socket, self.process = self._handshake({"settings": settings, "console": console})
        except BaseException:
            self._child.kill()
            self._child.wait()
            raise
        if orphan:
            self._child.kill()
            self._child.wait()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)

    def _handshake(self, hello: dict[str, Any]) -> tuple[socket.socket, psutil.Process]:
        assert self._child.stdin
        token = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(0.05)
            hello |= {"port": server.getsockname()[1], "token": token, "path": sys.path}
            with suppress(OSError):
                self._child.stdin.write(json.dumps(hello, default=str).encode() + b"\n")
                self._child.stdin.flush()
            deadline = time.monotonic() + START_TIMEOUT
            while self._child.poll() is None:
                if time.monotonic() > deadline:
                    raise DeviceError(f"the {self._name} did not start within {START_TIMEOUT:g} s")
                with suppress(TimeoutError, psutil.NoSuchProcess):
                    peer, _ = server.accept()
                    peer.settimeout(5.0)
                    shown, _, pid = peer.recv(100).partition(b" ")
                    if shown == token.encode():
                        return peer, psutil.Process(int(pid))
                    peer.close()
        raise DeviceError(f"the {self._name} did not start: {self._final_output()}")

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
            self._socket.settimeout(WAKE_INTERVAL)
            while not reply.endswith(b"\n"):
                with suppress(TimeoutError):
                    if not (data := receive(self._socket)):
                        break
                    reply += data
            self._socket.setblocking(False)
        if not reply.endswith(b"\n"):
            raise DeviceError(self._final_output())
        return bytes(reply)

    def kill(self) -> None:
        with suppress(psutil.Error):
            self.process.kill()

    def close(self) -> str | None:
        """Deliver what is left and wait for the process to end. Returns what went wrong, unless it is an orphan."""
        with self._socket, suppress(OSError):
            self._socket.settimeout(STOP_TIMEOUT)
            self._socket.sendall(self._backlog)
        output = self._final_output()
        return output if self._child.returncode else None

    def _final_output(self) -> str:
        try:
            output = self._child.communicate(timeout=STOP_TIMEOUT)[0].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            self.kill()
            self._child.communicate()
            return f"the {self._name} stopped answering"
        return output or f"the {self._name}'s process ended with status {self._child.returncode}"


def serve(prepare: Callable[[dict[str, Any]], Callable[[socket.socket], None]]) -> None:
    """A helper's main function: `prepare(settings)` returns the job to run. It ignores Ctrl-C and SIGTERM."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    hello = json.loads(sys.stdin.readline())
    sys.path += [folder for folder in hello["path"] if folder not in sys.path]
    if sys.platform == "win32" and hello["console"]:
        sys.stderr = windows.UsersConsole(hello["console"])
    try:
        job = prepare(hello["settings"])
        with socket.create_connection(("127.0.0.1", hello["port"])) as link:
            link.sendall(f"{hello['token']} {os.getpid()}".encode())
            job(link)
    except (QubeError, OSError) as error:
        with suppress(OSError):
            os.write(1, str(error).encode(errors="replace"))
        sys.exit(1)


def receive(link: socket.socket) -> bytes:
    """The next bytes, or none once the loop has gone."""
    try:
        return link.recv(1 << 20)
    except ConnectionError:
        return b""
