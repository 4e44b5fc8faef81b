"""Stretches of time, in whole milliseconds so that they add up exactly."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

Kind = Literal["queued", "model", "cell", "waiting"]
KINDS: tuple[Kind, ...] = ("queued", "model", "cell", "waiting")


class Interval(NamedTuple):
    start: int
    end: int


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind
    node: str = ""


def milliseconds(at: float) -> int:
    return round(at * 1000)


def united(intervals: Iterable[Interval | Span]) -> list[Interval]:
    """The same time, in order and in the fewest intervals."""
    found: list[Interval] = []
    for start, end in sorted((interval.start, interval.end) for interval in intervals):
        if found and start <= found[-1].end:
            found[-1] = Interval(found[-1].start, max(end, found[-1].end))
        elif start < end:
            found.append(Interval(start, end))
    return found


def containing(intervals: Sequence[Interval], moment: int) -> Interval | None:
    """The intervals must be in order and apart."""
    index = bisect.bisect_right(intervals, moment, key=lambda interval: interval.start) - 1
    return intervals[index] if index >= 0 and moment < intervals[index].end else None


def paint(canvas: Sequence[Interval], layers: Sequence[tuple[Kind, Iterable[Interval]]]) -> list[Span]:
    """Cover the canvas and nothing else. A later layer hides an earlier one, and what none covers is waiting."""
    coats = [(kind, united(intervals)) for kind, intervals in reversed(layers)]
    everything = itertools.chain(canvas, *(intervals for _, intervals in coats))
    spans: list[Span] = []
    for start, end in itertools.pairwise(sorted({edge for interval in everything for edge in interval})):
        if containing(canvas, start):
            kind: Kind = next((kind for kind, intervals in coats if containing(intervals, start)), "waiting")
            _extend(spans, Span(start, end, kind))
    return spans


def _extend(spans: list[Span], span: Span) -> None:
    if spans and spans[-1].end == span.start and spans[-1][2:] == span[2:]:
        span = span._replace(start=spans.pop().start)
    spans.append(span)


def time_by_kind(spans: Iterable[Span]) -> list[int]:
    totals: Counter[Kind] = Counter()
    for span in spans:
        totals[span.kind] += span.end - span.start
    return [totals[kind] for kind in KINDS]


def coarsened(spans: Sequence[Span], most: int) -> list[Span]:
    """At most `most` spans: the lane is cut into slices, and those that begin in one merge into its main kind."""
    if len(spans) <= most:
        return list(spans)
    origin, length = spans[0].start, spans[-1].end - spans[0].start
    merged: list[Span] = []
    for _, neighbours in itertools.groupby(spans, lambda span: (span.start - origin) * most // length):
        group = list(neighbours)
        totals = time_by_kind(group)
        main = next(span for span in group if span.kind == KINDS[totals.index(max(totals))])
        _extend(merged, main._replace(start=group[0].start, end=group[-1].end))
    return merged


class WorkingTime:
    """A clock that runs only during the given intervals. A talk that lasts for days is mostly silence."""

    def __init__(self, working: Sequence[Interval]) -> None:
        self._working = working
        self._before = [0, *itertools.accumulate(end - start for start, end in working)]
        self.length = self._before[-1]

    def at(self, moment: int) -> int:
        index = bisect.bisect_right(self._working, moment, key=lambda interval: interval.start) - 1
        if index < 0:
            return 0
        return self._before[index] + min(moment, self._working[index].end) - self._working[index].start

    def breaks(self) -> list[tuple[int, int]]:
        """When it stood still, by its own reading, and for how long."""
        pairs = itertools.pairwise(self._working)
        return [(self.at(after.start), after.start - before.end) for before, after in pairs]
