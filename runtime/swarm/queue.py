"""The order in which agents are loaded: swarms take turns, and within each the deepest goes first."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from shoal.runtime.swarm.state import Member
from shoal.runtime.swarm.swarm import Swarm


@dataclass
class _Gate:
    """A map's limit on how many of its items may be under way."""

    limit: int
    under_way: set[str] = field(default_factory=set)
    held_back: deque[Member] = field(default_factory=deque)


class Queue:
    def __init__(self) -> None:
        self._lanes: dict[Swarm, list[tuple[int, int, Member]]] = {}
        self._queued: set[str] = set()
        self._gates: dict[str, _Gate] = {}
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._queued)

    def add(self, swarm: Swarm, member: Member) -> None:
        if member.id not in self._queued:
            self._queued.add(member.id)
            self._push(swarm, member)

    def _push(self, swarm: Swarm, member: Member) -> None:
        heapq.heappush(self._lanes.setdefault(swarm, []), (-member.depth, next(self._arrivals), member))

    def heads(self) -> Iterator[tuple[Swarm, Member]]:
        """The next agent of each swarm that may run, the swarm that has waited longest first."""
        for swarm in list(self._lanes):
            if (member := self._head(swarm)) and not swarm.paused:
                yield swarm, member

    def _head(self, swarm: Swarm) -> Member | None:
        lane = self._lanes[swarm]
        while lane:
            member = lane[0][2]
            gate = self._gate(swarm, member)
            if not member.busy:
                self._queued.remove(member.id)
            elif gate and member.id not in gate.under_way and len(gate.under_way) >= gate.limit:
                gate.held_back.append(member)
            else:
                return member
            heapq.heappop(lane)
        del self._lanes[swarm]
        return None

    def take(self, swarm: Swarm) -> Member:
        """Remove the head that `heads` gave for this swarm."""
        lane = self._lanes.pop(swarm)
        member = heapq.heappop(lane)[2]
        self._queued.remove(member.id)
        if lane:
            self._lanes[swarm] = lane
        return member

    def began(self, swarm: Swarm, member: Member) -> None:
        if gate := self._gate(swarm, member):
            gate.under_way.add(member.id)

    def ended(self, swarm: Swarm, member: Member) -> None:
        """A map's item has its result, so another may begin."""
        gate = self._gates.get(member.batch or "")
        if gate is None:
            return
        gate.under_way.discard(member.id)
        while gate.held_back and len(gate.under_way) < gate.limit:
            following = gate.held_back.popleft()
            self._push(swarm, following)
            if following.busy:
                break
        if not gate.under_way and not gate.held_back:
            del self._gates[member.batch or ""]

    def _gate(self, swarm: Swarm, member: Member) -> _Gate | None:
        if not (member.batch and member.open and member.is_map_item):
            return None
        limit = swarm.state.batches[member.batch].concurrency
        return self._gates.setdefault(member.batch, _Gate(limit)) if limit else None
