"""A Chat Completions server on loopback that follows scripts.

A script's prompt is a tag. The newest tag in a conversation chooses the script, and the replies since
then choose its step, so a repeated request gets the same reply. The last step repeats.
"""

import itertools
import json
import re
import threading
import time
from dataclasses import dataclass, field

from tests.support import loopback

KEY = "sk-test-4f1d2c-never-stored"
_TAG = re.compile(r"<<(s\d+)>>")


@dataclass
class Cell:
    code: str


@dataclass
class Say:
    text: str
    finish_reason: str = "stop"
    hold: threading.Event | None = None
    """The first half streams at once, and the rest when this is set."""


@dataclass
class Refuse:
    status: int
    message: str
    headers: dict = field(default_factory=dict)


def echo(request):
    return Say(request.output)


@dataclass
class Request:
    raw: bytes
    body: dict
    at: float
    answered: float = 0
    script: str = ""
    step: int = 0

    def texts(self, role):
        return [message["content"] for message in self.body["messages"] if message["role"] == role]

    @property
    def output(self):
        return "".join(self.texts("tool")[-1:])

    @property
    def mail(self):
        return "\n".join(self.texts("user"))

    @property
    def tokens(self):
        return len(self.raw) // 4


class ScriptedModel(loopback.Server):
    def __init__(self, host="127.0.0.1", port=0):
        self.scripts = {"": (Say("a summary"),)}
        self.seen = []
        self.faults = []
        self.keeps_bodies = True
        self.numbers = itertools.count()
        super().__init__(_Handler, host, port)

    def script(self, *steps):
        """A str is a cell, and a function is given the request."""
        name = f"s{next(self.numbers)}"
        self.scripts[name] = steps
        return f"<<{name}>>"

    def requests(self, prompt):
        return [request for request in self.seen if f"<<{request.script}>>" in prompt]

    def reply_to(self, request):
        unanswered = []
        for message in request.body["messages"]:
            if (unanswered[:1] or [None])[0] != message.get("tool_call_id") or not (
                message["content"] or "tool_calls" in message
            ):
                self.faults.append(f"a provider would refuse {message}")
            unanswered = unanswered[1:] + [call["id"] for call in message.get("tool_calls", ())]
            tags = _TAG.findall(message["content"]) if message["role"] == "user" else []
            if tags and tags[-1] != request.script:  # the runtime repeats a goal's words
                request.script, request.step = tags[-1], 0
            request.step += message["role"] == "assistant"
        self.seen.append(request)
        steps = self.scripts[request.script]
        step = steps[min(request.step, len(steps) - 1)]
        reply = step(request) if callable(step) else step
        reply = Cell(reply) if isinstance(reply, str) else reply
        return Say("a summary") if isinstance(reply, Cell) and "tools" not in request.body else reply


class _Handler(loopback.Handler):
    def do_POST(self):
        raw, at = self.body(), time.monotonic()
        request = Request(raw, json.loads(raw), at)
        is_known = self.headers["authorization"] == f"Bearer {KEY}"
        reply = self.server.reply_to(request) if is_known else Refuse(401, "Incorrect API key")
        if isinstance(reply, Refuse):
            self.send(
                reply.status, "application/json", json.dumps({"error": {"message": reply.message}}), reply.headers
            )
        elif isinstance(reply, Say) and reply.hold:
            self._stream_in_two(reply)
        else:
            chunks = [
                {"choices": [_choice(reply)]},
                {"usage": {"prompt_tokens": request.tokens, "completion_tokens": 10}},
            ]
            self.send(200, "text/event-stream", "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))

        if not self.server.keeps_bodies:
            request.raw = request.body = None
        request.answered = time.monotonic()

    def _stream_in_two(self, reply):
        half, self.close_connection = len(reply.text) // 2, True
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for part in (Say(reply.text[:half], None), Say(reply.text[half:])):
            self.wfile.write(f"data: {json.dumps({'choices': [_choice(part)]})}\n\n".encode())
            self.wfile.flush()
            reply.hold.wait(120)


def _choice(reply):
    if isinstance(reply, Say):
        return {"delta": {"content": reply.text}, "finish_reason": reply.finish_reason}
    function = {"name": "ipython", "arguments": json.dumps({"code": reply.code})}
    call = {"index": 0, "id": f"call{time.monotonic_ns()}", "function": function}
    return {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
