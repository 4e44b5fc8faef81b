"""The order in which agents are loaded. Swarms take turns, and within a swarm the deepest agent goes first."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from shoal.runtime.protocol.messages import Profile
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.swarm.records import AgentRecord

MAX_GROUP_SIZE = 10_000
"""Counting all the items of a larger map would delay the supervisor, and this many already call for dozens of nodes."""

QueueKey = tuple[LoadedSwarm, object]
"""A swarm and the needs of an agent. Each key has a queue, so an agent that lacks a node does not block other kinds."""


def _queue_key(swarm: LoadedSwarm, member: AgentRecord) -> QueueKey:
    profile, workspace = member.profile, member.profile.workspace
    if member.is_chunk:
        return swarm, member.batch
    where = "home" if workspace.tree is None else workspace.owner if workspace.mode == "shared" else None
    return swarm, (where, *profile.resources.items(), *profile.labels.items())


@dataclass
class _MapLimit:
    """Enforces a map's limit on how many of its items may be in progress."""

    limit: int
    in_progress: set[str] = field(default_factory=set)
    deferred: list[tuple[int | None, AgentRecord]] = field(default_factory=list)
    """The items that are over the limit. This is a heap by index, so an item that is put back keeps its turn."""


@dataclass(frozen=True)
class WaitingGroup:
    """Queued agents of one swarm that have the same needs."""

    swarm: LoadedSwarm
    members: list[AgentRecord]

    @property
    def profile(self) -> Profile:
        return self.members[0].profile


class LoadQueue:
    """The agents that have work but are not loaded."""

    def __init__(self) -> None:
        self._queues: dict[QueueKey, list[tuple[int, int, AgentRecord]]] = {}
        self._queued: set[str] = set()
        self._map_limits: dict[str, _MapLimit] = {}
        self._arrivals = itertools.count(1)

    def __len__(self) -> int:
        return len(self._queued)

    def add(self, swarm: LoadedSwarm, member: AgentRecord, *, goes_first: bool = False) -> None:
        """Queue an agent, unless it is queued. With `goes_first`, it goes ahead of the others at its depth."""
        if member.id not in self._queued:
            self._queued.add(member.id)
            self._push(swarm, member, goes_first)

    def _push(self, swarm: LoadedSwarm, member: AgentRecord, goes_first: bool = False) -> None:
        arrival = next(self._arrivals) * (-1 if goes_first else 1)
        heapq.heappush(self._queues.setdefault(_queue_key(swarm, member), []), (-member.depth, arrival, member))

    def heads(self) -> list[tuple[LoadedSwarm, AgentRecord]]:
        """Return the next agent of each queue, ordered by how long its swarm has waited and then deepest first."""
        heads = [
            (key[0], member) for key in list(self._queues) if (member := self._head(key)) and key[0].may_load(member)
        ]
        turn = {swarm: position for position, (swarm, _) in enumerate(heads)}
        return sorted(heads, key=lambda head: (turn[head[0]], -head[1].depth))

    def loadable_counts(self) -> Iterator[tuple[LoadedSwarm, Profile, int]]:
        """Count the queued agents whose swarms are not paused, by swarm and needs, without visiting them."""
        for (swarm, _), queue in self._queues.items():
            if queue and swarm.may_load(queue[0][2]):
                yield swarm, queue[0][2].profile, len(queue)

    def count_deferred(self, swarm: LoadedSwarm) -> int:
        """Count a swarm's agents that wait under the limit of their map. Chunks of asks are left out."""
        queues = (limit.deferred for batch, limit in self._map_limits.items() if batch in swarm.state.batches)
        return sum(len(queue) for queue in queues if queue and not queue[0][1].is_chunk)

    def waiting_groups(self) -> list[WaitingGroup]:
        """Group the agents that would be loaded now if the nodes had room, by swarm and needs."""
        groups = []
        for (swarm, _), queue in self._queues.items():
            if queue and swarm.may_load(queue[0][2]):
                members = (entry[2] for entry in itertools.islice(queue, MAX_GROUP_SIZE))
                groups.append(WaitingGroup(swarm, list(self._within_map_limits(swarm, members))))
        return [group for group in groups if group.members]

    def _within_map_limits(self, swarm: LoadedSwarm, members: Iterable[AgentRecord]) -> Iterator[AgentRecord]:
        """Yield the members that have work, without the items that would take their map over its limit."""
        starting: Counter[str | None] = Counter()
        for member in members:
            if not member.must_be_loaded:
                continue
            map_limit = self._map_limit(swarm, member)
            if map_limit and member.id not in map_limit.in_progress:
                starting[member.batch] += 1
                if len(map_limit.in_progress) + starting[member.batch] > map_limit.limit:
                    continue
            yield member

    def _head(self, key: QueueKey) -> AgentRecord | None:
        """Return a queue's next agent, after dropping those with no work and deferring those over a map's limit."""
        swarm, queue = key[0], self._queues[key]
        while queue:
            member = queue[0][2]
            map_limit = self._map_limit(swarm, member)
            if not member.must_be_loaded:
                self._queued.remove(member.id)
            elif map_limit and member.id not in map_limit.in_progress and len(map_limit.in_progress) >= map_limit.limit:
                heapq.heappush(map_limit.deferred, (member.index, member))
            else:
                return member
            heapq.heappop(queue)
        del self._queues[key]
        return None

    def take(self, swarm: LoadedSwarm, member: AgentRecord) -> None:
        """Remove an agent that `heads` returned. Its queue goes to the back."""
        queue = self._queues.pop(key := _queue_key(swarm, member))
        heapq.heappop(queue)
        self._queued.remove(member.id)
        if queue:
            self._queues[key] = queue

    def forget(self, swarm: LoadedSwarm) -> None:
        self._queues = {key: queue for key, queue in self._queues.items() if key[0] is not swarm}
        self._queued -= swarm.state.members.keys()
        self._map_limits = {
            batch: map_limit for batch, map_limit in self._map_limits.items() if batch not in swarm.state.batches
        }

    def item_started(self, swarm: LoadedSwarm, member: AgentRecord) -> None:
        """Count a map's item against the map's limit."""
        if map_limit := self._map_limit(swarm, member):
            map_limit.in_progress.add(member.id)

    def item_ended(self, swarm: LoadedSwarm, member: AgentRecord) -> None:
        """Record that a map's item has its result, and queue the next one."""
        map_limit = self._map_limits.get(member.batch or "")
        if map_limit is None:
            return
        map_limit.in_progress.discard(member.id)
        while map_limit.deferred and len(map_limit.in_progress) < map_limit.limit:
            item = heapq.heappop(map_limit.deferred)[1]
            if item.must_be_loaded:
                self._push(swarm, item)
            else:
                self._queued.remove(item.id)
            if item.busy:
                break
        if not map_limit.in_progress and not map_limit.deferred:
            del self._map_limits[member.batch or ""]

    def _map_limit(self, swarm: LoadedSwarm, member: AgentRecord) -> _MapLimit | None:
        if not (member.batch and member.open and member.is_map_item):
            return None
        limit = swarm.state.batches[member.batch].concurrency
        return self._map_limits.setdefault(member.batch, _MapLimit(limit)) if limit else None
