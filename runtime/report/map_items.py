"""Read a map from the store as it stands: its prompt, and each item with its result. Nothing is waited for."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import cast

from shoal.runtime.agent.chunk import load_json_schema, logged_outcomes
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.json_types import ResultJson, ValueJson
from shoal.runtime.protocol.responses import StoredItem, StoredMap, StoredMapItem
from shoal.runtime.report.log_reader import SwarmReader
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.records import AgentRecord, Batch
from shoal.runtime.swarm.state import SwarmState


def user_map(state: SwarmState, agent: str) -> Batch | None:
    """Return the map that a user started under this agent. Only such a map has a parent that never had a task."""
    if state.members[agent].assignment:
        return None
    return next((batch for batch in state.batches.values() if batch.parent == agent and batch.items), None)


async def map_items(
    store: Store, state: SwarmState, agent: str, cursor: int, map_id: str
) -> AsyncGenerator[StoredMapItem, None]:
    """Yield the user's map or the agent's map with this id, and then its items in order from number `cursor`."""
    swarm = layout.swarm_of(agent)
    reader = SwarmReader(store, swarm)
    batch = state.batches.get(map_id) if map_id else user_map(state, agent)
    if map_id and not (batch and batch.items and batch.parent == agent):
        raise UsageError(f"{state.members[agent].path} has no map {map_id[:200]!r}")
    if batch is None:
        path = state.members[agent].path
        raise UsageError(f"{path} is not a map over your own items; `shoal wait` prints an agent's result")
    asks = state.members[batch.items[0]].profile.asks
    prompt = asks.prompt if asks else await reader.first_task(batch.items[0])
    blobs, owes = Blobs(store, swarm), asks.owes if asks else state.members[batch.items[0]].owes
    yield StoredMap(
        kind="map",
        id=agent,
        path=state.root.path,
        prompt=await blobs.load_text(prompt) if prompt else "",
        is_ask=asks is not None,
        is_working=batch.pending > 0 and state.pause is None,
        json_schema=await load_json_schema(blobs, owes) if owes else None,
        total_rows=asks.total_rows if asks else None,
        started_by_agent=user_map(state, agent) is None,
    )
    for index, id in enumerate(batch.items[cursor:], cursor):
        item = _item(state, batch, index, state.members[id])
        if item["is_chunk"] and not (item["result"] and item["result"]["value"]):
            item["outcomes"] = await logged_outcomes(store, id, state.members[id].profile)
        yield item


def _item(state: SwarmState, batch: Batch, index: int, item: AgentRecord) -> StoredItem:
    result = item.results.get(item.item_assignment)
    if result and result.outcome == "stopped" and (state.root.held or batch.cause):
        result = None  # it was stopped with the whole map, and has yet to end
    assert item.profile.context
    return StoredItem(
        kind="item",
        index=index,
        path=item.path,
        is_chunk=item.is_chunk,
        item=cast(ValueJson, item.profile.context.model_dump()),
        result=cast(ResultJson, result.model_dump(mode="json")) if result else None,
        cost=sum(used.cost for agent in state.subtree(item) for used in agent.usage.values()),
    )
