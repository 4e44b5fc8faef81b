"""Ask the model for an agent's next step, and compact the conversation so that it fits the context window."""

from __future__ import annotations

import asyncio
import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shoal.runtime.agent import events, runtime_messages, summary_chunks
from shoal.runtime.agent.context import MOST_IMAGE_TOKENS, PreparedRequest, RequestBuilder
from shoal.runtime.agent.genai_spans import Prompt
from shoal.runtime.agent.model_caller import ModelCall, ModelCaller, Unavailable
from shoal.runtime.agent.partial_replies import PartialReplies
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.text import clip
from shoal.runtime.errors import ContextOverflow, ModelError
from shoal.runtime.models.dialects import plain_request
from shoal.runtime.models.failures import ReasoningRejected
from shoal.runtime.models.typed_asks import M, StructuredOutput, TypedReply, ask_for_model
from shoal.runtime.models.types import (
    BYTES_PER_TOKEN,
    PLAIN_ASK,
    AskDetails,
    HistoryEntry,
    ModelRequest,
    ModelSpec,
    Reply,
    UnreportedCounts,
    Usage,
)
from shoal.runtime.protocol.permits import PermitRequest
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.blobs import Blobs

# These four are fractions of the context window.
COMPACT_AT = 0.8
KEPT_WHOLE = 0.25
CHUNK = 0.5
SUMMARY = 0.1
MAX_SUMMARY_CHARACTERS = 24_000
MAX_OVERFLOWS = 8
MAX_UNPARSED_CALLS = 3
LEAST_CHUNK_CHARACTERS = 2000
SHORT_CACHE_SECONDS = 300
PRICE_TIER_MARGIN = 0.95
"""The size of a request in tokens is only an estimate, so compaction starts this far below a dearer price tier."""

Purpose = Literal["step", "ask", "summary"]


@dataclass
class _WindowEstimate:
    """What one model's replies and errors have shown about the size of its context window."""

    bytes_per_token: float = BYTES_PER_TOKEN
    overflowed_at: float = float("inf")


@dataclass(frozen=True)
class _CountedStep:
    """A step whose tokens the provider has reported."""

    spec: ModelSpec
    entries: list[HistoryEntry]
    saving: int
    """How far the reported tokens, including the reply's, were below the request's upper bound."""


class StepRunner:
    """Makes an agent's model calls for steps, asks and summaries, and logs their requests."""

    def __init__(
        self, lease: Lease, log: AgentLog, blobs: Blobs, caller: ModelCaller, partial_replies: PartialReplies
    ) -> None:
        self.partial_replies = partial_replies
        self.request_builder = RequestBuilder(log.state, blobs)
        self._lease = lease
        self._log = log
        self._blobs = blobs
        self._caller = caller
        self._estimates: defaultdict[tuple[str, str, int], _WindowEstimate] = defaultdict(_WindowEstimate)
        self._counted: _CountedStep | None = None
        self._compacting = asyncio.Lock()
        self._last_step_at = math.inf
        self._waits_long = lease.depth == 0
        """Whether the agent's steps may be far apart. A root waits for its user and its children."""

    def _estimate_for(self, spec: ModelSpec) -> _WindowEstimate:
        return self._estimates[spec.name, spec.base_url, spec.window]

    def _window_bytes(self, spec: ModelSpec) -> int:
        """Return the context window in bytes: the stated size, or less if a smaller request has overflowed."""
        estimate = self._estimate_for(spec)
        return int(min(spec.window * estimate.bytes_per_token, estimate.overflowed_at))

    def _compaction_bytes(self, spec: ModelSpec) -> float:
        """Return the size above which the conversation is compacted, to stay within the window and the lowest price."""
        tier = PRICE_TIER_MARGIN * (spec.compact_at or math.inf) * self._estimate_for(spec).bytes_per_token
        return min(COMPACT_AT * self._window_bytes(spec), tier)

    async def next_step(self) -> None:
        """Request and log the next reply, from the fallback model if necessary. Raises ModelError."""
        spec, fallback = self._log.state.spec, self._lease.config.fallback_model
        now = asyncio.get_running_loop().time()
        self._waits_long |= now - self._last_step_at > SHORT_CACHE_SECONDS
        self._last_step_at = now
        try:
            await self._step(spec, has_fallback=fallback is not None and fallback.name != spec.name)
        except Unavailable:
            if fallback is None or fallback.name == spec.name:
                raise
            await self._step(fallback, has_fallback=False)
        finally:
            self.partial_replies.clear()

    async def _step(self, model: ModelSpec, has_fallback: bool) -> None:
        long_cache = self._waits_long and model.quirks.long_cache
        spec, overflows = model.with_long_cache() if long_cache else model, 0
        logged = events.Requested(purpose="step", digest="", model=self._unless_own(model), long_cache=long_cache)
        while overflows <= MAX_OVERFLOWS:
            prepared = await self.request_builder.prepare(spec)
            if prepared.text_bytes > (limit := self._compaction_bytes(spec)):
                await self.compact(KEPT_WHOLE / COMPACT_AT * limit, model, has_fallback)
                before, prepared = prepared.text_bytes, await self.request_builder.prepare(spec)
                if prepared.text_bytes >= before and (overflows or before > self._window_bytes(spec)):
                    break
            try:
                reply = await self._call(
                    logged,
                    spec,
                    prepared.entries,
                    prepared.request,
                    self._step_permit_request(spec, prepared),
                    has_fallback,
                )
            except ContextOverflow:
                overflows, self._estimate_for(spec).overflowed_at = overflows + 1, 0.9 * prepared.text_bytes
            except ReasoningRejected:
                if not prepared.has_signed_reasoning:
                    raise
                self._log.append(events.ReasoningDropped())
            else:
                self._record(spec, prepared, reply)
                return
        raise ModelError(
            f"the conversation does not fit the window of {spec.name}, and summarising cannot shrink it further; "
            "use a model with a larger window, or correct SHOAL_CONTEXT_WINDOW"
        )

    def _step_permit_request(self, spec: ModelSpec, prepared: PreparedRequest) -> PermitRequest:
        # If the last counted request is an unchanged prefix of this one, use its real token count for that part.
        counted, most = self._counted, prepared.most_tokens
        if counted and counted.spec == spec and prepared.entries[: len(counted.entries)] == counted.entries:
            most -= counted.saving
        prefix = prepared.cache_key if spec.quirks.cache != "automatic" else None
        return self._permit_request(spec, most, prepared.text_bytes, prefix, self._log.state.answers_a_person)

    def _permit_request(
        self, spec: ModelSpec, most_tokens: int, size: int, prefix: str | None, interactive: bool
    ) -> PermitRequest:
        likely_tokens = int(size / self._estimate_for(spec).bytes_per_token)
        return PermitRequest.for_model(spec, most_tokens, likely_tokens, self._log.state.turns, prefix, interactive)

    def _unless_own(self, spec: ModelSpec) -> ModelSpec | None:
        """Return the model to log with a request. The agent's own model is left out."""
        return None if spec == self._log.state.spec else spec

    async def _call(
        self,
        event: events.Requested,
        spec: ModelSpec,
        prompt: Prompt,
        build: Callable[[int | None], ModelRequest],
        permit_request: PermitRequest,
        has_fallback: bool,
        one_of_many: bool = False,
    ) -> Reply:
        """Make a call. `event` is logged for each different request, with that request's digest and cap."""
        state, logged = self._log.state, set()

        def log_and_build(cap: int | None) -> ModelRequest:
            request = build(cap)
            if request.digest not in logged:
                logged.add(request.digest)
                self._log.append(event.model_copy(update={"digest": request.digest, "max_output": cap}))
            return request

        has_answered_before = spec.base_url == self._lease.config.model.base_url and state.steps > 0
        on_chunk = functools.partial(self.partial_replies.update, self._log.length) if event.purpose == "step" else None
        on_waste = functools.partial(self._record_waste, spec)
        return await self._caller.call(
            ModelCall(
                permit_request,
                log_and_build,
                on_waste,
                has_answered_before,
                has_fallback,
                on_chunk,
                one_of_many,
                prompt,
            )
        )

    def _record_waste(self, spec: ModelSpec, why: str, usage: Usage) -> None:
        self._log.append(events.CallWasted(text=why, model=spec.name, usage=usage))

    def _record(self, spec: ModelSpec, prepared: PreparedRequest, reply: Reply) -> None:
        message, step = reply.message, self._log.state.steps + 1
        # Clamped below, because some servers count only the input that they did not truncate.
        if reply.usage.input_tokens:
            self._estimate_for(spec).bytes_per_token = min(max(prepared.text_bytes / reply.usage.input_tokens, 1.5), 5)
        if reply.usage.input_tokens and reply.unreported == UnreportedCounts():
            self._counted = _CountedStep(spec, prepared.entries, prepared.most_tokens - reply.usage.tokens)
        self._log.append(
            events.Replied(
                step=step,
                text=message.text,
                calls=message.calls,
                native=message.native,
                truncated=reply.truncated,
                unparsed_call=reply.unparsed_call,
                model=spec.name,
                usage=reply.usage,
            )
        )
        if reply.truncated and not message.calls:
            self._log.append(events.Noted(key="truncated", text=runtime_messages.TRUNCATED, wakes=True))
        elif self._log.state.unparsed_calls >= MAX_UNPARSED_CALLS:
            raise ModelError(
                f"the server left the tool call of {spec.name} in the reply's text {MAX_UNPARSED_CALLS} times in a "
                "row; turn on its tool-call parser for this model, or set SHOAL_FENCED=true"
            )
        elif reply.unparsed_call:
            self._log.append(events.Noted(key="unparsed_call", text=runtime_messages.UNPARSED_CALL, wakes=True))

    async def ask(
        self,
        purpose: Purpose,
        spec: ModelSpec,
        prompt: str,
        details: AskDetails = PLAIN_ASK,
        has_fallback: bool = False,
        one_of_many: bool = False,
    ) -> Reply:
        """Make one model call with no tool and no history. The caller must log the reply."""
        size, stored_details = len(prompt.encode()), None
        if details != PLAIN_ASK:
            size += len(details.model_dump_json(exclude_defaults=True, exclude={"images"}).encode())
            stored_details = await self._blobs.save_text(details.model_dump_json(exclude_defaults=True))
        stored = await self._blobs.save_text(prompt)
        event = events.Requested(
            purpose=purpose, digest="", model=self._unless_own(spec), prompt=stored, details=stored_details
        )
        images = len(details.images)
        permit_request = self._permit_request(
            spec, size + MOST_IMAGE_TOKENS * images, size + summary_chunks.IMAGE_BYTES * images, None, interactive=False
        )
        return await self._call(
            event,
            spec,
            prompt,
            lambda cap: plain_request(spec, prompt, cap, details),
            permit_request,
            has_fallback,
            one_of_many,
        )

    async def settled(self) -> None:
        """Give back the unused part of any block of permits, so that the budget shows what is really left."""
        await self._caller.settled()

    async def ask_typed(self, spec: ModelSpec, prompt: str, result_type: type[M]) -> TypedReply[M]:
        """Ask for a value of this type, which the prompt must describe. The caller must log the last reply."""
        return await ask_for_model(
            functools.partial(self.ask, "ask", spec, prompt),
            StructuredOutput(spec, result_type.model_json_schema()),
            result_type,
            lambda problem, reply: self._record_waste(spec, problem, reply.usage),
        )

    async def compact(self, keep_bytes: float, spec: ModelSpec, has_fallback: bool = False) -> None:
        """Summarise all but the newest `keep_bytes` of the conversation, one chunk at a time.

        Each chunk's summary is logged, so a crash does not repeat it.
        """
        async with self._compacting:
            entries = await self.request_builder.entries()
            old = entries[
                : summary_chunks.split_point(entries, keep_bytes, keep_last_reply=bool(self._log.state.unanswered))
            ]
            if sum(len(summary_chunks.transcript_of(entry)) for entry in old) < LEAST_CHUNK_CHARACTERS and keep_bytes:
                return  # a summary would be no shorter
            limit = int(CHUNK * self._window_bytes(spec))
            while old:
                count, text = summary_chunks.first_chunk(old, limit)
                try:
                    await self._summarise(spec, count, text, has_fallback)
                except ContextOverflow:
                    limit = min(limit, len(text)) // 2
                    if limit < LEAST_CHUNK_CHARACTERS:
                        raise
                    estimate = self._estimate_for(spec)
                    estimate.overflowed_at = min(estimate.overflowed_at, limit / CHUNK * 1.5)
                else:
                    del old[:count]

    async def _summarise(self, spec: ModelSpec, count: int, transcript: str, has_fallback: bool) -> None:
        state = self._log.state
        size = min(int(SUMMARY * self._window_bytes(spec)), MAX_SUMMARY_CHARACTERS)
        reply = await self.ask(
            "summary",
            spec,
            runtime_messages.summary_request(state.summary, transcript, size),
            has_fallback=has_fallback,
        )
        summary = reply.message.text.strip()
        if not summary:
            self._record_waste(spec, "the summary was empty", reply.usage)
            raise ModelError(f"{spec.name} gave an empty summary of the conversation, so it was left as it is")
        text = runtime_messages.summary(clip(state.task, size), clip(summary, size))
        self._log.append(events.Compacted(text=text, dropped=count, model=spec.name, usage=reply.usage))
        await self._log.flush()
