"""Asking the model for an agent's next step, and keeping the conversation inside its window."""

from __future__ import annotations

import asyncio
from typing import Literal

from shoal.runtime.agent import events, wording
from shoal.runtime.agent.memory import Recall
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.errors import ContextOverflow, ModelError
from shoal.runtime.models.chat_request import plain_request
from shoal.runtime.models.types import BYTES_PER_TOKEN, AssistantText, Entry, Model, ModelSpec, Reply, ToolOutput
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.text import clip

# Shares of the window.
COMPACT_AT = 0.8
KEPT_WHOLE = 0.25
PIECE = 0.5
SUMMARY = 0.1
MAX_SUMMARY_CHARACTERS = 24_000
MAX_OVERFLOWS = 8
LEAST_PIECE_CHARACTERS = 2000


class Thinker:
    def __init__(self, log: AgentLog, blobs: Blobs, model: Model, spec: ModelSpec, is_child: bool) -> None:
        self.recall = Recall(log.state, blobs)
        self._log = log
        self._blobs = blobs
        self._model = model
        self._spec = spec
        self._is_child = is_child
        self._bytes_per_token = float(BYTES_PER_TOKEN)
        self._overflowed_at = float("inf")
        self._compacting = asyncio.Lock()

    @property
    def window_bytes(self) -> int:
        """The stated window, or less if the provider has shown that to be too hopeful."""
        return int(min(self._spec.window * self._bytes_per_token, self._overflowed_at))

    async def next_step(self) -> None:
        """Log the model's next reply. Raises ModelError."""
        for overflows in range(MAX_OVERFLOWS + 1):
            request = await self.recall.request()
            if len(request.body) > COMPACT_AT * self.window_bytes:
                await self.compact(KEPT_WHOLE * self.window_bytes)
                before, request = len(request.body), await self.recall.request()
                if len(request.body) >= before and (overflows or before > self.window_bytes):
                    break
            self._log.append(events.Requested(purpose="step", digest=request.digest))
            try:
                reply = await self._model.complete(request, patient=self._is_child or self._log.state.steps > 0)
            except ContextOverflow:
                self._overflowed_at = 0.9 * len(request.body)
                continue
            if reply.usage.input_tokens:  # bounded, as some servers count only what they did not cut off
                self._bytes_per_token = min(max(len(request.body) / reply.usage.input_tokens, 1.5), 5)
            self._record(reply)
            return
        raise ModelError(
            f"the conversation does not fit the window of {self._spec.name}, and summarising cannot shrink it further; "
            "use a model with a larger window, or correct SHOAL_CONTEXT_WINDOW"
        )

    def _record(self, reply: Reply) -> None:
        said, step = reply.message, self._log.state.steps + 1
        self._log.append(
            events.Replied(
                step=step,
                text=said.text,
                calls=said.calls,
                native=said.native,
                truncated=reply.truncated,
                usage=reply.usage,
            )
        )
        if reply.truncated and not said.calls:
            self._log.append(events.Noted(key="truncated", text=wording.TRUNCATED, wakes=True))

    async def ask(self, purpose: Literal["ask", "summary"], spec: ModelSpec, prompt: str) -> Reply:
        """One call with no tool and no history. The caller logs the reply."""
        request = plain_request(spec, prompt)
        stored = await self._blobs.save_text(prompt)
        other = None if spec == self._spec else spec
        self._log.append(events.Requested(purpose=purpose, digest=request.digest, model=other, prompt=stored))
        return await self._model.complete(request, patient=spec.base_url == self._spec.base_url)

    async def compact(self, keep_bytes: float) -> None:
        """Summarise all but the newest entries, a piece at a time. Each piece is logged, so a crash repeats none."""
        async with self._compacting:
            entries = await self.recall.entries()
            old = entries[: _cut(entries, keep_bytes, keep_last_reply=bool(self._log.state.unanswered))]
            if sum(len(_transcribed(entry)) for entry in old) < LEAST_PIECE_CHARACTERS and keep_bytes:
                return  # a summary would be no shorter
            limit = int(PIECE * self.window_bytes)
            while old:
                count, text = _piece(old, limit)
                try:
                    await self._summarise(count, text)
                except ContextOverflow:
                    limit = min(limit, len(text)) // 2
                    if limit < LEAST_PIECE_CHARACTERS:
                        raise
                    self._overflowed_at = min(self._overflowed_at, limit / PIECE * 1.5)
                else:
                    del old[:count]

    async def _summarise(self, count: int, transcript: str) -> None:
        state = self._log.state
        size = min(int(SUMMARY * self.window_bytes), MAX_SUMMARY_CHARACTERS)
        reply = await self.ask("summary", self._spec, wording.summary_request(state.summary, transcript, size))
        summary = reply.message.text.strip()
        if not summary:
            raise ModelError(f"{self._spec.name} gave an empty summary of the conversation, so it was left as it is")
        text = wording.summary(clip(state.task, size), clip(summary, size))
        self._log.append(events.Compacted(text=text, dropped=count, usage=reply.usage))
        await self._log.flush()


def _transcribed(entry: Entry) -> str:
    if isinstance(entry, AssistantText):
        return "\n".join([f"## Agent\n{entry.text}", *(f"```python\n{call.code}\n```" for call in entry.calls)])
    return f"## {'Output' if isinstance(entry, ToolOutput) else 'Message'}\n{entry.text}"


def _cut(entries: list[Entry], keep_bytes: float, keep_last_reply: bool) -> int:
    """Where the entries that stay whole begin. A call is never parted from its output."""
    cut, size = len(entries), 0
    for index in reversed(range(len(entries))):
        size += len(_transcribed(entries[index]).encode()) + 100  # and what the wire format adds
        if size > keep_bytes and not (keep_last_reply and cut == len(entries)):
            break
        if not isinstance(entries[index], ToolOutput):
            cut = index
    return cut


def _piece(entries: list[Entry], limit: int) -> tuple[int, str]:
    """As many whole exchanges as fit, and their transcript. One that is too large alone loses its middle."""
    texts: list[str] = []
    count = size = 0
    for index, entry in enumerate(entries):
        texts.append(_transcribed(entry))
        size += len(texts[-1].encode())
        if size > limit and count:
            break
        if index + 1 == len(entries) or not isinstance(entries[index + 1], ToolOutput):
            count = index + 1
    return count, clip("\n\n".join(texts[:count]), limit)
