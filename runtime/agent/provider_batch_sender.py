"""Decide, from a chunk's log, which requests go in its next provider batch, and log what became of them."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.agent import events
from shoal.runtime.agent.charging import charge
from shoal.runtime.agent.chunk import ROWS_BATCH, OnWaste
from shoal.runtime.agent.chunk_sender import ReplyPending, permit_request_for
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.base.text import pluralize
from shoal.runtime.errors import ContextOverflow, ModelError
from shoal.runtime.models.batch_api import BatchApi, BatchItem, custom_id
from shoal.runtime.models.dialects import plain_request
from shoal.runtime.models.failures import CallFailed, PromptTooLong, Refused
from shoal.runtime.models.typed_asks import StructuredOutput, may_refuse_schema
from shoal.runtime.models.types import AskDetails, ModelRequest, ModelSpec, Reply
from shoal.runtime.protocol.permits import MIN_OUTPUT_TOKENS, PermitRequest, Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch, ProviderBatchRequest
from shoal.runtime.storage.blobs import Blobs

MAX_UNANSWERED = 3
MAX_BATCH_BYTES = 32 * 2**20
LEAST_REASONING_OUTPUT = 4096
CAP_GROWTH = 16
"""A reply that a budget's cap cut off is requested again with a cap this many times as high. A round may take a day."""

BatchCall = tuple[ModelRequest, str, Reply | CallFailed]
"""A request in a provider batch, its prompt and its result."""

_ERRORS: dict[str, type[ModelError]] = {"too_long": ContextOverflow, "refused": Refused, "invalid": ModelError}


@dataclass(frozen=True)
class _Pending:
    number: int
    prompt: str
    details: AskDetails
    call: PermitRequest
    cut_at: int


class ProviderBatchSender:
    """A `ChunkSender` that makes no call. It collects the requests that have neither a reply nor a final failure.

    The same log always gives the same requests in the same order, so a provider batch needs to record only its size.
    """

    concurrency = 16

    def __init__(self, log: AgentLog, blobs: Blobs, model: ModelSpec, output: StructuredOutput | None) -> None:
        self._log = log
        self._blobs = blobs
        self._model = model
        self._output = output
        self._pending: dict[int, _Pending] = {}
        self.failures: dict[int, list[events.FailedRequest]] = {}
        for ended in log.state.provider_batches:
            for failure in ended.failures:
                self.failures.setdefault(failure.index, []).append(failure)

    async def send(self, number: int, prompt: str, on_waste: OnWaste, details: AskDetails) -> Reply:
        """Raises ReplyPending, or else the request's final failure."""
        failures = self.failures.get(number, [])
        if details.output_schema is not None and any(failure.cause == "schema" for failure in failures):
            details = details.model_copy(update={"output_schema": None})
        for failure in failures:
            if failure.cause in _ERRORS:
                raise _ERRORS[failure.cause](failure.text)
        if sum(failure.cause == "unanswered" for failure in failures) >= MAX_UNANSWERED:
            raise ModelError(f"{MAX_UNANSWERED} provider batches gave it no reply: {failures[-1].text}")
        cut_at = max((failure.cut_at for failure in failures), default=0)
        call = permit_request_for(self._model, prompt, details)
        self._pending[number] = _Pending(number, prompt, details, call, cut_at)
        raise ReplyPending

    def _first(self, count: int) -> list[_Pending]:
        return [self._pending[number] for number in sorted(self._pending)[:count]]

    def reservation_request(self, account: str) -> ProviderBatchRequest | None:
        """Describe the next provider batch, or return None if there is nothing to send."""
        pending, size = [], 0
        for request in self._first(len(self._pending)):
            if size < MAX_BATCH_BYTES:
                pending.append(request)
                size += request.call.input_tokens  # that is at least one for each byte
        if not pending:
            return None
        least = max(_least_output(self._model), CAP_GROWTH * max(request.cut_at for request in pending))
        return ProviderBatchRequest(pending[0].call, [one.call.input_tokens for one in pending], least, account)

    def requests_of(self, batch: ProviderBatch) -> dict[int, ModelRequest]:
        return {
            request.number: plain_request(self._model, request.prompt, batch.max_output, request.details)
            for request in self._first(batch.size)
        }

    async def log_results(self, api: BatchApi, batch: ProviderBatch, items: dict[str, BatchItem]) -> list[BatchCall]:
        """Log the results, by custom id, in one write. So after a crash the log has either all of them or none.

        Returns the calls that the provider made.
        """
        spend, replies, failures, calls = Spend(), {}, [], []
        for number, request in self.requests_of(batch).items():
            pending, item = self._pending[number], items.get(custom_id(batch.label, number))
            result = api.reply_to(request, item) if item else None
            if result:
                spend += charge(pending.call, result.usage, result.unreported)
                calls.append((request, pending.prompt, result))
            if isinstance(result, Reply) and not (result.truncated and batch.max_output < self._model.max_output):
                replies[number] = result
            elif result or not batch.is_cancelled:
                failures.append(_failed(pending, result, batch))
        answers = await map_concurrently(replies, lambda number: self._answer(self._pending[number], replies[number]))
        name = self._model.name
        wasted = [events.CallWasted(text=one.text, model=name, usage=one.usage) for one in failures if one.usage]
        text = f"{batch.id or 'it was never received'}: {len(answers):,} of {pluralize(batch.size, 'request')} answered"
        ended = events.ProviderBatchEnded(label=batch.label, text=text, spend=spend, failures=tuple(failures))
        self._log.append(*answers, *wasted, ended)
        return calls

    async def _answer(self, pending: _Pending, reply: Reply) -> events.Answered:
        if self._output and pending.details.output_schema is not None:
            reply = self._output.restore(reply)
        return events.Answered(
            batch=ROWS_BATCH,
            index=pending.number,
            value=await self._blobs.save_text(reply.message.text),
            truncated=reply.truncated,
            model=self._model.name,
            usage=reply.usage,
        )


def _least_output(model: ModelSpec) -> int:
    """Reasoning counts against the cap. Where no effort is set, Claude does not reason, but OpenAI's models may."""
    by_default = bool(model.efforts) and model.quirks.dialect != "messages"
    reasons = by_default if model.effort is None else model.effort != "none"
    return LEAST_REASONING_OUTPUT if reasons else MIN_OUTPUT_TOKENS


def _failed(pending: _Pending, result: Reply | CallFailed | None, batch: ProviderBatch) -> events.FailedRequest:
    index = pending.number
    if result is None:
        text = "it expired, or was cancelled at the provider" if batch.id else "the provider never received it"
        return events.FailedRequest(index=index, cause="unanswered", text=text)
    if isinstance(result, Reply):
        text = "a budget's lower output cap cut the reply off, so it is asked for again"
        return events.FailedRequest(index=index, cause="cut", text=text, usage=result.usage, cut_at=batch.max_output)
    cause: events.RequestFailure = "unanswered"
    if isinstance(result, PromptTooLong | Refused):
        cause = "refused" if isinstance(result, Refused) else "too_long"
    elif type(result) is CallFailed:
        cause = "schema" if pending.details.output_schema is not None and may_refuse_schema(result) else "invalid"
    return events.FailedRequest(index=index, cause=cause, text=str(result), usage=result.usage)
