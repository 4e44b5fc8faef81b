"""Add up what counts against the daily limits, across swarms.

Nothing is stored for this but the swarms' own reservations. A loaded swarm's state has its figures, and the registry
has those of the others, from when they were unloaded or removed. Every swarm whose log is ahead of the registry is
awake, so a new supervisor has loaded it before it permits any call.

Calls that are made under no limit have no reservations. When a limit begins to apply, each agent that may have made
such calls is asked for its usage, which it gives once they have ended. No call under that limit begins before then.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from shoal.runtime.base.tasks import Clock, Signal
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.swarm import budget
from shoal.runtime.swarm.budget import DailyBudget
from shoal.runtime.swarm.daily_spend import DailyLimits, day_of


class DailyBudgets:
    def __init__(self, swarms: SwarmCache, clock: Clock) -> None:
        self.awaited_reports: dict[Placement, int] = {}
        """The agents that have been asked for their usage, each with the recall count that it must have seen."""
        self.reports_changed = Signal()
        self._swarms = swarms
        self._clock = clock
        self._recorded: dict[str, float] = {}
        """Today's cost by person, according to the registry."""
        self._recorded_at = (0, 0)
        """The day and the registry's length for which that was computed."""

    @property
    def limits(self) -> DailyLimits:
        return self._swarms.log.state.daily_limits

    def is_limited(self, person: str) -> bool:
        return self.limits.apply_to(person)

    def counted(self) -> dict[str, float]:
        """Return the dollars that count against today's limits, by person."""
        log, today = self._swarms.log, day_of(self._clock())
        if self._recorded_at != (today, log.length):
            self._recorded_at, self._recorded = (today, log.length), defaultdict(float)
            for spend in log.state.daily_spends().values():
                _add(self._recorded, spend.costs_on(today))
        counted = defaultdict(float, self._recorded)
        for swarm in self._swarms.loaded.values():
            if recorded := log.state.swarms[swarm.id].spend:
                _add(counted, recorded.costs_on(today), sign=-1)
            _add(counted, swarm.state.costs_on(today))
        return counted

    def budget_of(self, swarm: LoadedSwarm) -> DailyBudget | None:
        """Return whichever of the daemon's limit and the owner's limit has less left, or None if neither is set."""
        person, limits = swarm.state.person, self.limits
        if not self.is_limited(person):
            return None
        root, counted, found = swarm.state.root, self.counted(), []
        if (own := limits.of_person(person)) is not None:
            found.append(DailyBudget(root, None, own, counted[person], person))
        if limits.daemon is not None:
            found.append(DailyBudget(root, None, limits.daemon, sum(counted.values()), None))
        return min(found, key=lambda one: one.cost_left)

    def swarms_under(self, daily: DailyBudget) -> list[LoadedSwarm]:
        return [swarm for swarm in self._swarms.loaded.values() if daily.person in (None, swarm.state.person)]

    def swarms_sharing_with(self, swarm: LoadedSwarm) -> list[LoadedSwarm]:
        """Return the swarms that have a budget in common with this one, which is among them."""
        if not self.is_limited(swarm.state.person):
            return [swarm]
        return [other for other in self._swarms.loaded.values() if self._share_a_limit(swarm, other)]

    def _share_a_limit(self, swarm: LoadedSwarm, other: LoadedSwarm) -> bool:
        return self.limits.daemon is not None or swarm.state.person == other.state.person

    def awaits_reports(self, swarm: LoadedSwarm) -> bool:
        """Return whether it is still unknown how much is left of a daily limit on this swarm."""
        return any(self._share_a_limit(swarm, placement.swarm) for placement in self.awaited_reports)

    def largest_margin(self, swarm: LoadedSwarm) -> float:
        """Return the dollars that a swarm's margin may have, beside those of the other swarms under its limit."""
        if (daily := self.budget_of(swarm)) is None:
            return math.inf
        others = sum(other.state.margin.cost for other in self.swarms_under(daily) if other is not swarm)
        return max(0, budget.DAILY_MARGIN_SHARE * daily.cost_left - others)


def _add(totals: dict[str, float], costs: Mapping[str, float], sign: int = 1) -> None:
    for person, cost in costs.items():
        totals[person] += sign * cost
