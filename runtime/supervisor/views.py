"""Describe a swarm's agents to users and to other agents. These functions only read.

The supervisor calls them for loaded swarms, and the gateway for swarms that it has read from the store.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal.runtime.base.text import pluralize
from shoal.runtime.models.types import ModelSpec, Usage, total, total_calls
from shoal.runtime.protocol.autonomy import AutonomySettings
from shoal.runtime.protocol.causes import KEY_CAUSES, Pause
from shoal.runtime.protocol.messages import FolderVersion, Profile
from shoal.runtime.protocol.progress import Progress
from shoal.runtime.protocol.responses import AgentListing
from shoal.runtime.protocol.supervisor_types import AgentInfo, RowCounts
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.supervisor import provider_batch_views
from shoal.runtime.supervisor.node_selection import NodeSelector
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState

STATUSES = ("queued", "running", "waiting", "done", "failed", "stopped")


@dataclass(frozen=True)
class SwarmView:
    """A swarm's state, and what the supervisor knows beyond it. For a swarm that is not loaded, that is nothing."""

    state: SwarmState
    placements: Mapping[str, Placement] = field(default_factory=dict)
    nodes: NodeSelector | None = None
    pause: Pause | None = None
    supervisor_wait: str | None = None
    """What the supervisor itself is waiting for."""

    @property
    def why_paused(self) -> str | None:
        if self.pause is None:
            return self.supervisor_wait
        is_user_map = self.state.batches and not self.state.root.assignment
        return self.pause.with_map_advice if is_user_map else self.pause.with_advice


@dataclass(frozen=True)
class AgentDetails:
    """What the gateway needs to know about an agent to act on it."""

    id: str
    path: str
    config: SwarmConfig
    profile: Profile
    model: ModelSpec
    autonomy: AutonomySettings
    goal: dict[str, Any] | None
    folders: dict[str, FolderVersion]
    log_segments: int
    owner: str | None
    needs_key: bool
    """Whether its swarm is paused because a key is missing, refused or out of quota."""


def details(view: SwarmView, agent: AgentRecord) -> AgentDetails:
    state, pause = view.state, view.pause or view.state.pause
    return AgentDetails(
        id=agent.id,
        path=agent.path,
        config=state.settings,
        profile=agent.profile,
        model=state.model_of(agent),
        autonomy=state.conduct,
        goal=goal(state, agent),
        folders=dict(agent.kept),
        log_segments=agent.log_segments,
        owner=state.owner,
        needs_key=pause is not None and pause.cause.code in KEY_CAUSES,
    )


def actor(view: SwarmView, agent: AgentRecord) -> object:
    """Return the agent's actor, or None if the agent is not loaded."""
    placement = view.placements.get(agent.id)
    return placement.worker.actor if placement else None


def agent_info(state: SwarmState, agent: AgentRecord, placement: Placement | None) -> AgentInfo:
    return AgentInfo(
        id=agent.id,
        name=agent.name,
        path=agent.path,
        model=state.model_of(agent).name,
        workspace=agent.profile.workspace.mode,
        status=status(agent, placement),
    )


def status(agent: AgentRecord, placement: Placement | None) -> str:
    """Return one of `STATUSES`."""
    if agent.busy:
        if placement is None:
            return "waiting" if agent.waits_for_provider else "queued"
        return "running" if placement.running else "waiting"
    if agent.result:
        return agent.result.outcome
    return "waiting" if agent.open else "done"


def shown_outcome(agent: AgentRecord) -> str | None:
    """Return the outcome of the agent's assignment. An agent that a limit stopped is shown as paused."""
    if (result := agent.result) is None:
        return None
    return "paused" if result.outcome == "stopped" and result.at_limit else result.outcome


def forked_children(view: SwarmView, agent: AgentRecord) -> dict[str, str]:
    """Return the path of each child that was forked from this agent, by id."""
    return {child.id: child.path for child in view.state.children(agent.id).values() if child.source == agent.id}


def goal(state: SwarmState, agent: AgentRecord) -> dict[str, Any] | None:
    """Describe the agent's goal. Its text is a stored value, which the gateway reads."""
    if agent.goal is None:
        return None
    status: str = agent.goal.status
    if status == "active" and agent.finished == agent.posted and not state.is_settled(agent):
        status = "waiting"
    return {"text": agent.goal.text, "status": status, "reason": agent.goal.reason}


def is_within(state: SwarmState, agent: str, top: AgentRecord) -> bool:
    return any(ancestor is top for ancestor in state.lineage(state.members[agent]))


def questions(state: SwarmState, top: AgentRecord) -> list[dict[str, Any]]:
    """List the open questions of an agent and its descendants. Each text is a stored value."""
    return [
        dict(question) | {"path": state.members[question.agent].path}
        for question in state.questions.values()
        if is_within(state, question.agent, top)
    ]


# Usage and progress


def latest_usage(agent: AgentRecord, placement: Placement | None) -> Mapping[str, Usage]:
    """Return the agent's usage by model. A loaded agent's status may be ahead of the swarm's log."""
    if placement and total_calls(placement.status.usage) > total_calls(agent.usage):
        return placement.status.usage
    return agent.usage


def row_counts(agent: AgentRecord, placement: Placement | None) -> RowCounts:
    """Return the progress of a chunk of a map of asks."""
    return (placement and placement.status.rows) or (agent.report and agent.report.rows) or RowCounts()


def tally(
    state: SwarmState, top: AgentRecord, placements: Mapping[str, Placement]
) -> tuple[dict[str, int], dict[str, Usage]]:
    """For an agent and its descendants, return how many have each status, and their usage by model."""
    return _tally(state.subtree(top), placements)


def _tally(
    agents: Iterable[AgentRecord], placements: Mapping[str, Placement]
) -> tuple[dict[str, int], dict[str, Usage]]:
    counts = dict.fromkeys(STATUSES, 0)
    usages: dict[str, dict[str, Usage]] = defaultdict(dict)
    for agent in agents:
        placement = placements.get(agent.id)
        counts[status(agent, placement)] += 1
        for model, usage in latest_usage(agent, placement).items():
            usages[model][agent.id] = usage
    return counts, {model: total(by_agent) for model, by_agent in usages.items()}


def subtree_usage(view: SwarmView, top: AgentRecord) -> dict[str, dict[str, Usage]]:
    """Return the usage of an agent with its descendants, by path and then by model."""
    return {top.path: tally(view.state, top, view.placements)[1]}


def children_usage(view: SwarmView, top: AgentRecord) -> dict[str, dict[str, Usage]]:
    """Return `subtree_usage` for an agent and then for each of its children."""
    agents = [top, *view.state.children(top.id).values()]
    return {agent.path: tally(view.state, agent, view.placements)[1] for agent in agents}


def progress(view: SwarmView, agent: AgentRecord, assignment: int | None = None) -> Progress:
    """Describe an agent and its descendants. The result is that of `assignment`, or else of the current one."""
    state = view.state
    subtree = list(state.subtree(agent))
    counts, usage = _tally(subtree, view.placements)
    assignment = assignment or agent.assignment
    settled = state.is_settled(agent)
    pause = None if settled else view.pause
    model = state.model_of(agent)
    placement = view.placements.get(agent.id)
    rows = [row_counts(chunk, view.placements.get(chunk.id)) for chunk in subtree if chunk.is_chunk]
    return Progress(
        agent=agent.id,
        path=agent.path,
        assignment=assignment,
        agents=counts,
        usage=total(usage),
        trouble=view.supervisor_wait or (None if view.pause else _first_wait(view, subtree)),
        paused=view.why_paused if pause else None,
        pause=pause,
        settled=settled,
        result=agent.results.get(assignment) if settled else None,
        model=model.name,
        effort=model.effort,
        window=model.window,
        activity=placement.status.activity if placement and agent.busy else "idle",
        awaited=None if settled else _awaited(state, agent, placement, counts),
        jobs=placement.status.jobs if placement else 0,
        follow_ups=len(agent.follow_ups),
        planning=state.conduct.planning,
        permissions=state.permissions.level,
        crew=state.conduct.crew,
        gated=bool(state.conduct.gates),
        rows_ended=sum(count.ended for count in rows),
        rows_failed=sum(count.failed for count in rows),
        goal=goal(state, agent),
        questions=questions(state, agent),
    )


# What agents are waiting for


def _awaited(state: SwarmState, agent: AgentRecord, placement: Placement | None, counts: dict[str, int]) -> str | None:
    """Name the work that an unsettled agent is waiting for. `counts` has the statuses of it and its descendants."""
    if placement and placement.status.awaited:
        return placement.status.awaited
    own_status = status(agent, placement)
    if own_status in ("running", "queued"):
        return None
    working = counts["running"] + counts["queued"] + counts["waiting"] - (own_status == "waiting")
    if working == 1 and (child := next((c for c in state.children(agent.id).values() if c.busy), None)):
        return f"waiting for its child {child.name}"
    return f"waiting for {pluralize(working, 'agent')}" if working else None


def blocker(agent: AgentRecord, placement: Placement | None, nodes: NodeSelector | None) -> str | None:
    """Return what stops an agent from working until someone acts: the store, or the lack of a suitable node."""
    if placement:
        return placement.wait.text if placement.wait and placement.waits_for_store else None
    return nodes.missing_node_reason(agent.profile) if nodes and agent.busy else None


def wait_of(agent: AgentRecord, placement: Placement | None, nodes: NodeSelector | None) -> str | None:
    """Return what an agent has been waiting for. A map's items are expected to queue, so that is not reported."""
    if placement:
        return placement.wait.text if placement.wait else None
    if agent.busy and agent.waits_for_provider:
        return provider_batch_views.chunk_wait(agent)
    if not (nodes and agent.busy) or agent.is_map_item:
        return blocker(agent, placement, nodes)
    return nodes.missing_node_reason(agent.profile) or nodes.why_queued(agent.profile)


def _first_wait(view: SwarmView, subtree: list[AgentRecord]) -> str | None:
    """Choose the wait to show for an agent and its descendants.

    Waits for the store come first, and then those of other loaded agents. A queue is shown only if nothing runs.
    """
    if view.nodes is None:
        return None
    loaded = view.placements
    placements = [loaded[agent.id] for agent in subtree if agent.id in loaded]
    if waits := [wait for placement in placements if (wait := placement.wait)]:
        return max(waits, key=lambda wait: wait.is_store).text
    chunks = [agent for agent in subtree if agent.provider_batch and (agent.busy or agent.id in loaded)]
    if wait_for_provider := provider_batch_views.map_wait(view.state, chunks):
        return wait_for_provider

    def is_queued(agent: AgentRecord) -> bool:
        return agent.busy and agent.must_be_loaded and agent.id not in loaded

    with_needs = (agent for agent in subtree if agent.profile.labels or agent.profile.resources)
    for agent in filter(is_queued, with_needs):
        if obstacle := view.nodes.missing_node_reason(agent.profile):
            return obstacle
    if any(placement.running for placement in placements):
        return None
    first = next(filter(is_queued, subtree), None)
    return view.nodes.why_queued(first.profile) if first else None


# The lines of `shoal ls`


def unloaded_line(
    id: str, path: str, parent: str | None, outcome: str | None, reason: str | None, rows: list[int] | None = None
) -> AgentListing:
    line = AgentListing(
        id=id,
        path=path,
        parent=parent,
        state="unloaded",
        outcome=outcome,
        reason=reason,
        node=None,
        pid=None,
        kernel_pid=None,
    )
    if rows:
        line["rows"] = rows
    return line


def _stored_fields(agent: AgentRecord, placement: Placement | None = None) -> list[Any]:
    fields = [agent.id, agent.path, agent.parent, shown_outcome(agent), agent.result and agent.result.reason]
    if agent.profile.asks is None:
        return fields
    rows = row_counts(agent, placement)
    return [*fields, [rows.ended, rows.failed]]


def listing(state: SwarmState) -> list[list[Any]]:
    """Return the arguments of `unloaded_line` for each agent. They are stored when a swarm is unloaded."""
    return [_stored_fields(agent) for agent in state.subtree(state.root)]


def lines(view: SwarmView) -> list[AgentListing]:
    state = view.state
    return [_line(view, agent) for agent in state.subtree(state.root)] if state.config else []


def with_owner(swarm_lines: list[AgentListing], owner: str | None) -> list[AgentListing]:
    """Add the owner to the first of a swarm's lines, which is its root's."""
    if swarm_lines:
        swarm_lines[0]["owner"] = owner
    return swarm_lines


def _line(view: SwarmView, agent: AgentRecord) -> AgentListing:
    placement = view.placements.get(agent.id)
    line = unloaded_line(*_stored_fields(agent, placement))
    line["reason"] = wait_of(agent, placement, view.nodes) or line["reason"]
    if asked := view.state.questions_of(agent):
        line["reason"] = f"its {asked[0].kind} waits for you; see `shoal approve`"
    if placement:
        is_held_up = view.pause is not None and placement.status.activity != "cell"
        line["state"] = "running" if placement.active and agent.busy and not is_held_up else "idle"
        line["node"], line["pid"] = placement.worker.node, placement.worker.pid
        line["kernel_pid"] = placement.status.kernel_pid
    elif agent.busy and not agent.waits_for_provider:
        line["state"] = "queued"
    if (agent.busy or agent.open) and (paused := view.why_paused or blocker(agent, placement, view.nodes)):
        line["outcome"], line["reason"] = "paused", paused
    return line
