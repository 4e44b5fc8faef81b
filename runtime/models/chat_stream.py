"""Putting a streamed Chat Completions reply together, as servers really send it."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from shoal.runtime.models.chat_request import TOOL
from shoal.runtime.models.failures import Transient, classify
from shoal.runtime.models.types import BYTES_PER_TOKEN, AssistantText, Call, Reply, Usage
from shoal.runtime.text import clean, one_line

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


@dataclass
class _PartialCall:
    index: int | None
    id: str | None = None
    name: str = ""
    arguments: str = ""
    native: dict[str, Any] = field(default_factory=dict)

    def parsed(self) -> Any:
        try:
            return json.loads(self.arguments, strict=False)  # some servers send raw newlines
        except ValueError:
            return None

    def finish(self, truncated: bool, taken: set[str]) -> Call:
        arguments = self.parsed()
        code = arguments.get("code") if isinstance(arguments, dict) else None
        problem = None
        if truncated:
            problem = "your reply was cut off at the output limit. Send a shorter cell."
        elif self.name != TOOL:
            problem = f"there is no tool {one_line(clean(self.name), 60)!r}. The only tool is {TOOL}."
        elif not isinstance(code, str):
            problem = 'the arguments must be a JSON object like {"code": "print(1)"}.'
        call_id = clean(self.id) if self.id and self.id not in taken else secrets.token_hex(5)[:9]
        taken.add(call_id)
        code = code if isinstance(code, str) else self.arguments
        return Call(id=call_id, code=clean(code), problem=problem, native=self.native or None)


class ReplyBuilder:
    def __init__(self, request_bytes: int) -> None:
        self._request_bytes = request_bytes
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._calls: list[_PartialCall] = []
        self._usage: dict[str, Any] = {}
        self._finish_reason: str | None = None

    def feed(self, chunk: Any) -> None:
        if not isinstance(chunk, dict):
            return
        if chunk.get("error"):
            raise classify(None, chunk)
        self._usage = chunk.get("usage") or self._usage
        for choice in (chunk.get("choices") or [])[:1]:
            self._usage = choice.get("usage") or self._usage
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._feed_delta(choice.get("delta") or choice.get("message") or {})

    def _feed_delta(self, delta: dict[str, Any]) -> None:
        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        self._text.append(content)
        if name := next((name for name in _REASONING_FIELDS if isinstance(delta.get(name), str) and delta[name]), None):
            self._reasoning.setdefault(name, []).append(delta[name])
        for fragment in delta.get("tool_calls") or []:
            function = fragment.get("function") or {}
            call_id = fragment.get("id") if fragment.get("id") != "null" else None
            call = self._call_for(fragment.get("index"), call_id, function.get("name"))
            call.id = call.id or call_id
            call.name = call.name or function.get("name") or ""
            arguments = function.get("arguments") or ""
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            if arguments != call.arguments or call.parsed() is None:  # else the whole was sent twice
                call.arguments += arguments
            if fragment.get("extra_content"):
                call.native["extra_content"] = fragment["extra_content"]

    def _call_for(self, index: int | None, call_id: str | None, name: str | None) -> _PartialCall:
        if call_id and index is None and (same := [call for call in self._calls if call.id == call_id]):
            return same[-1]
        candidates = [call for call in self._calls if index is None or call.index == index]
        if candidates:
            latest = candidates[-1]
            # Some servers give every call the same index, and others change the id within one call.
            if not (name and call_id and call_id != latest.id and latest.parsed() is not None):
                return latest
        self._calls.append(_PartialCall(index))
        return self._calls[-1]

    def finish(self) -> Reply:
        if self._finish_reason in (None, "error", "network_error"):
            raise Transient("the reply was cut off")
        if self._finish_reason == "content_filter":
            raise classify(400, {"message": "the provider's content filter withheld the reply"})
        truncated = self._finish_reason in ("length", "model_length")
        taken: set[str] = set()
        message = AssistantText(
            text=clean("".join(self._text)),
            calls=tuple(call.finish(truncated, taken) for call in self._calls),
            native={name: clean("".join(parts)) for name, parts in self._reasoning.items()} or None,
        )
        return Reply(message, self._counted(message), truncated)

    def _counted(self, message: AssistantText) -> Usage:
        usage = self._usage
        if not usage.get("prompt_tokens"):
            written = len(message.text) + sum(len(call.code) for call in message.calls)
            sent = self._request_bytes
            return Usage(calls=1, input_tokens=sent // BYTES_PER_TOKEN, output_tokens=written // BYTES_PER_TOKEN)
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        # Some servers leave reasoning out of completion_tokens.
        output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - usage["prompt_tokens"])
        return Usage(calls=1, input_tokens=usage["prompt_tokens"], cached_tokens=cached or 0, output_tokens=output)
