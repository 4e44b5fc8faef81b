"""The supervisor's half of every read: it answers from memory, and never reads the store.

For a swarm that is not loaded, a call returns the swarm's registry entry instead. `SwarmViews`, in the gateway, then
reads that swarm's log itself.
"""

from __future__ import annotations

import asyncio
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from shoal.runtime.base.tasks import Clock
from shoal.runtime.base.waits import Waits
from shoal.runtime.protocol.progress import Progress
from shoal.runtime.protocol.responses import (
    AgentListing,
    BoardResponse,
    KeyWait,
    NodeUse,
    SwarmActivity,
    WaitCount,
    WorkStatus,
)
from shoal.runtime.supervisor import map_service, status_rows, views
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.map_service import MapUpdate
from shoal.runtime.supervisor.registry import SwarmEntry
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.views import SwarmView
from shoal.runtime.swarm.records import AgentRecord

T = TypeVar("T")

SWARMS_LISTED = 500
WAITS_LISTED = 10
QUIET_SECONDS = 5.0
"""The longest that `next_update` waits for a change."""
UNLOADED = -1
"""The version of a swarm that is not loaded."""


@dataclass(frozen=True)
class AgentUpdate:
    progress: Progress
    actor: object
    """The agent's actor, if the agent is working. It has the reply that is streaming."""
    version: int
    """Pass this as `seen` to wait for the next update."""


class ViewService:
    def __init__(self, waits: Waits, swarms: SwarmCache, scheduler: Scheduler, clock: Clock) -> None:
        self._waits = waits
        self._swarms = swarms
        self._scheduler = scheduler
        self._clock = clock
        self._row_versions: weakref.WeakKeyDictionary[LoadedSwarm, status_rows.RowVersions] = (
            weakref.WeakKeyDictionary()
        )

    def _find(self, reference: str) -> LoadedSwarm | SwarmEntry:
        entry = self._swarms.entry(reference)
        swarm = self._swarms.loaded.get(entry.id)
        if swarm and swarm.log.failure:
            raise swarm.log.failure
        return swarm or entry

    def _view(self, swarm: LoadedSwarm) -> SwarmView:
        wait = self._waits.reason()
        return SwarmView(
            swarm.state,
            self._scheduler.placements,
            self._scheduler.node_selector,
            swarm.pause,
            wait.text if wait else None,
        )

    # Owners

    async def own_swarm(self, reference: str, owner: str) -> str:
        """Return the id of the agent's swarm. Raises UnknownAgent if that has another owner."""
        return self._swarms.entry(reference, owner).id

    async def has_other_owner(self, swarms: Iterable[str], owner: str) -> bool:
        """Return whether any of these ids is that of another user's swarm."""
        entries = self._swarms.log.state.swarms
        return any(entries[id].owner != owner for id in swarms if id in entries)

    # One agent

    async def describe(self, reference: str, function: Callable[[SwarmView, AgentRecord], T]) -> T | SwarmEntry:
        """Apply a function from `views` to the agent with this path or id."""
        if isinstance(swarm := self._find(reference), SwarmEntry):
            return swarm
        return function(self._view(swarm), SwarmCache.member(swarm.state, reference))

    async def progress(self, reference: str, assignment: int | None, timeout: float) -> Progress | SwarmEntry:
        """Return an agent's progress once it has settled or is paused, or else after `timeout`.

        A result is reported only when it is safely in the store.
        """
        if isinstance(swarm := self._find(reference), SwarmEntry):
            return swarm
        state, agent = swarm.state, SwarmCache.member(swarm.state, reference)
        swarm.ref_count += 1
        try:
            await swarm.until(agent.id, lambda: state.is_settled(agent) or state.pause, timeout)
            progress = views.progress(self._view(swarm), agent, assignment)
            if progress.settled or progress.paused:
                try:
                    await asyncio.wait_for(swarm.log.flush(), max(timeout, 1))
                except TimeoutError:
                    return progress.model_copy(update={"settled": False, "result": None, "paused": None, "pause": None})
            return progress
        finally:
            self._swarms.release(swarm)

    async def next_update(self, reference: str, seen: int | None) -> AgentUpdate | SwarmEntry | None:
        """Return an agent's progress. While the agent is idle, first wait for a change since the version `seen`.

        The wait makes an open terminal cost almost nothing. None means that the swarm has stayed unloaded.
        """
        swarms, id = self._swarms, self._swarms.entry(reference).id
        if seen == UNLOADED and not await swarms.swarm_loaded.until(lambda: id in swarms.loaded, QUIET_SECONDS):
            return None
        if isinstance(swarm := self._find(reference), SwarmEntry):
            return swarm
        state, agent = swarm.state, SwarmCache.member(swarm.state, reference)
        if state.is_settled(agent) or (state.questions_of(agent) and not agent.busy):
            await swarm.until(agent.id, lambda: swarm.log.length != seen, QUIET_SECONDS)
        version, progress = swarm.log.length, views.progress(self._view(swarm), agent)
        if progress.settled and swarms.loaded.get(id) is swarm:
            await swarm.log.flush()
        placement = self._scheduler.placements.get(agent.id)
        return AgentUpdate(progress, placement.worker.actor if placement and placement.active else None, version)

    async def map_update(self, reference: str, cursor: int, timeout: float) -> MapUpdate | SwarmEntry:
        """Return a user's map's results after `cursor` as soon as there are any, or else after `timeout`."""
        if isinstance(swarm := self._find(reference), SwarmEntry):
            return swarm
        state, root = swarm.state, SwarmCache.member(swarm.state, reference)
        batch = map_service.map_of(state, root)
        swarm.ref_count += 1
        try:
            await swarm.until(root.id, lambda: len(batch.ended) > cursor or not batch.pending or state.pause, timeout)
            update = map_service.update_after(cursor, self._view(swarm), root)
            if update.cursor > cursor or update.ending:
                await swarm.log.flush()
            return update
        finally:
            self._swarms.release(swarm)

    # All swarms, or those of `only_owner`

    async def swarm_ids(self, only_owner: str | None = None) -> list[str]:
        return [entry.id for entry in self._swarms.entries(only_owner)]

    async def activity(self, only_owner: str | None = None) -> list[SwarmActivity]:
        """Return when each swarm was last active, and whether it is working."""
        found = []
        for entry in self._swarms.entries(only_owner):
            swarm = self._swarms.loaded.get(entry.id)
            active_at = swarm.state.active_at if swarm else entry.active_at
            working = swarm is not None and swarm.state.is_working
            found.append(SwarmActivity(id=entry.id, name=entry.name, active_at=active_at, working=working))
        return found

    async def forked_swarms(self, agent: str, only_owner: str | None = None) -> dict[str, str]:
        """Return the name of each swarm that was forked from this agent, by id."""
        return {entry.id: entry.name for entry in self._swarms.entries(only_owner) if entry.source == agent}

    async def agent_lines(self, only_owner: str | None = None) -> list[list[AgentListing] | SwarmEntry]:
        """Return the lines of `shoal ls`, swarm by swarm."""
        return [self._lines_of(entry) for entry in self._swarms.entries(only_owner)]

    def _lines_of(self, entry: SwarmEntry) -> list[AgentListing] | SwarmEntry:
        if swarm := self._swarms.loaded.get(entry.id):
            return views.with_owner(views.lines(self._view(swarm)), entry.owner)
        if reason := self._swarms.broken.get(entry.id):
            return views.with_owner([views.unloaded_line(entry.id, entry.name, None, "failed", reason)], entry.owner)
        return entry

    async def board(
        self, cursors: Mapping[str, str], only_owner: str | None = None
    ) -> tuple[BoardResponse, list[SwarmEntry]]:
        """List the swarms, with the changed rows of those that are working or have a cursor.

        Also returns the unloaded swarms whose cursors are out of date, for the gateway to read.
        """
        loaded = self._swarms.loaded
        newest = self._swarms.entries(only_owner)[::-1]
        working = {id for id, swarm in loaded.items() if swarm.state.is_working}
        wanted = working | cursors.keys()
        listed = [entry for age, entry in enumerate(newest) if age < SWARMS_LISTED or entry.id in wanted]
        listed.sort(key=lambda entry: entry.id not in working)
        names = [[entry.id, entry.name] for entry in listed]
        board = BoardResponse(now=self._clock(), agent=None, swarms=names, older=len(newest) - len(listed), changes={})
        to_read = []
        for entry in (entry for entry in listed if entry.id in wanted):
            cursor, swarm = cursors.get(entry.id, ""), loaded.get(entry.id)
            if swarm is None:
                if cursor != status_rows.unloaded_cursor(entry):
                    to_read.append(entry)
            elif swarm.state.config is None:  # it is still being created
                board["changes"][entry.id] = status_rows.placeholder(entry, "queued")
            else:
                versions = self._row_versions.setdefault(swarm, status_rows.RowVersions())
                if changes := versions.changes_since(cursor, self._view(swarm)):
                    board["changes"][entry.id] = changes
        return board, to_read

    # The supervisor itself

    async def status(self, only_owner: str | None = None) -> tuple[WorkStatus, dict[str, NodeUse]]:
        """Count the work in hand, and the agents on each node."""
        await self._scheduler.refresh()
        nodes = {
            id: NodeUse(
                loaded=len(load.loaded),
                running=len(load.running),
                max_running=load.node.max_running,
                labels=load.node.labels,
                resources=load.node.resources,
            )
            for id, load in self._scheduler.node_selector.by_id.items()
        }
        swarms = [
            swarm
            for swarm in self._swarms.loaded.values()
            if swarm.state.config and only_owner in (None, swarm.state.owner)
        ]
        key_waits = [
            KeyWait(swarm=swarm.state.root.name, reason=pause.with_advice)
            for swarm in swarms
            if swarm.state.has_work_or_timers
            and (pause := swarm.pause)
            and pause.cause.code in ("credentials", "key_refused")
        ]
        work = WorkStatus(
            working=sum(swarm.state.is_working and not swarm.pause for swarm in swarms),
            timers=sum(len(swarm.state.timers) for swarm in swarms),
            queued=len(self._scheduler.queue),
            trouble=await self.store_trouble(),
            waits=self._count_waits(swarms),
            waiting_for_keys=len(key_waits),
            key_waits=key_waits[:WAITS_LISTED],
        )
        return work, nodes

    async def store_trouble(self) -> str | None:
        """Return why the supervisor or an agent is waiting for the store, if one is."""
        waits = [self._waits.reason(), *(placement.wait for placement in self._scheduler.placements.values())]
        return next((wait.text for wait in waits if wait and wait.is_store), None)

    def _count_waits(self, swarms: list[LoadedSwarm]) -> list[WaitCount]:
        scheduler = self._scheduler
        nodes, active = scheduler.node_selector, [swarm for swarm in swarms if not swarm.state.pause]
        loaded = [placement for swarm in active for placement in scheduler.placements_in(swarm)]
        reasons = Counter(wait.text for placement in loaded if (wait := placement.wait))
        for swarm, profile, count in scheduler.queue.loadable_counts():
            if swarm in active and (reason := nodes.missing_node_reason(profile) or nodes.why_queued(profile)):
                reasons[reason] += count
        if deferred := sum(map(scheduler.queue.count_deferred, active)):
            reasons["waiting for other items, under the map's concurrency"] = deferred
        return [WaitCount(reason=reason, agents=count) for reason, count in reasons.most_common(WAITS_LISTED)]
