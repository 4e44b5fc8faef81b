"""The gateway's responses about the daily limits on cost and about each person's usage."""

from __future__ import annotations

from typing import Literal

from typing_extensions import TypedDict

from shoal.runtime.protocol.json_types import UsageJson

LimitScope = Literal["daemon", "default", "person"]
DAYS_KEPT = 400
"""Usage by person is kept for this many days."""
DAYS_SHOWN = 30


class LimitUse(TypedDict):
    limit: float | None
    counted: float
    """The dollars that count against the limit today, including reservations."""


class PersonLimitUse(LimitUse):
    person: str | None
    """It is None for the swarms that have no owner."""
    is_default: bool


class DailyLimitsResponse(TypedDict):
    day: str
    daemon: LimitUse
    default: float | None
    people: list[PersonLimitUse]


class DailyUsage(UsageJson):
    day: str
    person: str | None


class DailyUsageResponse(TypedDict):
    usage: list[DailyUsage]


class DailyPause(TypedDict):
    """A swarm that has work, and is paused at a daily limit."""

    swarm: str
    reason: str
