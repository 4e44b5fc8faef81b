"""Count an agent's model calls for the metrics, and keep spans of its calls and cells if tracing is on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from shoal.runtime.agent import genai_spans
from shoal.runtime.agent.charging import billed_usage
from shoal.runtime.agent.genai_spans import Prompt
from shoal.runtime.base.metrics import Counts, ModelLabels
from shoal.runtime.base.tasks import Clock
from shoal.runtime.models import failures
from shoal.runtime.models.types import Model, ModelRequest, PartialReplyGetter, Reply, ToolCall, Usage
from shoal.runtime.protocol.telemetry import CallOutcomeName, Measurements, SpanBuffer, Tracing

_OUTCOMES: dict[type[BaseException], CallOutcomeName] = {
    failures.Throttled: "throttled",
    failures.Overloaded: "overloaded",
    failures.NoConnection: "no_connection",
    failures.KeyRefused: "key_refused",
    failures.QuotaSpent: "quota",
    failures.Refused: "refused",
    asyncio.CancelledError: "cancelled",
}


class Recorder:
    """The measurements of one load of an agent. They go to the supervisor with the agent's status."""

    def __init__(self, tracing: Tracing, clock: Clock) -> None:
        self.counts = Counts()
        self.has_news = False
        """Whether a model call or a span has been recorded since `take`."""
        self._tracing = tracing
        self._clock = clock
        self._models = ModelLabels()
        self._spans = SpanBuffer()

    def take(self) -> Measurements:
        self.has_news = False
        return Measurements(Counts(self.counts), self._spans.take())

    async def attempt(
        self, model: Model, request: ModelRequest, on_chunk: Callable[[PartialReplyGetter], None], prompt: Prompt
    ) -> Reply:
        """Make one attempt at a model call, and record it however it ends."""
        began = self._clock()
        try:
            reply = await model.attempt(request, on_chunk)
        except (Exception, asyncio.CancelledError) as error:
            self.record_call(request, prompt, began, error)
            raise
        self.record_call(request, prompt, began, reply)
        self.counts.observe("model_seconds", self._models.label(request.model.name), self._clock() - began)
        return reply

    def record_call(self, request: ModelRequest, prompt: Prompt, began: float, result: Reply | BaseException) -> None:
        """Record a model call that has just ended, whether it was made directly or in a provider batch."""
        model, (outcome, usage) = self._models.label(request.model.name), _outcome_and_usage(result)
        self.has_news = True
        self.counts.add("model_calls", model, outcome)
        if usage:
            self.counts.add("model_tokens", model, "input", usage.input_tokens)
            self.counts.add("model_tokens", model, "output", usage.output_tokens)
            self.counts.add("model_cache_tokens", model, "read", usage.cached_tokens)
            self.counts.add("model_cache_tokens", model, "write", usage.cache_write_tokens)
            self.counts.add("model_cost", model, amount=usage.cost)
        if self._tracing != "off":
            span = genai_spans.chat(model, request, result, usage, began, self._clock())
            span.error = None if outcome == "ok" else outcome
            if self._tracing == "content":
                span.content = genai_spans.chat_content(prompt, result)
            self._spans.add(span)

    def record_cell(self, call: ToolCall, began: float, output: str, error: str | None) -> None:
        """Record a cell that has just ended. `error` is the kind of its failure, if it failed."""
        if self._tracing != "off":
            span = genai_spans.execute_tool(call, began, self._clock(), error)
            if self._tracing == "content":
                span.content = genai_spans.tool_content(call, output)
            self.has_news = True
            self._spans.add(span)


def _outcome_and_usage(result: Reply | BaseException) -> tuple[CallOutcomeName, Usage | None]:
    if isinstance(result, Reply):
        return "ok", result.usage
    usage = billed_usage(result) if isinstance(result, failures.CallFailed) else None
    return _OUTCOMES.get(type(result), "error"), usage
