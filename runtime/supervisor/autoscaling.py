"""On a cluster that may have an autoscaler, decide which nodes to ask for, and unload agents that keep idle nodes."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from shoal.runtime.base.text import format_duration
from shoal.runtime.protocol.messages import Profile
from shoal.runtime.supervisor.fleet import Autoscaler, Demand
from shoal.runtime.supervisor.load_queue import LoadQueue, WaitingGroup
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.node_selection import NodeSelector, describe_needs
from shoal.runtime.supervisor.placement import NodeLoad, Placement

K = TypeVar("K", bound=Hashable)

UPDATE_SECONDS = 0.9
QUEUED_SECONDS = 2.0
"""Agents must lack room for this long before a node is asked for, since a shorter queue ends before a node starts."""
UNTHROTTLED_SECONDS = 60.0
"""A map of asks gets more nodes once no rate limit has delayed its calls for this long. Limits are per minute."""
IDLE_SECONDS = 30.0
ASSUMED_NODE_SIZE = 48
"""The least number of agents that a new node is expected to run, while there is no such node to measure."""
MAX_FAILURES_PER_UPDATE = 500


class _Needs(NamedTuple):
    resources: frozenset[tuple[str, float]]
    labels: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, profile: Profile) -> _Needs:
        return cls(frozenset(profile.resources.items()), frozenset(profile.labels.items()))


class _Durations(Generic[K]):
    """Measures how long each key has been present in every update."""

    def __init__(self) -> None:
        self._since: dict[K, float] = {}

    def update(self, keys: Iterable[K], now: float) -> dict[K, float]:
        self._since = {key: self._since.get(key, now) for key in keys}
        return {key: now - since for key, since in self._since.items()}


class Autoscaling:
    def __init__(
        self, autoscaler: Autoscaler, queue: LoadQueue, nodes: NodeSelector, unload: Callable[[Placement], None]
    ) -> None:
        self.is_throttled: Callable[[LoadedSwarm], bool] = lambda _: False
        """Whether a rate limit is delaying a swarm's model calls."""
        self._autoscaler = autoscaler
        self._queue = queue
        self._nodes = nodes
        self._unload = unload
        self._updated_at = -math.inf
        self._lacking_room = _Durations[_Needs]()
        self._lacking_node = _Durations[tuple[LoadedSwarm, _Needs]]()
        self._unthrottled = _Durations[LoadedSwarm]()
        self._idle = _Durations[tuple[Placement, int]]()

    def update(self, now: float) -> None:
        """Call this each time that the nodes have been measured."""
        if now - self._updated_at < UPDATE_SECONDS:
            return
        self._updated_at = now
        groups = [group for group in self._queue.waiting_groups() if self._nodes.may_use_any_node(group.profile)]
        counts = self._count_for_agents([group for group in groups if not self._is_limited_by_cores(group)], now)
        counts += self._count_for_chunks([group for group in groups if self._is_limited_by_cores(group)], now)
        demands = [Demand(dict(needs.resources), dict(needs.labels), count) for needs, count in counts.items()]
        self._autoscaler.request([d for d in demands if self._autoscaler.can_add(d.resources, d.labels)])
        self._fail_agents_without_nodes(groups, now)
        self._unload_from_idle_nodes(now)

    def _is_limited_by_cores(self, group: WaitingGroup) -> bool:
        """Return whether these are chunks that wait only because each node takes a few of their map's at a time."""
        first = group.members[0]
        is_unlimited = first.is_chunk and group.swarm.state.batches[first.batch or ""].concurrency is None
        return is_unlimited and bool(self._nodes.for_profile(group.profile))

    def _count_for_agents(self, groups: list[WaitingGroup], now: float) -> Counter[_Needs]:
        """Return the `Demand.count` for each kind of agent that the present nodes have no room for."""
        room = {node_load: node_load.room for node_load in self._nodes.by_id.values()}
        counts: Counter[_Needs] = Counter()
        sizes: dict[_Needs, float] = {}
        for group in sorted(groups, key=lambda group: not group.profile.labels):  # those with fewer nodes choose first
            needs, count = _Needs.of(group.profile), len(group.members)
            node_loads = self._nodes.for_profile(group.profile)
            if group.profile.asks and group.profile.asks.batch:  # a chunk is unloaded once its provider batch is sent
                count = 1
            for node_load in node_loads:
                fitting = node_load.count_fitting(group.profile.resources) if needs.resources else count
                taken = min(count, room[node_load], fitting)
                room[node_load] -= taken
                count -= taken
            counts[needs] += count
            sizes[needs] = 1 if needs.resources else _expected_size(node_loads)
        waited = self._lacking_room.update(+counts, now)
        lasting = [needs for needs, seconds in waited.items() if seconds >= QUEUED_SECONDS]
        return Counter({needs: math.ceil(counts[needs] / sizes[needs]) for needs in lasting})

    def _count_for_chunks(self, groups: list[WaitingGroup], now: float) -> Counter[_Needs]:
        """Return the nodes to add for maps of asks. These at most double, since a rate limit may soon be reached."""
        unthrottled = self._unthrottled.update((g.swarm for g in groups if not self.is_throttled(g.swarm)), now)
        counts: Counter[_Needs] = Counter()
        for group in groups:
            assert group.profile.asks
            node_loads = self._nodes.for_profile(group.profile)
            if group.profile.asks.batch or unthrottled.get(group.swarm, 0) < UNTHROTTLED_SECONDS:
                continue
            if not any(load.may_run and load.has_room_for_chunk(group.members[0]) for load in node_loads):
                per_node = max(node_load.max_chunks for node_load in node_loads)
                counts[_Needs.of(group.profile)] += min(len(node_loads), math.ceil(len(group.members) / per_node))
        return counts

    def _fail_agents_without_nodes(self, groups: list[WaitingGroup], now: float) -> None:
        """Ray does not say which nodes its autoscaler could add, so only a timeout shows that one will not come."""
        lacking = [group for group in groups if self._nodes.missing_node_reason(group.profile)]
        waited = self._lacking_node.update(((group.swarm, _Needs.of(group.profile)) for group in lacking), now)
        self._nodes.timeouts = {
            describe_needs(group.profile): group.swarm.state.settings.node_timeout for group in lacking
        }
        for group in lacking:
            if waited[group.swarm, _Needs.of(group.profile)] >= group.swarm.state.settings.node_timeout:
                self._fail(group)

    def _fail(self, group: WaitingGroup) -> None:
        reason = (
            f"no node with {describe_needs(group.profile)} joined within "
            f"{format_duration(group.swarm.state.settings.node_timeout)} (the setting node_timeout); "
            f"check that the autoscaler can add one. {self._nodes.describe_nodes()}"
        )
        with group.swarm.containing_errors():
            for member in group.members[:MAX_FAILURES_PER_UPDATE]:
                if member.must_be_loaded:  # the earlier failures may have ended its map
                    group.swarm.decide(lambda rules: rules.fail(member, reason))  # noqa: B023

    def _unload_from_idle_nodes(self, now: float) -> None:
        node_loads = [load for load in self._nodes.by_id.values() if load.node.may_be_removed and not load.running]
        placements = (placement for load in node_loads for placement in load.loaded if _has_nothing_running(placement))
        # The count of messages reveals a turn that began and ended between two updates.
        idle = self._idle.update(((placement, placement.member.posted) for placement in placements), now)
        for (placement, _), seconds in idle.items():
            if seconds >= IDLE_SECONDS:
                self._unload(placement)


def _expected_size(node_loads: list[NodeLoad]) -> float:
    """Estimate how many agents a new node will run. The head is often given fewer than the others."""
    if others := [node_load.size for node_load in node_loads if not node_load.node.is_home]:
        return statistics.fmean(others)
    return max([ASSUMED_NODE_SIZE, *(node_load.size for node_load in node_loads)])


def _has_nothing_running(placement: Placement) -> bool:
    """Return whether unloading an agent would interrupt no cell and no job."""
    is_paused_between_steps = placement.swarm.state.pause is not None and placement.status.activity != "cell"
    return (placement in placement.node_load.idle or is_paused_between_steps) and not placement.status.jobs
