"""Start and stop maps for a user, and page through their results.

The root of a user's map stays idle, so it needs no kernel and no model, and cannot crash.
"""

from __future__ import annotations

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.errors import UsageError
from shoal.runtime.models.types import Usage, total
from shoal.runtime.protocol.causes import Pause
from shoal.runtime.protocol.constants import MapEnding
from shoal.runtime.protocol.messages import Result
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.storage import layout
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.views import SwarmView, tally
from shoal.runtime.swarm.incremental_rules import Steps
from shoal.runtime.swarm.records import AgentRecord, Batch
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SwarmState

RESULTS_PER_CALL = 1000


class MapUpdate(Frozen):
    results: list[tuple[int, int, Result, Usage]]
    """For each result: the cursor after it, its item's index, the result, and the item's usage."""
    cursor: int
    ending: MapEnding | None = None
    """This is set once there is nothing more to wait for."""
    reason: str | None = None
    pause: Pause | None = None


def map_id(swarm: str, name: str | None = None) -> str:
    """Return the id of a user's map. As the id is fixed, starting the map again is seen to be a repeat."""
    return f"{swarm}-{name or 'item'}"


class MapService:
    def __init__(self, swarms: SwarmCache) -> None:
        self._swarms = swarms

    async def start(self, reference: str, request: MapRequest) -> None:
        async with self._swarms.open(self._swarms.entry(reference)) as swarm:
            root = SwarmCache.member(swarm.state, reference)
            if root.parent or (root.assignment and request.id not in swarm.state.batches):
                raise UsageError(f"{root.path} has had a task; a map needs a root that was created with no prompt")
            await swarm.decide_in_steps(lambda rules: rules.open_map_in_steps(root, request))
            await swarm.log.flush()

    async def stop(self, id: str) -> int:
        """Stop the unfinished items of any map, and return how many assignments that ended.

        The map's parent continues, with a failure for each item that had no result.
        """
        async with self._swarms.open(self._swarms.entry(layout.swarm_of(id))) as swarm:
            state = swarm.state
            if id not in state.batches:
                raise UsageError(f"there is no map {id[:200]!r}; `shoal agents` shows them")
            items = [state.members[item] for item in state.batches[id].items]
            ended = sum(agent.open for item in items for agent in state.subtree(item))

            def stop_each(rules: SwarmRules) -> Steps:
                for item in items:
                    if not state.is_settled(item):
                        yield from rules.stop_in_steps(item, by="user")

            await swarm.decide_in_steps(stop_each)
            await swarm.log.flush()
            return ended


def map_of(state: SwarmState, root: AgentRecord) -> Batch:
    if (batch := state.batches.get(map_id(root.id))) is None:
        raise UsageError(f"{root.path} is not the root of a map over your own items")
    return batch


def update_after(cursor: int, view: SwarmView, root: AgentRecord) -> MapUpdate:
    """Return one page of results.

    An item that was stopped by itself has failed. An item that was stopped with the whole map has no result yet.
    """
    state, batch = view.state, map_of(view.state, root)
    page = batch.ended[cursor : cursor + RESULTS_PER_CALL]
    results = [
        (after, index, result, total(tally(state, state.members[result.agent], view.placements)[1]))
        for after, (index, result) in enumerate(page, cursor + 1)
        if result.assignment == state.members[result.agent].item_assignment
        and not (result.outcome == "stopped" and (root.held or batch.cause))
    ]
    cursor += len(page)
    ending, reason = _ending(view, root, batch) if cursor >= len(batch.ended) else (None, None)
    return MapUpdate(results=results, cursor=cursor, ending=ending, reason=reason, pause=view.pause)


def _ending(view: SwarmView, root: AgentRecord, batch: Batch) -> tuple[MapEnding | None, str | None]:
    if batch.pending:
        return ("paused", view.pause.with_advice) if view.pause else (None, None)
    if batch.cause:
        return "given_up", batch.cause
    if root.held and any(_was_stopped(view.state.members[item]) for item in batch.items):
        return "stopped", None
    return "done", None


def _was_stopped(item: AgentRecord) -> bool:
    result = item.results.get(item.item_assignment)
    return result is not None and result.outcome == "stopped"
