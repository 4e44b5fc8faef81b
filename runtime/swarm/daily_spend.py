"""The daily limits on cost, what counts against them, and what each person has used on each day. Days are in UTC.

A reservation counts on every day on which it is open, and a call's cost counts on the day on which it is settled. So a
call that runs past midnight is within the limit of both days.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.spending import DAYS_KEPT, LimitScope

SECONDS_PER_DAY = 86_400
NO_OWNER = ""
"""The name under which the swarms that have no owner are counted, as if they were one person's."""


def day_of(time: float) -> int:
    """Return the number of whole days from the start of 1970 to this Unix time."""
    return int(time // SECONDS_PER_DAY)


def iso_date(day: int) -> str:
    return (datetime.date(1970, 1, 1) + datetime.timedelta(days=day)).isoformat()


class DailyLimits(Frozen):
    """The most that may be spent in one day, in dollars. The registry stores this."""

    daemon: float | None = None
    """The limit on all swarms together."""
    default: float | None = None
    """The limit of each person who is not in `people`."""
    people: dict[str, float] = {}

    def of_person(self, person: str) -> float | None:
        return self.people.get(person, self.default)

    def apply_to(self, person: str) -> bool:
        return self.daemon is not None or self.of_person(person) is not None

    def with_limit(self, scope: LimitScope, person: str, dollars: float | None) -> DailyLimits:
        """Return these limits with one of them set or, if `dollars` is None, removed."""
        if scope != "person":
            return self.model_copy(update={scope: dollars})
        people = {name: limit for name, limit in (self.people | {person: dollars}).items() if limit is not None}
        return self.model_copy(update={"people": people})


@dataclass
class DailySpend:
    """The figures of one swarm, or of all removed swarms. They are by person, because a swarm's owner can change.

    The field names are stored.
    """

    usage: dict[int, dict[str, Usage]] = field(default_factory=dict)
    """The usage by day and by person."""
    day: int = 0
    """The day of the latest event."""
    person: str = NO_OWNER
    """The owner at the time of that event."""
    costs: dict[str, float] = field(default_factory=dict)
    """The dollars that count against that day's limits, including reservations."""

    def costs_on(self, today: int) -> Mapping[str, float]:
        """A day later than today means that the clock was set back, which must not free any of a limit."""
        return self.costs if self.day >= today else {}

    def advance(self, day: int, person: str, reserved_cost: Callable[[], float]) -> None:
        """Call this before each event. The open reservations count for a new day or a new owner too."""
        if day > self.day or person != self.person:
            self._begin_day(day)
            self.person = person
            self.charge(reserved_cost())

    def _begin_day(self, day: int) -> None:
        if day > self.day:
            self.day, self.costs = day, {}
            self.usage = {earlier: used for earlier, used in self.usage.items() if earlier > day - DAYS_KEPT}

    def charge(self, cost: float) -> None:
        if cost:
            self.costs[self.person] = self.costs.get(self.person, 0.0) + cost

    def add_usage(self, before: Mapping[str, Usage], after: Mapping[str, Usage]) -> None:
        """Add the growth of an agent's usage to the current day. What is counted is raised to at least the usage."""
        for model, new in after.items():
            old = before.get(model)
            if old is None or new.calls > old.calls:
                growth = Usage(**{name: max(0, amount - getattr(old, name)) for name, amount in new}) if old else new
                used = self._add(self.day, self.person, growth)
                self.charge(max(0, used.cost - self.costs.get(self.person, 0.0)))

    def _add(self, day: int, person: str, used: Usage) -> Usage:
        by_person = self.usage.setdefault(day, {})
        by_person[person] = by_person[person] + used if person in by_person else used
        return by_person[person]

    def merge(self, other: DailySpend) -> None:
        for day, by_person in other.usage.items():
            for person, used in by_person.items():
                self._add(day, person, used)
        self._begin_day(other.day)
        for person, cost in other.costs_on(self.day).items():
            self.costs[person] = self.costs.get(person, 0.0) + cost
