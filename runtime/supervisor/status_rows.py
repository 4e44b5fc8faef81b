"""Build the rows of the Agents View and of reports, and track which of them have changed."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator

from shoal.runtime.base.text import one_line
from shoal.runtime.protocol.autonomy import Question
from shoal.runtime.protocol.responses import SwarmChanges, SwarmSummary
from shoal.runtime.supervisor import views
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.registry import SwarmEntry
from shoal.runtime.supervisor.views import SwarmView
from shoal.runtime.swarm.agent_tree import AgentRow, MapRow, RowCountsByMap, SwarmSnapshot
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState

NODE_CHARACTERS = 8


class RowVersions:
    """The rows of a loaded swarm, each with the version in which it last changed. All viewers share one."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(4)
        self._version = 0
        self._rows: dict[str, tuple[int, AgentRow]] = {}
        self._summary: SwarmSummary | None = None
        self._summary_version = 0

    def changes_since(self, cursor: str, view: SwarmView) -> SwarmChanges | None:
        """Return the rows that changed after `cursor`. A cursor that came from elsewhere gets every row."""
        id, _, version = cursor.partition(":")
        seen = int(version) if id == self._id and version.isdecimal() else 0
        self._version += 1
        changed = []
        for row in agent_rows(view):
            known = self._rows.get(row.id)
            if known is None or known[1] != row:
                known = self._rows[row.id] = (self._version, row)
            if known[0] > seen:
                changed.append(row)
        if (summary := _summary(view)) != self._summary:
            self._summary, self._summary_version = summary, self._version
        if not changed and self._summary_version <= seen:
            return None
        return _changes(f"{self._id}:{self._version}", changed, view, not seen, summary)


def unloaded_cursor(entry: SwarmEntry) -> str:
    """Return a cursor that stays current for as long as the swarm stays unloaded."""
    return f"asleep:{entry.log_segments}"


def all_rows(entry: SwarmEntry, view: SwarmView) -> SwarmChanges:
    """Return every row of a swarm that is not loaded."""
    if view.state.config is None:
        return placeholder(entry, "queued")
    return _changes(unloaded_cursor(entry), agent_rows(view), view, whole=True, summary=_summary(view))


def placeholder(entry: SwarmEntry, status: str, text: str = "", cursor: str = "") -> SwarmChanges:
    """Return a single row for a swarm whose agents are not known."""
    return _changes(cursor, [AgentRow(entry.id, None, entry.name, status, text)], None, whole=True, summary=None)


def _changes(
    cursor: str, agents: Iterable[AgentRow], view: SwarmView | None, whole: bool, summary: SwarmSummary | None
) -> SwarmChanges:
    # Ray passes plain lists between processes much faster than named tuples.
    return SwarmChanges(
        cursor=cursor,
        whole=whole,
        agents=list(map(list, agents)),
        maps=list(map(list, map_rows(view.state))) if view else [],
        row_counts=_row_counts(view) if view else {},
        summary=summary,
    )


def _summary(view: SwarmView) -> SwarmSummary:
    state = view.state
    pause = None if state.is_settled(state.root) else view.pause
    cause = pause.cause if pause else state.root.result.cause if state.root.result else None
    return SwarmSummary(
        owner=state.owner,
        model=state.model_of(state.root).name,
        limits=state.settings.limits.model_dump(),
        paused=pause.reason if pause else None,
        limit_reached=cause.limit if cause else None,
    )


def snapshot(view: SwarmView, _: AgentRecord) -> SwarmSnapshot:
    """Return the whole swarm's rows. The caller fills in the time."""
    is_paused = view.pause and not view.state.is_settled(view.state.root)
    paused = view.why_paused if is_paused else None
    return SwarmSnapshot(list(agent_rows(view)), map_rows(view.state), _row_counts(view), paused, 0.0)


def agent_rows(view: SwarmView) -> Iterator[AgentRow]:
    """Yield a row for each agent. Parents come before their children."""
    asked = {question.agent: _question_text(question) for question in reversed(view.state.questions.values())}
    for agent in view.state.members.values():
        placement = view.placements.get(agent.id)
        cost, tokens = 0.0, 0
        for used in views.latest_usage(agent, placement).values():
            cost += used.cost
            tokens += used.tokens
        status, text = ("asking", asked[agent.id]) if agent.id in asked else _status_and_text(view, agent, placement)
        item = agent.results.get(agent.item_assignment) if agent.batch else None
        yield AgentRow(
            agent.id,
            agent.parent,
            agent.name,
            status,
            text and one_line(text),
            placement.worker.node[:NODE_CHARACTERS] if placement else "",
            agent.born_at,
            0.0 if agent.open else agent.ended_at,
            cost,
            tokens,
            agent.batch,
            item.outcome if item else None,
        )


def _question_text(question: Question) -> str:
    if question.kind == "question":
        return question.text.inline or "has a long question"
    return f"has a {question.kind} for you to approve"


def _status_and_text(view: SwarmView, agent: AgentRecord, placement: Placement | None) -> tuple[str, str]:
    if not (agent.busy or agent.open):
        reason = agent.result.reason if agent.result else None
        return views.shown_outcome(agent) or "idle", reason or ""
    if why := view.why_paused or views.blocker(agent, placement, view.nodes):
        return "paused", why
    if not agent.busy:
        return "waiting", "" if view.state.is_settled(agent) else "for its children"
    if wait := views.wait_of(agent, placement, view.nodes):
        return views.status(agent, placement), wait
    if placement is None:
        return "queued", ""
    if agent.finished == agent.posted and not placement.active:
        return "waiting", "for a background job"
    status = placement.status
    return views.status(agent, placement), status.doing or ("thinking" if status.activity == "model" else "")


def map_rows(state: SwarmState) -> list[MapRow]:
    rows = []
    for batch in state.batches.values():
        if batch.items:
            name = state.members[batch.items[0]].name.partition("~")[0].rpartition("-")[0]
            rows.append(MapRow(batch.id, batch.parent, name, batch.opened_at, batch.cause))
    return rows


def _row_counts(view: SwarmView) -> RowCountsByMap:
    """A row that failed in its chunk counts as done once the agent that it was escalated to is done."""
    members, by_map = view.state.members, {}
    for batch in view.state.batches.values():
        if batch.items and members[batch.items[0]].is_chunk:
            items = [members[id] for id in batch.items]
            chunks = [views.row_counts(item, view.placements.get(item.id)) for item in items if item.is_chunk]
            escalated = sum(views.shown_outcome(item) == "done" for item in items if not item.is_chunk)
            failed = max(0, sum(chunk.failed for chunk in chunks) - escalated)
            by_map[batch.id] = {"done": sum(chunk.ended for chunk in chunks) - failed, "failed": failed}
    return by_map
