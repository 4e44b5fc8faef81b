"""Arrange a swarm's agents in a tree for display, with one node for each map. Clients import this, so keep it light."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

UNFINISHED = ("asking", "running", "waiting", "queued", "paused")
STATES = (*UNFINISHED, "idle", "done", "failed", "stopped")
MAX_RATE_SAMPLES = 256
MIN_RATE_SAMPLES = 3

RowCountsByMap = dict[str, dict[str, int]]
"""For each map of asks, by id, how many of its rows are `done` and how many have `failed`."""


class AgentRow(NamedTuple):
    """One agent. Its cost and tokens exclude its descendants', and a time of 0 means unknown."""

    id: str
    parent: str | None
    name: str
    state: str
    doing: str = ""
    """What it is doing, what it is asking, or why it ended."""
    node: str = ""
    born_at: float = 0.0
    ended_at: float = 0.0
    cost: float = 0.0
    tokens: int = 0
    batch: str | None = None
    item: str | None = None
    """For an item of a map, the outcome that the map got. A later assignment does not change it."""


class MapRow(NamedTuple):
    """One map. `cause` says why it was given up, if it was."""

    id: str
    parent: str
    name: str
    opened_at: float
    cause: str | None


class SwarmSnapshot(NamedTuple):
    """The rows of a whole swarm at one moment."""

    agents: list[AgentRow]
    maps: list[MapRow]
    row_counts: RowCountsByMap
    paused: str | None
    now: float


@dataclass(eq=False, slots=True)
class TreeNode:
    """An agent or a map. Its totals include all its descendants."""

    row: AgentRow
    path: str
    above: TreeNode | None
    items: Counter[str] | None = None
    """For a map, the number of its items in each state."""
    row_counts: dict[str, int] | None = None
    """For a map of asks, whose items are chunks of rows, the number of its rows that are done and that failed."""
    children: list[TreeNode] = field(default_factory=list)
    cost: float = 0.0
    tokens: int = 0
    agents: int = 0
    unfinished: int = 0
    asking: int = 0
    failed: int = 0

    def walk(self) -> Iterator[TreeNode]:
        """Yield this node and its descendants, parents first."""
        todo = [self]
        while todo:
            node = todo.pop()
            yield node
            todo += reversed(node.children)

    def lineage(self) -> Iterator[TreeNode]:
        """Yield this node and then its ancestors."""
        node: TreeNode | None = self
        while node:
            yield node
            node = node.above


def build_tree(
    agents: Iterable[AgentRow], maps: Iterable[MapRow], row_counts: RowCountsByMap | None = None
) -> dict[str, TreeNode]:
    """Return every node by id, the root first. In `agents`, parents must come before their children."""
    maps_by_id = {batch.id: batch for batch in maps}
    nodes: dict[str, TreeNode] = {}

    def add(row: AgentRow, above: TreeNode | None, parent: TreeNode | None) -> TreeNode:
        node = nodes[row.id] = TreeNode(row, f"{parent.path}/{row.name}" if parent else row.name, above)
        if above:
            above.children.append(node)
        return node

    for row in agents:
        parent = above = nodes[row.parent] if row.parent else None
        if row.batch and (above := nodes.get(row.batch)) is None:
            batch = maps_by_id[row.batch]
            map_row = AgentRow(batch.id, batch.parent, batch.name, "", doing=batch.cause or "", born_at=batch.opened_at)
            above = add(map_row, parent, parent)
            above.row_counts = row_counts.get(batch.id) if row_counts else None
        add(row, above, parent)
    for node in reversed(nodes.values()):
        if node.row.id in maps_by_id:
            _summarize_map(node)
        _add_totals(node)
    return nodes


def _add_totals(node: TreeNode) -> None:
    """Add a node's own figures to its totals, and its totals to those of its parent."""
    if node.items is None:
        row = node.row
        node.cost += row.cost
        node.tokens += row.tokens
        node.agents += 1
        node.unfinished += row.state in UNFINISHED
        node.asking += row.state == "asking"
        node.failed += row.state == "failed"
    if above := node.above:
        above.cost += node.cost
        above.tokens += node.tokens
        above.agents += node.agents
        above.unfinished += node.unfinished
        above.asking += node.asking
        above.failed += node.failed


def _summarize_map(node: TreeNode) -> None:
    """Derive a map's state from its items, and list the failed items first."""
    items = node.items = Counter(child.row.item or child.row.state for child in node.children)
    state = next((state for state in ("running", "asking", "waiting", "queued", "paused") if items[state]), None)
    ended_at = 0.0 if state else max(child.row.ended_at for child in node.children)
    if state is None:
        is_failure = node.row.doing or items["failed"] == items.total()
        state = "failed" if is_failure else "stopped" if items["stopped"] else "done"
    node.row = node.row._replace(state=state, ended_at=ended_at)
    node.children.sort(key=lambda child: child.row.item != "failed")


def seconds_left(node: TreeNode, now: float) -> float | None:
    """Estimate a running map's remaining time from its latest items. Returns None until enough have ended."""
    assert node.items is not None
    rows = (child.row for child in node.children)
    end_times = sorted(row.ended_at for row in rows if row.item in ("done", "failed") and row.ended_at)
    if node.row.state not in ("running", "waiting", "queued") or len(end_times) < MIN_RATE_SAMPLES:
        return None
    since, *latest = [node.row.born_at or end_times[0], *end_times][-MAX_RATE_SAMPLES - 1 :]
    return sum(node.items[state] for state in UNFINISHED) * max(now - since, 0) / len(latest)
