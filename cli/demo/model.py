"""The demo's model: a Chat Completions server on loopback that replies from a script and understands nothing."""

from __future__ import annotations

import json
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from shoal.runtime.text import one_line

ROOT_PROMPT = "Survey the files in this directory: sizes, languages, and the longest files and functions."
CHILD_PROMPT = "Survey the files listed in `context`."

ROOT_CELLS = (
    'from shoal.cli.demo import survey\nshards = survey.shards(".")\nprint(len(shards), "shards")',
    f"results = await rlm.map({CHILD_PROMPT!r}, shards, schema=survey.Survey)\nprint(len(results), 'results')",
    "rlm.finish(survey.report(results))",
)
CHILD_CELLS = ("from shoal.cli.demo import survey\nrlm.finish(survey.survey(context))",)


class ScriptFailed(Exception):
    pass


def next_cell(messages: list[dict[str, Any]]) -> str:
    cells = CHILD_CELLS if CHILD_PROMPT in messages[1]["content"] else ROOT_CELLS
    outputs = [message["content"] for message in messages if message["role"] == "tool"]
    if outputs and "Traceback" in outputs[-1]:
        raise ScriptFailed(one_line(outputs[-1].strip().rpartition("\n")[2]))
    if len(outputs) >= len(cells):
        raise ScriptFailed("its script has ended, and it cannot answer anything else")
    return cells[len(outputs)]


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
            arguments = json.dumps({"code": next_cell(json.loads(request)["messages"])})
        except ScriptFailed as failure:
            self._send(400, "application/json", json.dumps({"error": {"message": str(failure)}}))
            return
        call = {"index": 0, "id": secrets.token_hex(6), "function": {"name": "ipython", "arguments": arguments}}
        chunk = {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
        self._send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def _send(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())
