"""The demo's model: a Chat Completions server on loopback that replies from a script and understands nothing."""

from __future__ import annotations

import json
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from shoal.cli.demo.script import ScriptFailed, reply_to


class DemoModel(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the standard one also looks the host's name up
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # a stopped agent hangs up, and the swarm reports any other failure


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        try:
            is_cell, text = reply_to(json.loads(request))
        except ScriptFailed as failure:
            self._send(400, "application/json", json.dumps({"error": {"message": str(failure)}}))
            return
        function = {"name": "ipython", "arguments": json.dumps({"code": text})}
        delta = {"tool_calls": [{"index": 0, "id": secrets.token_hex(6), "function": function}]}
        choice = {
            "delta": delta if is_cell else {"content": text},
            "finish_reason": "tool_calls" if is_cell else "stop",
        }
        self._send(200, "text/event-stream", f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n")

    def _send(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())
