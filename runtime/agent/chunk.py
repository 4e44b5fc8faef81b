"""The rows of one chunk of a map of asks, and how each of them gets its outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from shoal.runtime.agent.answer_log import logged_reply
from shoal.runtime.agent.state import AGENT_LOG
from shoal.runtime.base import json_schemas
from shoal.runtime.base.prompt_template import PromptTemplate
from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.base.text import clean
from shoal.runtime.errors import ContextOverflow, LimitReached, ModelError, UsageError
from shoal.runtime.models import json_replies, typed_asks
from shoal.runtime.models.failures import Refused
from shoal.runtime.models.provider_batches import at_batch_price
from shoal.runtime.models.types import AskDetails, ModelSpec, Reply, Usage
from shoal.runtime.packing import unpack
from shoal.runtime.protocol.ask_maps import RowCause, RowOutcome, unpack_outcomes
from shoal.runtime.protocol.messages import AskSettings, Profile, Schema, Task
from shoal.runtime.protocol.requests import AskOptions
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import fold

ROWS_BATCH = "rows"
"""The id of the batch under which a chunk logs its answers."""
ROW_OUTPUT = 1024
REASONING_ROW_OUTPUT = 4096

OnWaste = Callable[[str, Usage], None]
"""Is told of a call that gave no reply but may have been billed."""
GetReply = Callable[[int, str, AskDetails, OnWaste], Awaitable[Reply]]
"""Gets the reply to a prompt. The number is that of the request: it is unique in the chunk, and survives a crash."""


class RowTimedOut(ModelError):
    """The calls for a row took longer than the map's timeout."""


_CAUSES: dict[type[Exception], RowCause] = {
    UsageError: "bad_row",
    ContextOverflow: "too_long",
    Refused: "refused",
    RowTimedOut: "timeout",
    LimitReached: "limit",
    ModelError: "call_failed",
}


async def chunk_task(
    blobs: Blobs,
    prompt: str,
    owes: Schema | None,
    options: AskOptions,
    model: ModelSpec,
    config: SwarmConfig,
    batch: bool = False,
) -> Task:
    """Return the task that the chunks of a map share. Raises UsageError if no row could be asked in this way."""
    columns = PromptTemplate(prompt, options.columns).columns
    if owes:  # a pydantic type may have a pattern that only pydantic can use
        await asyncio.to_thread(json_schemas.check, await load_json_schema(blobs, owes))
    if options.max_output:
        model = model.with_output_cap(options.max_output)
    elif not batch:  # a batch fits its own cap to the budget
        model = with_default_cap(model)
    if batch:
        model = at_batch_price(model)
    asks = AskSettings(
        prompt=await blobs.save_text(clean(prompt)),
        columns=tuple(columns),
        owes=owes,
        system=await blobs.save_text(clean(options.system)) if options.system else None,
        temperature=options.temperature,
        retries=options.retries,
        may_give_up=options.may_give_up,
        batch=batch,
        total_rows=options.total_rows,
    )
    return Task(prompt=asks.prompt, profile=Profile(model=None if model == config.model else model, asks=asks))


def with_default_cap(model: ModelSpec) -> ModelSpec:
    """Lower the model's output cap to what a row needs. Each call reserves its cap, so a budget then allows more."""
    if model.is_cap_set_by_user or model.effort or model.quirks.cap_covers == "nothing":
        return model
    return model.with_output_cap(min(model.max_output, REASONING_ROW_OUTPUT if model.efforts else ROW_OUTPUT))


async def load_json_schema(blobs: Blobs, owes: Schema) -> dict[str, Any]:
    schema: dict[str, Any] = unpack(await blobs.load(owes.definition))["json_schema"]
    return schema


@dataclass(frozen=True)
class Chunk:
    """A chunk's rows and what they share. It makes no call itself."""

    rows: list[Any]
    template: PromptTemplate
    details: AskDetails
    json_schema: dict[str, Any] | None
    instruction: str
    """The text after each prompt, which describes the schema."""
    parse: Callable[[str], Any]
    retries: int

    @classmethod
    async def load(cls, blobs: Blobs, profile: Profile) -> Chunk:
        asks = profile.asks
        assert asks and profile.context
        system = await blobs.load_text(asks.system) if asks.system else None
        schema = await load_json_schema(blobs, asks.owes) if asks.owes else None
        return cls(
            rows=unpack(await blobs.load(profile.context)),
            template=PromptTemplate(await blobs.load_text(asks.prompt), asks.columns),
            details=AskDetails(system=system, temperature=asks.temperature),
            json_schema=schema,
            instruction="" if schema is None else json_replies.instruction(schema),
            parse=str if schema is None else typed_asks.json_schema_parser(schema),
            retries=0 if schema is None else asks.retries,
        )

    async def outcome(self, position: int, get_reply: GetReply) -> RowOutcome:
        """Ask about one row until a reply fits or the retries are used up."""
        outcome = RowOutcome(calls=0, input_tokens=0, output_tokens=0, cost=0.0)

        def count(_: str, usage: Usage) -> None:
            outcome["calls"] += usage.calls
            outcome["input_tokens"] += usage.input_tokens
            outcome["output_tokens"] += usage.output_tokens
            outcome["cost"] += usage.cost

        async def ask(details: AskDetails) -> Reply:
            reply = await get_reply(len(details.corrections) * len(self.rows) + position, prompt, details, count)
            count("", reply.usage)
            return reply

        try:
            prompt = self.template.fill(self.rows[position]) + self.instruction
            last = await typed_asks.ask_until_valid(ask, self.parse, details=self.details, retries=self.retries)
        except tuple(_CAUSES) as error:
            outcome["error"] = str(error)
            outcome["cause"] = next(cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
            return outcome
        if last.problem:
            outcome["error"] = json_replies.failure(last.reply.message.text, last.problem, last.reply.truncated)
            outcome["cause"] = "cut_off" if last.reply.truncated else "bad_reply"
        else:
            outcome["result"] = last.parsed
        return outcome


class _NotLogged(Exception):
    """A request has no logged reply."""


async def logged_outcomes(store: Store, chunk_id: str, profile: Profile) -> list[RowOutcome | None]:
    """Return what the log of an unfinished chunk decides for each row, or nothing if it has no replies."""
    blobs = Blobs(store, layout.swarm_of(chunk_id))
    state = (await fold(store, layout.agent_log(chunk_id), AGENT_LOG)).state
    if state.finished:  # it was stopped before the supervisor had its result
        return list(unpack_outcomes(await blobs.load(state.finished)))
    if ROWS_BATCH not in state.batches:
        return []
    chunk, answers = await Chunk.load(blobs, profile), state.batches[ROWS_BATCH].answers

    async def get_reply(number: int, *_: object) -> Reply:
        if number not in answers:
            raise _NotLogged
        return await logged_reply(blobs, answers[number])

    async def outcome(position: int) -> RowOutcome | None:
        try:
            return await chunk.outcome(position, get_reply)
        except _NotLogged:
            return None

    return await map_concurrently(range(len(chunk.rows)), outcome)
