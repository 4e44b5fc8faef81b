"""Say what the chunks of a map are waiting for at their provider, and since when."""

from __future__ import annotations

import time

from shoal.runtime.base.text import pluralize
from shoal.runtime.protocol.permits import provider_of
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState


def chunk_wait(chunk: AgentRecord) -> str:
    """Describe the wait of a chunk that `waits_for_provider`."""
    if (batch := chunk.provider_batch) is None:
        return "waiting for other provider batches to end, to make room in the budget or the provider's queue"
    what = f"the provider batch {batch.id}" if batch.id else "proof of whether the provider received a batch"
    return f"waiting since {_local_time(batch.since)} for {what} of {pluralize(batch.size, 'request')}"


def map_wait(state: SwarmState, agents: list[AgentRecord]) -> str | None:
    """Describe the oldest provider batch of these agents, in words that change only when that batch has ended."""
    waiting = [(batch, chunk) for chunk in agents if (batch := chunk.provider_batch) and chunk.waits_for_provider]
    if not waiting:
        return None
    batch, chunk = min(waiting, key=lambda pair: pair[0].since)
    provider = provider_of(state.model_of(chunk).name)
    return f"waiting since {_local_time(batch.since)} for provider batches at {provider}, which can take 24 hours"


def _local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))
