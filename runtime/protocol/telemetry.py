"""The measurements that agents send to the supervisor, and that the daemon collects from it. None of them is stored.

Counts are running totals for one load of an agent, so a report that is lost or repeated changes no metric.
"""

from __future__ import annotations

import logging
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from shoal.runtime.base.metrics import Counts

logger = logging.getLogger(__name__)

Tracing = Literal["off", "on", "content"]
"""With "content", spans also hold prompts, replies, code and output."""
Attributes = dict[str, str | int | float | list[str]]
CallOutcomeName = Literal[
    "ok", "throttled", "overloaded", "no_connection", "key_refused", "quota", "refused", "error", "cancelled"
]

SPAN_BYTES = 1000
"""The memory to allow for a span, apart from its content."""
MAX_BUFFERED_BYTES = 32 * 2**20


@dataclass
class Span:
    """A span that has ended. The supervisor fills in the ids, since it knows the family tree."""

    name: str
    start: float
    end: float
    attributes: Attributes
    error: str | None = None
    """The value of `error.type`, if the operation failed."""
    is_client: bool = False
    content: dict[str, str] = field(default_factory=dict)
    """The attributes that hold text from users or models."""
    trace_id: int = 0
    span_id: int = 0
    parent_id: int | None = None

    @property
    def size(self) -> int:
        return SPAN_BYTES + sum(map(len, self.content.values()))


class SpanBuffer:
    """Spans that wait to be sent on. If nobody takes them, the oldest are dropped."""

    def __init__(self) -> None:
        self._spans: deque[Span] = deque()
        self._size = self._dropped = 0

    def add(self, span: Span) -> None:
        self._spans.append(span)
        self._size += span.size
        while self._size > MAX_BUFFERED_BYTES:
            self._size -= self._spans.popleft().size
            self._dropped += 1

    def take(self) -> list[Span]:
        if self._dropped:
            logger.warning("dropped %d spans, which could not be passed on in time", self._dropped)
        spans = list(self._spans)
        self._spans.clear()
        self._size = self._dropped = 0
        return spans


@dataclass(frozen=True)
class Measurements:
    """An agent's totals since it was loaded, and the spans that have ended since its last status."""

    counts: Counts
    spans: list[Span]


@dataclass(frozen=True)
class Gauges:
    """The supervisor's work at one moment."""

    agents: dict[str, int]
    """The number of agents in each state."""
    queue: int
    working_swarms: int
    paused_swarms: dict[str, int]
    """The number of paused swarms, by the code of the cause."""
    waiting_calls: int
    slots: int


@dataclass(frozen=True)
class TelemetryReport:
    """What the supervisor has gathered since the daemon last asked."""

    counts: dict[int, Counts]
    """The totals that have changed, by the epoch of the agent or the supervisor that keeps them."""
    epochs: set[int]
    """The epochs that may report again."""
    spans: list[Span]
    gauges: Gauges
    store_trouble: str | None
    """Why the supervisor itself is waiting for the store. One node's trouble does not make the daemon unhealthy."""
