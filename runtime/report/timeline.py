"""Build an agent's lane in the timeline: its spans of queueing, model calls, cells and waiting until it settled."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping

from shoal.runtime.report.activity import AgentActivity, TimedCall
from shoal.runtime.report.spans import KINDS, Interval, Span, WorkingTime, containing, downsample, flatten
from shoal.runtime.report.work_intervals import AgentIntervals


def lane(
    work: AgentIntervals, activity: AgentActivity, children: Mapping[str, AgentIntervals], unloaded_at: int | None
) -> list[Span]:
    """Return spans that cover exactly `work.unsettled`, even if the clock of the agent's node is wrong.

    `unloaded_at` is the time of the report, or None if the agent is loaded at that time.
    """
    log_gap = None if unloaded_at is None else Interval(activity.latest, unloaded_at)
    cells = [(cell, _extent(cell, work, log_gap)) for cell in activity.cells]
    spans = flatten(
        work.unsettled,
        [
            ("queued", work.due),
            ("cell", (extent for _, extent in cells)),
            ("cell", _gates(activity, work)),
            ("waiting", _waits(cells, children)),
            ("waiting", work.asking),
            ("model", (_extent(call, work, log_gap) for call in activity.calls)),
        ],
    )
    return [span if span.kind == "queued" else span._replace(node=_node_at(activity, span.start)) for span in spans]


def spans_to_draw(spans: list[Span], clock: WorkingTime, nodes: list[str], limit: int) -> list[list[int]]:
    """Return at most `limit` spans for a page: their working times, and the indexes of their kinds and nodes."""
    working = [span._replace(start=clock.at(span.start), end=clock.at(span.end)) for span in spans]
    return [
        [start, end, KINDS.index(kind), nodes.index(node) if node in nodes else 0]
        for start, end, kind, node in downsample([span for span in working if span.start < span.end], limit)
    ]


def _extent(call: TimedCall, work: AgentIntervals, last_log_gap: Interval | None) -> Interval:
    """Return when a call ran.

    A call with no logged end lasted until a crash or a stop. A power cut logs neither, so the call then ends at the
    agent's last logged event.
    """
    if call.end is not None:
        return Interval(call.start, call.end)
    turn = containing(work.due, call.start) or containing(work.unsettled, call.start)
    end = min([turn.end if turn else call.start, *(at for at in work.crashes if at >= call.start)])
    log_gap = call.log_gap or last_log_gap
    return Interval(call.start, log_gap.start if log_gap and end >= log_gap.end else end)


def _gates(activity: AgentActivity, work: AgentIntervals) -> Iterator[Interval]:
    for before, end in activity.gates:
        if turn := containing(work.due, end - 1):
            yield Interval(max(before, turn.start), end)


def _waits(cells: list[tuple[TimedCall, Interval]], children: Mapping[str, AgentIntervals]) -> Iterator[Interval]:
    """Infer when cells waited, which is not logged.

    A cell waited for a child if the child settled during the cell, and the cell received its result or the child is a
    map item. A cell with no logged end waited for every child.
    """
    periods = sorted((end, start, id) for id, child in children.items() for start, end in child.unsettled)
    for cell, extent in cells:
        first = bisect.bisect_right(periods, extent.start, key=lambda period: period[0])
        last = bisect.bisect_right(periods, extent.end, key=lambda period: period[0])
        for end, start, id in periods[first:] if cell.end is None else periods[first:last]:
            if cell.end is None or children[id].is_item or id in cell.collected:
                yield Interval(max(start, extent.start), min(end, extent.end))


def _node_at(activity: AgentActivity, moment: int) -> str:
    index = bisect.bisect_right(activity.loads, moment, key=lambda loading: loading[0])
    return activity.loads[max(index - 1, 0)][1] if activity.loads else ""
