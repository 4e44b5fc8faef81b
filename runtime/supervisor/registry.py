"""The registry: a log that lists all the swarms in a store. Its owner is the store's only supervisor.

A swarm is *awake* while a supervisor may be writing to its log, and *asleep* otherwise. After a crash, the next
supervisor loads only the swarms that are awake.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from shoal.runtime.base.values import Value
from shoal.runtime.storage.log import LogEvent, LogType
from shoal.runtime.swarm.daily_spend import DailyLimits, DailySpend

REMOVED_KEPT = 10_000


class Claimed(LogEvent):
    """A supervisor of this daemon took over the store."""

    kind: Literal["claimed"] = "claimed"
    daemon: str
    where: str


class Registered(LogEvent):
    """A swarm was given its id and name. It starts awake."""

    kind: Literal["registered"] = "registered"
    swarm: str
    name: str
    source: str | None = None
    """The id of the agent that it was forked from."""
    owner: str | None = None


class Woke(LogEvent):
    """The swarm is awake. This is stored before anything is added to its log, so that recovery finds it."""

    kind: Literal["woke"] = "woke"
    swarm: str


class Slept(LogEvent):
    """The swarm has no work and was unloaded. `listing` lets `shoal ls` show it without reading its log."""

    kind: Literal["slept"] = "slept"
    swarm: str
    listing: Value
    active_at: float
    log_segments: int


class SwarmRenamed(LogEvent):
    kind: Literal["renamed"] = "renamed"
    swarm: str
    name: str


class SwarmOwnerChanged(LogEvent):
    """This repeats a change in the swarm's own log, so that access can be checked without reading that."""

    kind: Literal["owner_changed"] = "owner_changed"
    swarm: str
    owner: str | None


class SpendRecorded(LogEvent):
    """The swarm is about to leave memory. These figures replace any that were recorded for it before."""

    kind: Literal["spend_recorded"] = "spend_recorded"
    swarm: str
    spend: DailySpend


class DailyLimitsSet(LogEvent):
    kind: Literal["daily_limits_set"] = "daily_limits_set"
    limits: DailyLimits


class Dropped(LogEvent):
    """The user removed the swarm. Its objects stay for as long as a fork refers to them."""

    kind: Literal["dropped"] = "dropped"
    swarm: str


class Purged(LogEvent):
    """The objects of a dropped swarm were deleted."""

    kind: Literal["purged"] = "purged"
    swarm: str


RegistryEvent = Annotated[
    Claimed
    | Registered
    | Woke
    | Slept
    | SwarmRenamed
    | SwarmOwnerChanged
    | SpendRecorded
    | DailyLimitsSet
    | Dropped
    | Purged,
    Field(discriminator="kind"),
]


@dataclass(slots=True)
class SwarmEntry:
    """What the registry knows about one swarm."""

    id: str
    name: str
    source: str | None = None
    awake: bool = True
    dropped: bool = False
    listing: Value | None = None
    active_at: float = 0.0
    log_segments: int = 0
    owner: str | None = None
    spend: DailySpend | None = None
    """Its figures from when it was last unloaded."""


@dataclass
class Registry:
    """The state of the registry's log. The field names are stored in checkpoints."""

    owner: Claimed | None = None
    swarms: dict[str, SwarmEntry] = field(default_factory=dict)
    registered: int = 0
    removed: dict[str, None] = field(default_factory=dict)
    """The ids of the most recently removed swarms. A node that was offline may still have their folders."""
    removed_spend: DailySpend = field(default_factory=DailySpend)
    daily_limits: DailyLimits = field(default_factory=DailyLimits)

    def __post_init__(self) -> None:
        self.by_name = {entry.name: entry for entry in self.swarms.values() if not entry.dropped}

    def daily_spends(self) -> dict[str, DailySpend]:
        """Return the recorded figures of each swarm by id, and those of the removed swarms under an empty id."""
        return {"": self.removed_spend} | {id: entry.spend for id, entry in self.swarms.items() if entry.spend}

    def apply(self, event: RegistryEvent) -> None:
        if isinstance(event, Claimed):
            self.owner = event
        elif isinstance(event, DailyLimitsSet):
            self.daily_limits = event.limits
        elif isinstance(event, Registered):
            entry = SwarmEntry(event.swarm, event.name, event.source, active_at=event.at, owner=event.owner)
            self.swarms[entry.id] = self.by_name[entry.name] = entry
            self.registered += 1
            self.removed.pop(entry.id, None)
        elif known := self.swarms.get(event.swarm):  # it is unknown only if a damaged segment was skipped
            self._change(known, event)

    def _change(
        self,
        entry: SwarmEntry,
        event: Woke | Slept | SwarmRenamed | SwarmOwnerChanged | SpendRecorded | Dropped | Purged,
    ) -> None:
        if isinstance(event, Dropped | Purged) and entry.spend:
            self.removed_spend.merge(entry.spend)
            entry.spend = None
        match event:
            case SpendRecorded():
                entry.spend = event.spend
            case Woke():
                entry.awake, entry.listing = True, None
            case Slept():
                entry.awake, entry.listing = False, event.listing
                entry.active_at, entry.log_segments = event.active_at, event.log_segments
            case SwarmRenamed():
                self.by_name.pop(entry.name, None)
                entry.name, self.by_name[event.name] = event.name, entry
            case SwarmOwnerChanged():
                entry.owner = event.owner
            case Dropped():
                entry.awake, entry.dropped, entry.listing = False, True, None
                self.removed[entry.id] = None
                if len(self.removed) > REMOVED_KEPT:
                    del self.removed[next(iter(self.removed))]
            case Purged():
                del self.swarms[entry.id]
        if isinstance(event, Dropped | Purged) and self.by_name.get(entry.name) is entry:
            del self.by_name[entry.name]


REGISTRY_LOG: LogType[Registry, RegistryEvent] = LogType(Registry, RegistryEvent)
