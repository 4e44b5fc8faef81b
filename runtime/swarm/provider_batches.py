"""Rules for provider batches: what each may reserve, and when a chunk that found no room may try again.

A provider batch's reservation belongs to its chunk, and not to one epoch as a call's does, so it lasts through crashes
and unloading until it is settled.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
from typing import Any

from shoal.runtime.models.prices import output_tokens_for
from shoal.runtime.protocol.causes import Pause
from shoal.runtime.protocol.permits import MIN_OUTPUT_TOKENS, Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch, ProviderBatchRequest, Rejection
from shoal.runtime.swarm import budget, events
from shoal.runtime.swarm.budget import DailyBudget
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SwarmState

LABEL_LENGTH = 24


def reserve(
    rules: SwarmRules,
    chunk: AgentRecord,
    epoch: int,
    request: ProviderBatchRequest,
    now: float,
    daily: DailyBudget | None,
) -> ProviderBatch | None:
    """Reserve the worst case of as many requests as fit. If none does, defer the chunk or pause the swarm."""
    state = rules.state
    if chunk.provider_batch or state.pause:
        return chunk.provider_batch
    cap = _output_cap(state, chunk, request, daily)
    first = dataclasses.replace(request.call, max_output=cap, cut_at=max(cap - MIN_OUTPUT_TOKENS, 0))
    if shortage := budget.fit(state, chunk, first, lambda _: False, 0, daily).shortage:
        _defer_or_pause(rules, chunk, shortage.pause)
        return None
    tokens_left, cost_left = _left(state, chunk, daily)
    size, reserved = 1, first.worst_case(cap)
    for input_tokens in request.input_tokens[1:]:
        more = reserved + dataclasses.replace(first, input_tokens=input_tokens).worst_case(cap)
        if more.tokens > tokens_left or more.cost > cost_left:
            break
        size, reserved = size + 1, more
    batch = ProviderBatch(
        label=hashlib.sha256(f"{chunk.id} {epoch}".encode()).hexdigest()[:LABEL_LENGTH],
        epoch=epoch,
        account=request.account,
        size=size,
        max_output=cap,
        reserved=reserved,
        since=now,
    )
    rules.emit(events.ProviderBatchSet(agent=chunk.id, batch=batch))
    return batch


def _left(state: SwarmState, chunk: AgentRecord, daily: DailyBudget | None) -> tuple[float, float]:
    budgets = budget.budgets_for(state, chunk, daily)
    tokens = min((one.tokens_left for one in budgets), default=math.inf)
    return tokens, min((one.cost_left for one in budgets), default=math.inf)


def _output_cap(state: SwarmState, chunk: AgentRecord, request: ProviderBatchRequest, daily: DailyBudget | None) -> int:
    """Lower the cap towards `least_output`, until the budget has room for every chunk that has yet to be sent."""
    call, (tokens_left, cost_left) = request.call, _left(state, chunk, daily)
    if not call.may_share:
        return call.max_output
    assert chunk.batch is not None
    requests = len(request.input_tokens) * max(1, state.batches[chunk.batch].pending - _outstanding(state))
    mean_input = math.ceil(sum(request.input_tokens) / len(request.input_tokens))
    room = tokens_left / requests - mean_input
    if call.price:
        room = min(room, output_tokens_for(call.price, mean_input, cost_left / requests))
    return int(min(max(room, request.least_output), call.max_output))


def update(rules: SwarmRules, chunk: AgentRecord, label: str, **changes: Any) -> None:
    """Change the chunk's provider batch, unless that has ended or is no longer the one with this label."""
    if (batch := chunk.provider_batch) and batch.label == label and batch.stage != "ended":
        rules.emit(events.ProviderBatchSet(agent=chunk.id, batch=batch.model_copy(update=changes)))


def settle(rules: SwarmRules, chunk: AgentRecord, label: str, spend: Spend, rejection: Rejection | None) -> None:
    """Replace a reservation with what the batch cost, unless that has been done."""
    if chunk.provider_batch and chunk.provider_batch.label == label:
        rules.emit(events.ProviderBatchSettled(agent=chunk.id, spend=spend))
        if rejection and rejection.is_queue_full:
            _defer_or_pause(rules, chunk, rejection.pause)
        elif rejection:
            rules.pause(rejection.pause)


def _defer_or_pause(rules: SwarmRules, chunk: AgentRecord, pause: Pause) -> None:
    if outstanding := _outstanding(rules.state):
        rules.emit(events.ChunkDeferred(agent=chunk.id, behind=outstanding))
    else:
        rules.pause(pause)


def wake_deferred(rules: SwarmRules) -> None:
    """Let every deferred chunk try again, because a daily limit may have more room."""
    for chunk in list(rules.state.batching.values()):
        if chunk.is_deferred:
            rules.emit(events.ChunkDeferred(agent=chunk.id, behind=0))


def next_to_wake(state: SwarmState) -> AgentRecord | None:
    """Return a deferred chunk, if there are fewer provider batches now than when one last found no room."""
    if _outstanding(state) >= state.deferred_behind:
        return None
    return next((chunk for chunk in state.batching.values() if chunk.is_deferred and not chunk.held), None)


def _outstanding(state: SwarmState) -> int:
    """Count the provider batches that will be settled. A stopped chunk's stays reserved until it is resumed."""
    return sum(chunk.provider_batch is not None and not chunk.held for chunk in state.batching.values())
