"""The monitor's web server. It listens on loopback, and answers only its own page."""

import os
import socket
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from nicegui import app, ui
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from qube_rt.rt_core.errors import InputError, whole_number
from qube_rt.rt_core.process.helper import receive, serve
from qube_rt.scripts.monitor.page import SEARCH, Page
from qube_rt.scripts.monitor.sources import Sources

PORTS = range(8750, 8800)
ICON = "🎛️"


class OwnPageOnly:
    """Middleware that blocks other sites in the same browser: cross-site requests, framing and DNS rebinding."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_frame_ban(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = "frame-ancestors 'none'"
            await send(message)

        if scope["type"] == "lifespan" or self._is_own(Headers(scope=scope)):
            await self._app(scope, receive, send_with_frame_ban)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse("The monitor answers only its own page.", 403)(scope, receive, send)

    @staticmethod
    def _is_own(headers: Headers) -> bool:
        host = headers.get("host", "")
        own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        return (
            host.partition(":")[0] in ("127.0.0.1", "localhost")
            and headers.get("origin", f"http://{host}") == f"http://{host}"
            and (own_site or headers.get("sec-fetch-dest") == "document")  # a link, such as a notebook's
        )


class Monitor:
    def __init__(self, sources: Sources, port: int | None = None) -> None:
        self._sources, self._socket = sources, _listen(port)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    def serve(self, ready: Callable[[], None], browser: bool) -> None:
        """Serve the page until `end` is called or the process is signalled. `ready` is called once it is up."""

        def page() -> None:
            ui.add_css(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
            Page(self._sources)

        def started() -> None:
            ready()
            if browser:
                threading.Thread(target=webbrowser.open, args=(self.url,), daemon=True).start()

        site = FastAPI(openapi_url=None)
        app.on_startup(started)
        app.timer(SEARCH, self._sources.live)  # so that a page opened late has the last minute
        ui.run_with(
            site,
            root=page,
            title="qube-rt",
            favicon=ICON,
            tailwind=False,
            message_history_length=0,
            show_welcome_message=False,
        )
        config = uvicorn.Config(
            OwnPageOnly(site), log_level="warning", ws="wsproto", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._server.run([self._socket])

    def end(self) -> None:
        self._server.should_exit = True


def _listen(port: int | None) -> socket.socket:
    for candidate in PORTS if port is None else [whole_number("the port", port, 0, 65535)]:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", candidate))
    raise InputError(f"port {candidate} is taken. Choose another with --port")


def _prepare(settings: dict[str, Any]) -> Callable[[socket.socket], None]:
    monitor = Monitor(Sources(settings["source"]))

    def job(link: socket.socket) -> None:
        def answer_then_wait() -> None:
            receive(link)
            link.sendall(f"{monitor.url}\n".encode())
            receive(link)
            time.sleep(0.3)  # for the page to show how the run ended
            monitor.end()

        # The browser would inherit the pipe, and the run would wait for it to close.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        monitor.serve(threading.Thread(target=answer_then_wait, daemon=True).start, browser=True)

    return job


if __name__ == "__main__":
    serve(_prepare)
