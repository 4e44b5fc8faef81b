"""Serve the page on loopback, and accept calls from that page alone.

The token travels in a header and never in a cookie, because a browser sends a cookie to every port of a host.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import re
import secrets
import socketserver
from collections.abc import Generator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from shoal.cli.web import page
from shoal.cli.web.calls import PageCalls
from shoal.runtime.base.text import MAX_MESSAGE_CHARACTERS
from shoal.runtime.errors import Unreachable, UsageError, to_wire

MAX_BODY_BYTES = 8 * MAX_MESSAGE_CHARACTERS
IDLE_CONNECTION_SECONDS = 60.0
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
"""Any port is allowed, because the near end of an SSH tunnel may have another."""
_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


class PageServer(socketserver.ThreadingTCPServer):
    """`GET /` is the page, which holds no data. Everything else is `POST /api/NAME`, and needs the token."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int, calls: PageCalls) -> None:
        self.calls = calls
        self.token = secrets.token_urlsafe(32)
        self.page, self.policy = page.render()
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_CONNECTION_SECONDS

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the browser closes a connection to end a stream
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        if not self._has_loopback_host():
            self._refuse(HTTPStatus.FORBIDDEN, "open this page at 127.0.0.1 or localhost")
        elif self.path != "/":
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        else:
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", self.server.page.encode())

    def do_POST(self) -> None:
        given_token = self.headers.get("authorization", "").encode(errors="replace")
        length = self.headers.get("content-length", "")
        if not self._has_loopback_host() or self.headers["origin"] != f"http://{self.headers['host']}":
            self._refuse(HTTPStatus.FORBIDDEN, "only the page of `shoal web` may make this request")
        elif not hmac.compare_digest(given_token, f"Bearer {self.server.token}".encode()):
            self._refuse(HTTPStatus.UNAUTHORIZED, "the token is wrong; open the address that `shoal web` printed")
        elif not re.fullmatch("[0-9]{1,12}", length) or int(length) > MAX_BODY_BYTES:
            self._refuse(HTTPStatus.BAD_REQUEST, f"a request needs a length of at most {MAX_BODY_BYTES:,} bytes")
        else:
            self._call(self.path.removeprefix("/api/"), self.rfile.read(int(length)))

    def _has_loopback_host(self) -> bool:
        """Another site can point its own name at 127.0.0.1, but the browser then sends that name as the host."""
        return _LOOPBACK_HOST.fullmatch(self.headers.get("host", "")) is not None

    def _call(self, name: str, body: bytes) -> None:
        try:
            answer = self.server.calls.call(name, body)
        except Exception as error:
            self._send_json(_status_of(error), {"error": to_wire(error)})
        else:
            self._stream(answer) if isinstance(answer, Generator) else self._send_json(HTTPStatus.OK, answer)

    def _stream(self, items: Generator[object, None, None]) -> None:
        """Send one JSON object on each line, until the browser leaves or the items end with an error."""
        self._begin(HTTPStatus.OK, {"content-type": "application/x-ndjson", "connection": "close"})
        with contextlib.closing(items):
            try:
                for item in items:
                    self.wfile.write(_encode(item) + b"\n")
            except OSError:
                raise
            except Exception as error:
                self.wfile.write(_encode({"error": to_wire(error)}) + b"\n")

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send_json(status, {"error": to_wire(UsageError(message))}, connection="close")  # its body is unread

    def _send_json(self, status: HTTPStatus, value: object, **headers: str) -> None:
        self._send(status, "application/json", _encode(value), **headers)

    def _send(self, status: HTTPStatus, content_type: str, body: bytes, **headers: str) -> None:
        self._begin(status, {"content-type": content_type, "content-length": str(len(body)), **headers})
        self.wfile.write(body)

    def _begin(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"content-security-policy": self.server.policy} | headers).items():
            self.send_header(name, value)
        self.end_headers()


def _status_of(error: Exception) -> HTTPStatus:
    if isinstance(error, Unreachable):
        return HTTPStatus.SERVICE_UNAVAILABLE
    return HTTPStatus.BAD_REQUEST if isinstance(error, UsageError) else HTTPStatus.INTERNAL_SERVER_ERROR


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
