"""Serve the page, to this machine alone or to those who have the link."""

from __future__ import annotations

import ipaddress
import secrets
import signal
import socket
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from nicegui import ui
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omm_dsl.errors import OmmError
from omm_dsl.language.parser import read_spec
from omm_dsl.playground.jobs import catalogue
from omm_dsl.playground.page import show_page
from omm_dsl.playground.settings import MOST_CHARACTERS, MOST_UPLOAD_BYTES, Settings
from omm_dsl.playground.workers import Workers

LOOPBACK = "127.0.0.1"
FIRST_EXAMPLE = "calibration"
# An upload, and a margin for the form that carries it.
MOST_REQUEST_BYTES = MOST_UPLOAD_BYTES + 10_000
HEADERS = [(b"x-frame-options", b"DENY"), (b"referrer-policy", b"same-origin")]


class Guard:
    """ASGI middleware that refuses requests from other sites, and those that are too large.

    With a `token`, a request must have it in its address or in a cookie. Without one, the Host
    header must name this machine, which guards against DNS rebinding.
    """

    def __init__(self, app: ASGIApp, port: int, token: str | None) -> None:
        self._app = app
        self._token = token
        self._cookie = f"omm_{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if refusal := self._refusal(request):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            return await refusal(scope, receive, send)
        headers = list(HEADERS)
        if self._token:
            cookie = f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict"
            headers.append((b"set-cookie", cookie.encode()))

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *headers]
            await send(message)

        return await self._app(scope, receive, with_headers)

    def _refusal(self, request: HTTPConnection) -> PlainTextResponse | None:
        headers = request.headers
        host = headers.get("host", "")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("This request comes from another site.", 403)
        if self._token:
            given = (request.query_params.get("token", ""), request.cookies.get(self._cookie, ""))
            if not any(
                secrets.compare_digest(text.encode(), self._token.encode()) for text in given
            ):
                return PlainTextResponse("Open the whole link that you were given.", 403)
        elif host.partition(":")[0] not in (LOOPBACK, "localhost"):
            return PlainTextResponse("This page is served to its own machine only.", 403)
        has_unknown_length = "transfer-encoding" in headers
        if has_unknown_length or int(headers.get("content-length", 0)) > MOST_REQUEST_BYTES:
            return PlainTextResponse("This request is too large.", 413)
        return None


def first_settings(spec_path: str | None) -> Settings:
    """Return the settings that a visitor starts with: the text of a file, or else an example."""
    text = read_spec(Path(spec_path) if spec_path else catalogue()[FIRST_EXAMPLE])
    if len(text) > MOST_CHARACTERS:
        raise OmmError(f"{spec_path}: the playground takes at most {MOST_CHARACTERS:,} characters.")
    return Settings(
        text="\n".join(text.splitlines()) + "\n", example="" if spec_path else FIRST_EXAMPLE
    )


def serve(
    first: Settings, host: str | None, port: int, opens_browser: bool, say: Callable[[str], None]
) -> None:
    """Serve until interrupted. `first` is what a visitor starts with, and `say` shows the link."""
    try:
        family = socket.AF_INET6 if host and ":" in host else socket.AF_INET
        listener = socket.create_server((host or LOOPBACK, port), family=family)
    except OSError as error:
        place = f"{host or LOOPBACK}, port {port}"
        raise OmmError(
            f"Cannot listen on {place} ({error.strerror}).\nTry another --port."
        ) from None
    address, port = listener.getsockname()[:2]
    token = secrets.token_urlsafe(16) if host else None
    if ipaddress.ip_address(address).is_unspecified:
        address = socket.gethostname()
    link = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
    if token:
        link += f"?token={token}"

    # Treat SIGTERM like Ctrl-C, so that the workers and their files are cleaned up either way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(listener), closing(Workers()) as workers:
        app = FastAPI(openapi_url=None)
        page = partial(show_page, first, workers)
        ui.run_with(
            app, root=page, title="omm playground", show_welcome_message=False, reconnect_timeout=30
        )
        workers.reading.wait_until_ready()
        workers.playing.wait_until_ready()
        say(f"The playground is at {link}\nPress Ctrl-C to stop it.")
        if opens_browser:
            webbrowser.open(link)
        config = uvicorn.Config(
            Guard(app, port, token), log_level="warning", timeout_graceful_shutdown=1
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
