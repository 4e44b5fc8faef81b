"""Enforce a map's timeout for each of its items."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from shoal.runtime.base.text import format_duration
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.swarm.records import AgentRecord

TICK_SECONDS = 0.5


class ItemTimeouts:
    """Fails items that take too long. The time starts at the first load and runs only while the item can work."""

    def __init__(self, placed: Mapping[str, Placement]) -> None:
        self._placed = placed
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def start(self, swarm: LoadedSwarm, member: AgentRecord) -> None:
        timeout = swarm.state.batches[member.batch].timeout if member.batch else None
        if timeout and member.open and member.is_map_item and member.id not in self._timers:
            self._count_down(swarm, member, timeout, timeout)

    def cancel(self, member: AgentRecord) -> None:
        if timer := self._timers.pop(member.id, None):
            timer.cancel()

    def _count_down(self, swarm: LoadedSwarm, member: AgentRecord, timeout: float, seconds_left: float) -> None:
        step = min(seconds_left, TICK_SECONDS)

        def tick() -> None:
            if (remaining := seconds_left if self._is_held_up(swarm, member) else seconds_left - step) > 0:
                self._count_down(swarm, member, timeout, remaining)
                return
            reason = f"it did not finish within the map's timeout of {format_duration(timeout)}"
            with swarm.containing_errors():
                swarm.decide(lambda rules: rules.fail(member, reason))

        self._timers[member.id] = asyncio.get_running_loop().call_later(step, tick)

    def _is_held_up(self, swarm: LoadedSwarm, member: AgentRecord) -> bool:
        """Return whether the item is waiting for a resume, the user, its turn to run, the store or a new actor."""
        if swarm.pause or swarm.log.failure or swarm.is_deciding or swarm.state.waits_only_for_a_person(member):
            return True
        if placement := self._placed.get(member.id):
            return placement.waits_for_store or placement.is_silent
        return member.busy
