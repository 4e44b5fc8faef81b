"""The chain of work that set how long a swarm took."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shoal.runtime.report.spans import Span, united


class Leg(NamedTuple):
    agent: str
    span: Span


class _Stretch(NamedTuple):
    """A child's time from getting work to settling."""

    end: int
    start: int
    agent: str


def critical_path(top: str, lanes: Mapping[str, Sequence[Span]], children: Mapping[str, Sequence[str]]) -> list[Leg]:
    """Legs in order, which cover the lane of `top` exactly.

    It is found backwards. Where an agent waited, the path passes to the last child that settled during that wait,
    follows it back to when it got its work, and goes on in the parent from there.
    """
    legs: list[Leg] = []
    stretches_under: dict[str, list[_Stretch]] = {}

    def last_to_settle(agent: str, after: int, by: int) -> _Stretch | None:
        if agent not in stretches_under:
            # Of those that end together, as all do in a running swarm, the eldest is likeliest to be at work.
            young_first = reversed(children.get(agent, ()))
            found = (_Stretch(end, start, child) for child in young_first for start, end in united(lanes[child]))
            stretches_under[agent] = sorted(found, key=lambda stretch: (stretch.end, -stretch.start))
        stretches = stretches_under[agent]
        index = bisect.bisect_right(stretches, by, key=lambda stretch: stretch.end) - 1
        return stretches[index] if index >= 0 and stretches[index].end > after else None

    def trace(agent: str, first: int, moment: int) -> None:
        lane = lanes[agent]
        while moment > first:
            span = lane[bisect.bisect_left(lane, moment, key=lambda span: span.start) - 1]
            start = max(span.start, first)
            child = last_to_settle(agent, start, moment) if span.kind == "waiting" else None
            if child is None or child.end < moment:
                start = child.end if child else start
                legs.append(Leg(agent, span._replace(start=start, end=moment)))
            else:
                start = max(child.start, first)
                trace(child.agent, start, moment)
            moment = start

    for stretch in reversed(united(lanes[top])):
        trace(top, *stretch)
    return legs[::-1]
