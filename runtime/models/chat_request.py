"""Writing Chat Completions requests.

Logs hold the hashes of these bytes, and `shoal replay` must arrive at them again: a change to what
is written here needs a new dialect name beside this one.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from shoal.runtime.models.types import AssistantText, Entry, ModelSpec, Request, ToolOutput, UserText

TOOL = "ipython"


class Conversation:
    """Encodes a growing history. Each entry is serialised and hashed once, however often it is sent."""

    def __init__(self, model: ModelSpec, system: str | None = None, tool_description: str | None = None) -> None:
        self.model = model
        head: dict[str, Any] = {
            "model": model.name.partition("/")[2],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if model.effort:
            head["reasoning_effort"] = model.effort
        if tool_description:
            parameters = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
            function = {"name": TOOL, "description": tool_description, "parameters": parameters}
            head["tools"] = [{"type": "function", "function": function}]
        head["messages"] = [{"role": "system", "content": system}] if system else []
        self._head = _json(head).removesuffix(b"]}")
        self._restart()

    def _restart(self) -> None:
        self._entries: list[Entry] = []
        self._body = bytearray(self._head)
        self._hash = hashlib.sha256(self._head)

    def request(self, entries: Sequence[Entry]) -> Request:
        known = len(self._entries)
        # A history only grows, except when it is compacted or branched, which changes its ends.
        if known and (known > len(entries) or any(self._entries[i] is not entries[i] for i in (0, known - 1))):
            self._restart()
        for entry in entries[len(self._entries) :]:
            data = (b"" if self._body.endswith(b"[") else b",") + _json(_message(entry))
            self._body += data
            self._hash.update(data)
            self._entries.append(entry)
        digest = self._hash.copy()
        digest.update(b"]}")
        return Request(self.model, b"".join((self._body, b"]}")), digest.hexdigest())


def plain_request(model: ModelSpec, prompt: str) -> Request:
    """A single question, with no tool."""
    return Conversation(model).request([UserText(text=prompt)])


def _message(entry: Entry) -> dict[str, Any]:
    match entry:
        case UserText():
            return {"role": "user", "content": entry.text}
        case ToolOutput():
            return {"role": "tool", "tool_call_id": entry.call, "content": entry.text}
        case AssistantText():
            message: dict[str, Any] = {"role": "assistant", "content": entry.text or None, **(entry.native or {})}
            if entry.calls:
                message["tool_calls"] = [
                    {
                        "id": call.id,
                        "type": "function",
                        "function": {"name": TOOL, "arguments": _json({"code": call.code}).decode()},
                        **(call.native or {}),
                    }
                    for call in entry.calls
                ]
            return message


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
