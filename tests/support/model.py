"""A Chat Completions server on loopback that replies from scripts.

`ScriptedModel.script` returns a tag to use as a prompt. The newest tag in a conversation selects the script, and the
number of replies since that tag selects the step, so a repeated request gets the same reply. The last step repeats.
A conversation without a tag follows `scripts[""]`.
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
    """A reply that calls the `ipython` tool with this code."""

    code: str


@dataclass
class Say:
    """A reply in plain text."""

    text: str
    finish_reason: str = "stop"
    hold: threading.Event | None = None
    """If given, half of the text is streamed at once, and the rest when this event is set."""


@dataclass
class Refuse:
    """An HTTP error response."""

    status: int
    message: str
    headers: dict = field(default_factory=dict)


def echo(request):
    """Reply with the output of the last cell. Use this function as a script step."""
    return Say(request.output)


@dataclass
class Request:
    """A request that the server received, and the script and step that answered it."""

    raw: bytes
    body: dict
    at: float
    """The value of `time.monotonic()` when the request arrived."""
    answered: float = 0
    """The value of `time.monotonic()` when the reply had been written."""
    script: str = ""
    step: int = 0
    key: str = ""

    def texts(self, role):
        return [message["content"] for message in self.body["messages"] if message["role"] == role]

    @property
    def output(self):
        """The output of the last cell, or "" if no cell has run."""
        return "".join(self.texts("tool")[-1:])

    @property
    def mail(self):
        """The text of all user messages."""
        return "\n".join(self.texts("user"))

    @property
    def tokens(self):
        return len(self.raw) // 4


class ScriptedModel(loopback.Server):
    """The server. `seen` lists its requests, and `faults` lists messages that a real provider would refuse.

    Long runs set `keeps_bodies` to False, which discards each request's body once it has been answered.
    """

    def __init__(self, host="127.0.0.1", port=0):
        self.scripts = {"": (Say("a summary"),)}
        self.keys = {KEY}
        self.seen = []
        self.faults = []
        self.keeps_bodies = True
        self.numbers = itertools.count()
        super().__init__(_Handler, host, port)

    def script(self, *steps):
        """Register a script and return its tag.

        A step is a `Cell`, a `Say`, a `Refuse`, a string of code, or a function from the request to one of those.
        """
        name = f"s{next(self.numbers)}"
        self.scripts[name] = steps
        return f"<<{name}>>"

    def requests(self, prompt):
        """Return the requests that were answered by the scripts whose tags are in `prompt`."""
        return [request for request in self.seen if f"<<{request.script}>>" in prompt]

    def reply_to(self, request):
        unanswered = []
        for message in request.body["messages"]:
            expected_call = unanswered[0] if unanswered else None
            is_empty = not message["content"] and "tool_calls" not in message
            if message.get("tool_call_id") != expected_call or is_empty:
                self.faults.append(f"a provider would refuse {message}")
            unanswered = unanswered[1:] + [call["id"] for call in message.get("tool_calls", ())]
            tags = _TAG.findall(str(message["content"])) if message["role"] == "user" else []
            if tags and tags[-1] != request.script:  # a goal's reminder repeats its tag, which must not restart it
                request.script, request.step = tags[-1], 0
            if message["role"] == "assistant":
                request.step += 1
        self.seen.append(request)
        steps = self.scripts[request.script]
        step = steps[min(request.step, len(steps) - 1)]
        reply = step(request) if callable(step) else step
        reply = Cell(reply) if isinstance(reply, str) else reply
        return Say("a summary") if isinstance(reply, Cell) and "tools" not in request.body else reply


class _Handler(loopback.Handler):
    def do_POST(self):
        raw, at = self.body(), time.monotonic()
        request = Request(raw, json.loads(raw), at, key=self.headers.get("authorization", "").removeprefix("Bearer "))
        has_valid_key = request.key in self.server.keys
        reply = self.server.reply_to(request) if has_valid_key else Refuse(401, "Incorrect API key")
        if isinstance(reply, Refuse):
            self.send(
                reply.status, "application/json", json.dumps({"error": {"message": reply.message}}), reply.headers
            )
        elif isinstance(reply, Say) and reply.hold:
            self._stream_in_halves(reply)
        else:
            chunks = [
                {"choices": [_choice(reply)]},
                {"usage": {"prompt_tokens": request.tokens, "completion_tokens": 10}},
            ]
            self.send(200, "text/event-stream", "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))

        if not self.server.keeps_bodies:
            request.raw = request.body = None
        request.answered = time.monotonic()

    def _stream_in_halves(self, reply):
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
