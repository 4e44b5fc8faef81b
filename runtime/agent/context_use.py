"""Estimate what fills an agent's context window, from its log."""

from __future__ import annotations

from collections import Counter

from shoal.runtime.agent import events
from shoal.runtime.agent.context import RequestBuilder
from shoal.runtime.agent.history import OwnEvents
from shoal.runtime.agent.prompt import base_prompt
from shoal.runtime.agent.state import AgentState
from shoal.runtime.agent.summary_chunks import IMAGE_BYTES
from shoal.runtime.base.text import one_line
from shoal.runtime.models.types import BYTES_PER_TOKEN, AssistantText, HistoryEntry, ToolOutput
from shoal.runtime.protocol.responses import ContextPart
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store

LARGEST_LISTED = 3


async def context_use(store: Store, agent: str, config: SwarmConfig) -> tuple[list[ContextPart], list[ContextPart]]:
    """Return the tokens of each kind of content, and of the largest messages and outputs.

    A provider reports only a total, so its latest total is shared out by size. Without one, a token is four bytes.
    """
    state, blobs = AgentState(), Blobs(store, layout.swarm_of(agent))
    reported_tokens = reported_entries = 0
    user_starts: dict[str, int] = {}
    async for _, event in OwnEvents(store, agent).since():
        state.apply(event)
        if isinstance(event, events.Replied) and event.usage.input_tokens:
            reported_tokens, reported_entries = event.usage.tokens, state.inherited + len(state.entries)
        elif isinstance(event, events.Compacted | events.Branched):
            reported_tokens = 0
        elif isinstance(event, events.Received) and event.said:
            user_starts[event.text] = event.said[0][0]
    entries = await RequestBuilder(state, blobs).entries()
    system = await blobs.load_text(state.born.system_prompt if state.born else config.system_prompt)
    instructions = _size(system.removeprefix(base_prompt())) if system.startswith(base_prompt()) else 0
    fixed = Counter(
        {
            "system prompt": _size(system + config.tool_description) - instructions,
            "instruction files": instructions,
            "summary": _size(state.summary or ""),
        }
    )
    scale = 1 / BYTES_PER_TOKEN
    if reported_tokens:
        scale = reported_tokens / (fixed + _sizes(entries[:reported_entries])).total()
    parts = [ContextPart(name=name, tokens=round(size * scale)) for name, size in (fixed + _sizes(entries)).items()]
    largest = [ContextPart(name=name, tokens=round(size * scale)) for size, name in _largest(entries, user_starts)]
    return parts, largest


def _size(text: str) -> int:
    return len(text.encode())


def _sizes(entries: list[HistoryEntry]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for entry in entries:
        if isinstance(entry, AssistantText):
            sizes["replies"] += _size(entry.text)
            sizes["cells' code"] += sum(_size(call.code) for call in entry.calls)
        else:
            sizes["cells' output" if isinstance(entry, ToolOutput) else "messages and attachments"] += _size(entry.text)
            sizes["images"] += IMAGE_BYTES * len(entry.images)
    return sizes


def _largest(entries: list[HistoryEntry], user_starts: dict[str, int]) -> list[tuple[int, str]]:
    """Return the size and a description of the largest messages and outputs. An output is described by its code.

    `user_starts` says where the user's own words begin in each message that has any.
    """
    code: dict[str, str] = {}
    described = []
    for entry in entries:
        if isinstance(entry, AssistantText):
            code = {call.id: call.code for call in entry.calls}
        elif isinstance(entry, ToolOutput):
            described.append((_size(entry.text), f"output of: {one_line(code.get(entry.call, ''), 60)}"))
        else:
            described.append(
                (_size(entry.text), f"message: {one_line(entry.text[user_starts.get(entry.text, 0) :], 60)}")
            )
    return sorted(described, reverse=True)[:LARGEST_LISTED]
