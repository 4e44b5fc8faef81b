"""Run the demo, which is an ordinary analysis whose model is a scripted server in this process."""

from __future__ import annotations

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from shoal.cli.analysis import run
from shoal.cli.client import open_client
from shoal.cli.demo.script import QUESTION, ScriptFailed, reply_to
from shoal.cli.waiting import start_and_wait
from shoal.client.analysis.options import AnalysisOptions
from shoal.client.analysis.run import Analysis
from shoal.client.output import note
from shoal.client.transport import GatewayClient
from shoal.runtime.config.home import Home
from shoal.runtime.config.settings import Settings
from shoal.runtime.protocol import routes


def run_demo(directory: Path, as_json: bool) -> int:
    note("The model in this demo is scripted, not an AI. The agents, kernels, store and figures are real.")
    with DemoModel() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        own = open_client().settings
        settings = Settings(
            model="compatible/scripted-demo",
            base_url=model.url,
            context_window=200_000,
            price=(0, 0),  # a daily limit refuses a model with no price
            store=own.store,
            max_running=own.max_running,
            templates=own.templates,
            checkpoints=False,  # the script changes no file
        )
        client = GatewayClient(Home.find(), settings, directory, note)
        analysis = Analysis(client, AnalysisOptions(question=QUESTION, yes=True, fresh=True), read_only=False)
        if not as_json:
            return run.analyze(analysis, as_json=False)
        swarm = analysis.swarm_request()  # with --json, the demo prints events as `shoal run` does
        return start_and_wait(client, lambda: client.call(routes.CREATE_SWARM, swarm), detach=False, as_json=True)


class DemoModel(ThreadingHTTPServer):
    """A Chat Completions server on loopback that replies from the script."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the base class also does a DNS lookup, which can be slow
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request: object, client_address: object) -> None:
        pass  # a stopped agent closes its connection, and the swarm reports any other failure


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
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
