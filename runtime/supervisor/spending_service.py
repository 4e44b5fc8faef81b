"""Set and show the daily limits, continue the swarms that they paused, and report usage by person and day."""

from __future__ import annotations

import functools
import itertools
from typing import cast

from shoal.runtime.base.tasks import Clock
from shoal.runtime.protocol.spending import DailyLimitsResponse, DailyPause, DailyUsage, LimitScope, PersonLimitUse
from shoal.runtime.supervisor import registry
from shoal.runtime.supervisor.admission import Admission
from shoal.runtime.supervisor.daily_budgets import DailyBudgets
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.swarm import provider_batches
from shoal.runtime.swarm.daily_spend import DailySpend, day_of, iso_date
from shoal.runtime.swarm.rules import SwarmRules

PAUSES_LISTED = 10
RECORD_SECONDS = 600
"""The usage of agents that are in the middle of a turn is stored this often."""
RECORD_EARLY_SECONDS = 2
"""That is done this long before each period ends, so that a day's last period is stored before midnight."""


class SpendingService:
    """A `person` that is None means everyone."""

    def __init__(
        self, swarms: SwarmCache, scheduler: Scheduler, admission: Admission, daily: DailyBudgets, clock: Clock
    ) -> None:
        self._swarms = swarms
        self._scheduler = scheduler
        self._admission = admission
        self._daily = daily
        self._clock = clock
        self._ticked_at = clock()

    # For the gateway

    async def usage(self, person: str | None, days: int) -> list[DailyUsage]:
        """Return the usage of the last `days` days, oldest first. All of it is stored, so a crash cannot lower it."""
        swarms, first = self._swarms_in_service(), day_of(self._clock()) - days + 1
        self._record_usage(swarms)
        loaded = {id: swarm.state.daily for id, swarm in self._swarms.loaded.items()}
        everything = DailySpend()
        for spend in (self._swarms.log.state.daily_spends() | loaded).values():
            everything.merge(spend)
        await self._flush(swarms)
        return [
            cast(DailyUsage, {"day": iso_date(day), "person": name or None, **used.model_dump()})
            for day, by_person in sorted(everything.usage.items())
            for name, used in sorted(by_person.items())
            if day >= first and person in (None, name)
        ]

    async def limits(self, person: str | None) -> DailyLimitsResponse:
        """Return the limits, and what counts against each of them today."""
        limits, counted = self._daily.limits, self._daily.counted()
        names = {*limits.people, *(name for name, cost in counted.items() if cost)} if person is None else {person}
        people = [
            PersonLimitUse(
                person=name or None,
                limit=limits.of_person(name),
                counted=counted.get(name, 0.0),
                is_default=name not in limits.people,
            )
            for name in sorted(names)
        ]
        return {
            "day": iso_date(day_of(self._clock())),
            "daemon": {"limit": limits.daemon, "counted": sum(counted.values())},
            "default": limits.default,
            "people": people,
        }

    async def pauses(self, person: str | None) -> list[DailyPause]:
        """Return the first few swarms that have work, and that a daily limit has paused."""
        paused = (
            DailyPause(swarm=swarm.state.root.name, reason=pause.reason)
            for swarm in self._swarms_in_service()
            if (pause := swarm.pause) and pause.cause.code == "daily_limit" and person in (None, swarm.state.person)
            if swarm.state.has_work_or_timers
        )
        return list(itertools.islice(paused, PAUSES_LISTED))

    async def must_stay_paused(self, reference: str) -> bool:
        """Return whether a daily limit has paused this agent's swarm, and still has no room for its next call."""
        async with self._swarms.open(self._swarms.entry(reference)) as swarm:
            pause, daily = swarm.state.pause, self._daily.budget_of(swarm)
            return bool(pause and daily and pause.needed_cost is not None and pause.needed_cost > daily.cost_left)

    async def set_limit(self, scope: LimitScope, person: str, dollars: float | None) -> None:
        """Set a limit or, if `dollars` is None, remove it. It applies at once to the swarms that are running."""
        self._swarms.log.append(registry.DailyLimitsSet(limits=self._daily.limits.with_limit(scope, person, dollars)))
        swarms = self._swarms_in_service()
        self._record_usage(swarms)
        self.apply_limits()
        for swarm in swarms:
            if scope != "person" or person == swarm.state.person:
                self._try_again(swarm)
        await self._flush(swarms)

    # For the supervisor

    def apply_limits(self) -> None:
        """Act on limits that have changed, or that this supervisor has just read."""
        for swarm in self._swarms_in_service():
            with swarm.containing_errors():
                self._admission.apply_limits(swarm)
                self._continue_if_there_is_room(swarm)

    def tick(self) -> None:
        """Do the work that depends on the time. Call this about once a second."""
        before, now = self._ticked_at, self._clock()
        self._ticked_at, swarms = now, self._swarms_in_service()
        if (now + RECORD_EARLY_SECONDS) // RECORD_SECONDS != (before + RECORD_EARLY_SECONDS) // RECORD_SECONDS:
            self._record_usage(swarms)
        for swarm in swarms:
            with swarm.containing_errors():
                if not swarm.is_deciding:
                    self._settle_interrupted_calls(swarm)
                    self._continue_if_there_is_room(swarm)
            if day_of(now) != day_of(before) and self._daily.is_limited(swarm.state.person):
                self._try_again(swarm)

    def _swarms_in_service(self) -> list[LoadedSwarm]:
        return [swarm for swarm in self._swarms.loaded.values() if swarm.state.config and not swarm.log.failure]

    def _record_usage(self, swarms: list[LoadedSwarm]) -> None:
        for swarm in swarms:
            with swarm.containing_errors():
                swarm.decide(functools.partial(_record_statuses, self._scheduler.placements_in(swarm)))

    async def _flush(self, swarms: list[LoadedSwarm]) -> None:
        await self._swarms.log.flush()
        for swarm in swarms:
            async with self._swarms.lock(swarm.id):  # unloading a swarm closes its log
                if self._swarms.loaded.get(swarm.id) is swarm:
                    await swarm.log.flush()

    def _settle_interrupted_calls(self, swarm: LoadedSwarm) -> None:
        """Count the reservations of agents that have died as spent. Left open, they would count again every day."""
        for member in list(swarm.state.reserving.values()):
            placement = self._scheduler.placements.get(member.id)
            if not (placement and placement.reservations):
                swarm.decide(functools.partial(SwarmRules.settle_all, member=member))

    def _try_again(self, swarm: LoadedSwarm) -> None:
        """Let a swarm try a new limit or a new day. If there is still no room, it pauses with the new figures."""
        with swarm.containing_errors():
            swarm.decide(provider_batches.wake_deferred)
            if swarm.state.pause and swarm.state.pause.cause.code == "daily_limit":
                self._end_pause(swarm)

    def _continue_if_there_is_room(self, swarm: LoadedSwarm) -> None:
        pause = swarm.state.pause
        if pause and pause.cause.code == "daily_limit":
            daily = self._daily.budget_of(swarm)
            if daily is None or (pause.needed_cost is not None and pause.needed_cost <= daily.cost_left):
                self._end_pause(swarm)

    def _end_pause(self, swarm: LoadedSwarm) -> None:
        swarm.decide(SwarmRules.end_pause)
        self._admission.recall(swarm)
        self._scheduler.reschedule()


def _record_statuses(placements: list[Placement], rules: SwarmRules) -> None:
    for placement in placements:
        rules.record_usage(placement.member, placement.status.usage)
