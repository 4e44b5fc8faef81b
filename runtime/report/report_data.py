"""Build the JSON that a report shows. Times are in milliseconds, and count only while the swarm was working."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.base.text import clip
from shoal.runtime.report import timeline
from shoal.runtime.report.critical_path import critical_path
from shoal.runtime.report.log_reader import AgentSummary, SwarmReader
from shoal.runtime.report.map_items import user_map
from shoal.runtime.report.spans import KINDS, Span, WorkingTime, milliseconds, time_by_kind
from shoal.runtime.report.work_intervals import WorkIntervals
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.agent_tree import SwarmSnapshot, TreeNode, build_tree

Json = dict[str, Any]

ALL_TRANSCRIPTS_CHARACTERS = 12_000_000
MIN_TRANSCRIPT_CHARACTERS = 2000
MAX_TRANSCRIPT_CHARACTERS = 200_000
FULL_LENGTH_TRANSCRIPTS = 25
"""This many agents always get the longest transcript: the top agent, then failed agents, then those with children."""
ALL_SPANS = 200_000
MIN_SPANS = 16
REASON_CHARACTERS = 1000


async def report_data(store: Store, agent: str, snapshot_of: Callable[[str], Awaitable[SwarmSnapshot]]) -> Json:
    """Return the report of the agent with this id and of its descendants."""
    reader = SwarmReader(store, layout.swarm_of(agent))
    intervals = await reader.intervals()
    snapshot = await snapshot_of(agent)  # read after the log, so that it includes every agent in the log
    logged = [row for row in snapshot.agents if row.id in intervals.state.members]
    top = build_tree(logged, snapshot.maps, snapshot.row_counts)[agent]
    agents = [tree_node for tree_node in top.walk() if tree_node.items is None]
    share = min(max(ALL_TRANSCRIPTS_CHARACTERS // len(agents), MIN_TRANSCRIPT_CHARACTERS), MAX_TRANSCRIPT_CHARACTERS)
    failed = [tree_node for tree_node in agents if tree_node.row.state == "failed"]
    parents = [tree_node for tree_node in agents if tree_node.children]
    character_limits = dict.fromkeys(agents, share)
    character_limits |= dict.fromkeys([top, *failed, *parents][:FULL_LENGTH_TRANSCRIPTS], MAX_TRANSCRIPT_CHARACTERS)
    await reader.read_blob_sizes()
    read = await map_concurrently(
        agents, lambda tree_node: reader.summary(tree_node.row.id, character_limits[tree_node])
    )
    summaries = {tree_node.row.id: summary for tree_node, summary in zip(agents, read, strict=True)}
    now = max(milliseconds(snapshot.now), intervals.latest)
    data = await asyncio.to_thread(_ReportBuilder(top, intervals, summaries, character_limits, now).as_json)
    published = summaries[agent].published
    return data | {"published": await reader.text_of(published) if published else None, "paused": snapshot.paused}


@dataclass
class _ReportBuilder:
    """Computes the rows, lanes and critical path. It does no I/O, so it can run in a thread."""

    top: TreeNode
    intervals: WorkIntervals
    summaries: Mapping[str, AgentSummary]
    character_limits: Mapping[TreeNode, int]
    now: int

    def as_json(self) -> Json:
        state, top = self.intervals.state, self.top.row.id
        intervals = {id: self.intervals.of(id, self.now) for id in state.members}
        children = {id: [child.id for child in state.children(id).values()] for id in self.summaries}
        tree_nodes = list(self.top.walk())
        lanes = {
            tree_node.row.id: timeline.lane(
                intervals[tree_node.row.id],
                self.summaries[tree_node.row.id].activity,
                {child: intervals[child] for child in children[tree_node.row.id]},
                None if tree_node.row.node else self.now,
            )
            for tree_node in tree_nodes
            if tree_node.items is None
        }
        clock = WorkingTime(intervals[top].unsettled)
        nodes = list(dict.fromkeys(node for summary in self.summaries.values() for _, node in summary.activity.loads))
        numbers = {tree_node.row.id: number for number, tree_node in enumerate(tree_nodes)}
        runs = [
            (agent, [segment.span for segment in segments])
            for agent, segments in itertools.groupby(critical_path(top, lanes, children), lambda segment: segment.agent)
        ]
        return {
            "path": self.top.path,
            "is_map": user_map(state, top) is not None,
            "model": state.model_of(state.members[top]).name,
            "began_at": state.members[top].born_at,
            "taken_at": self.now / 1000,
            "length": clock.length,
            "breaks": clock.breaks(),
            "kinds": KINDS,
            "nodes": nodes,
            "rows": [
                self._row(tree_node, numbers) | self._lane(lanes.get(tree_node.row.id, []), clock, nodes)
                for tree_node in tree_nodes
            ],
            "critical": [
                {
                    "row": numbers[agent],
                    "start": clock.at(spans[0].start),
                    "end": clock.at(spans[-1].end),
                    "times": time_by_kind(spans),
                }
                for agent, spans in runs
            ],
            "transcripts": [
                [] if tree_node.items else self.summaries[tree_node.row.id].transcript.entries()
                for tree_node in tree_nodes
            ],
        }

    def _row(self, tree_node: TreeNode, numbers: Mapping[str, int]) -> Json:
        row, record = tree_node.row, self.intervals.state.members.get(tree_node.row.id)
        has_ended = row.state in ("failed", "stopped")
        reason = record.result.reason if has_ended and record and record.result else None
        return {
            "id": row.id,
            "name": row.name,
            "above": numbers[tree_node.above.row.id] if tree_node.above and tree_node is not self.top else None,
            "state": row.state,
            "doing": clip(reason or row.doing, REASON_CHARACTERS),
            "items": None if tree_node.items is None else dict(tree_node.items),
            "row_counts": tree_node.row_counts,
            "agents": tree_node.agents,
            "cost": tree_node.cost,
            "tokens": tree_node.tokens,
            "own": [row.cost, row.tokens],
            "bound": self.character_limits.get(tree_node),
        }

    def _lane(self, spans: list[Span], clock: WorkingTime, nodes: list[str]) -> Json:
        limit = max(MIN_SPANS, ALL_SPANS // len(self.summaries))
        return {"times": time_by_kind(spans), "spans": timeline.spans_to_draw(spans, clock, nodes, limit)}
