"""Describe a model call or a cell as a span, following OpenTelemetry's semantic conventions for generative AI."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from shoal.runtime.base.text import clean, clip
from shoal.runtime.models.failures import CallFailed
from shoal.runtime.models.types import (
    TOOL,
    AssistantText,
    HistoryEntry,
    ModelRequest,
    Reply,
    ToolCall,
    ToolOutput,
    Usage,
    UserText,
)
from shoal.runtime.protocol.telemetry import Attributes, Span

Prompt = str | Sequence[HistoryEntry]
"""The text of an ask, or the conversation of a step."""

MAX_TEXT = 4000
MAX_PARTS = 8
"""The most messages of a prompt, and the most tool calls of a reply, that a span holds."""
MAX_ID = 100
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-chat": "aws.bedrock",
    "bedrock-responses": "aws.bedrock",
    "chatgpt": "openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "vertex-claude": "gcp.vertex_ai",
    "xai": "x_ai",
}
"""The providers for which the conventions have another name than Shoal's."""


def chat(
    model: str, request: ModelRequest, result: Reply | BaseException, usage: Usage | None, start: float, end: float
) -> Span:
    """Describe one attempt at a model call. `model` is the model's label in the metrics."""
    provider, _, name = model.partition("/")
    url = urlsplit(request.model.base_url)
    attributes: Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": name or model,
        "server.address": url.hostname or "",
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }
    if request.max_output:
        attributes["gen_ai.request.max_tokens"] = request.max_output
    if usage:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            "shoal.cost": usage.cost,
        }
    if isinstance(result, Reply):
        attributes["gen_ai.response.finish_reasons"] = [_finish_reason(result)]
    elif isinstance(result, CallFailed) and result.status:
        attributes["http.response.status_code"] = result.status
    return Span(f"chat {name or model}", start, end, attributes, is_client=True)


def execute_tool(call: ToolCall, start: float, end: float, error: str | None) -> Span:
    attributes: Attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": TOOL,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call.id[:MAX_ID],
    }
    return Span(f"execute_tool {TOOL}", start, end, attributes, error)


def chat_content(prompt: Prompt, result: Reply | BaseException) -> dict[str, str]:
    """Return the messages that are new since the model's last reply, and this call's reply or error."""
    entries = [UserText(text=prompt)] if isinstance(prompt, str) else prompt
    newest = itertools.takewhile(lambda entry: not isinstance(entry, AssistantText), reversed(entries[-MAX_PARTS:]))
    content = {"gen_ai.input.messages": _json([_message(entry) for entry in newest][::-1])}
    if not isinstance(result, Reply):
        return content | {"shoal.error.message": content_text(str(result))}
    reply = _message(result.message) | {"finish_reason": _finish_reason(result)}
    return content | {"gen_ai.output.messages": _json([reply])}


def tool_content(call: ToolCall, output: str) -> dict[str, str]:
    return {
        "gen_ai.tool.call.arguments": _json({"code": content_text(call.code)}),
        "gen_ai.tool.call.result": content_text(output),
    }


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.truncated else "tool_call" if reply.message.calls else "stop"


def _message(entry: HistoryEntry) -> dict[str, Any]:
    text = content_text(entry.text)
    parts: list[dict[str, Any]] = [{"type": "text", "content": text}] if text else []
    if isinstance(entry, ToolOutput):
        parts = [{"type": "tool_call_response", "id": entry.call[:MAX_ID], "response": text}]
    elif isinstance(entry, AssistantText):
        parts += [
            {"type": "tool_call", "id": call.id[:MAX_ID], "name": TOOL, "arguments": {"code": content_text(call.code)}}
            for call in entry.calls[:MAX_PARTS]
        ]
    return {"role": entry.role, "parts": parts}


def content_text(text: str) -> str:
    """Return text from a user or a model as a span may hold it."""
    return clean(clip(text, MAX_TEXT))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
