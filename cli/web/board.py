"""Give the page the rows of its list of swarms and of one swarm's tree, and after that only the rows that change."""

from __future__ import annotations

import threading
import time
from collections import Counter
from typing import Any, NamedTuple

from shoal.cli.agents_view.feed import Feed, SwarmTrees
from shoal.cli.web.row_history import RowHistory
from shoal.client.transport import GatewayClient
from shoal.runtime.protocol.responses import SwarmSummary
from shoal.runtime.storage import layout
from shoal.runtime.swarm.agent_tree import TreeNode, seconds_left

Json = dict[str, Any]

FETCHING_SHARE = 0.05
"""The share of the time that may be spent fetching rows. The supervisor looks at every agent for each fetch."""
MIN_FETCH_SECONDS = 0.5
MAX_FETCH_SECONDS = 5.0


class SwarmListRow(NamedTuple):
    id: str
    position: int
    name: str
    state: str
    born_at: float
    agents: int
    asking: int
    failed: int
    unfinished: int
    cost: float
    tokens: int
    summary: SwarmSummary | None


class TreeRow(NamedTuple):
    """An agent or a map. Its totals include its descendants."""

    id: str
    above_id: str | None
    name: str
    path: str
    state: str
    doing: str
    node: str
    born_at: float
    ended_at: float
    cost: float
    tokens: int
    agents: int
    asking: int
    failed: int
    unfinished: int
    items: Counter[str] | None
    row_counts: dict[str, int] | None
    seconds_left: float | None


class Board:
    """All open pages share one, so more pages do not mean more work for the supervisor."""

    def __init__(self, client: GatewayClient) -> None:
        self._feed = Feed(client)
        self._lock = threading.Lock()
        self._next_fetch = 0.0
        self._swarms = RowHistory(SwarmListRow._fields)
        self._trees = RowHistory(TreeRow._fields)
        self._latest_tree: tuple[TreeNode | None, dict[str, TreeRow]] = (None, {})

    def open(self, agent: str | None) -> str | None:
        return self._feed.open(agent)

    def expire(self) -> None:
        """Have the next request fetch the rows, so that the effect of an action shows at once."""
        with self._lock:
            self._next_fetch = 0.0

    def changes(self, swarm: str | None, wanted: list[str], swarms_cursor: str, tree_cursor: str) -> Json:
        """A finished swarm is read only once it is `wanted`, or is the `swarm` whose tree is shown."""
        with self._lock:
            trees = self._fetch_if_due([*wanted, swarm] if swarm else wanted)
            swarms = {root.row.id: _swarm_row(trees, position, root) for position, root in enumerate(trees.roots)}
            return {
                "now": trees.now(),
                "older": trees.older,
                "user": trees.user,
                "swarms": self._swarms.changes_since(swarms_cursor, swarms),
                "tree": self._trees.changes_since(tree_cursor, self._tree_rows(trees, swarm or "")),
            }

    def _fetch_if_due(self, wanted: list[str]) -> SwarmTrees:
        began, trees = time.monotonic(), self._feed.trees
        fetched = {root.row.id for root in trees.roots}.difference(trees.loading)
        if began >= self._next_fetch or not fetched.issuperset(wanted):
            self._next_fetch = 0.0  # if this fetch fails, the next request must not be given the old rows
            self._feed.refresh(wanted, start_daemon=False)
            pause = (time.monotonic() - began) / FETCHING_SHARE
            self._next_fetch = began + min(max(pause, MIN_FETCH_SECONDS), MAX_FETCH_SECONDS)
        return self._feed.trees

    def _tree_rows(self, trees: SwarmTrees, swarm: str) -> dict[str, TreeRow]:
        """Return a swarm's rows, parents first. The feed replaces a tree only when it has changed."""
        if (root := trees.branches.get(swarm)) is not self._latest_tree[0]:
            now, summary = trees.now(), trees.summaries.get(swarm)
            paused = summary["paused"] if summary else None
            rows = {
                id: _tree_row(node, now, paused) for id, node in trees.branches.items() if layout.swarm_of(id) == swarm
            }
            self._latest_tree = (root, rows)
        return self._latest_tree[1]


def _swarm_row(trees: SwarmTrees, position: int, root: TreeNode) -> SwarmListRow:
    row, summary = root.row, trees.summaries.get(root.row.id)
    return SwarmListRow(
        id=row.id,
        position=position,
        name=row.name,
        state=_swarm_state(root, summary),
        born_at=row.born_at,
        agents=root.agents,
        asking=root.asking,
        failed=root.failed,
        unfinished=root.unfinished,
        cost=root.cost,
        tokens=root.tokens,
        summary=summary,
    )


def _swarm_state(root: TreeNode, summary: SwarmSummary | None) -> str:
    """Describe the swarm as a whole. The root of a user's map stays idle, so the map's state stands for it."""
    state = root.children[-1].row.state if root.row.state == "idle" and root.children else root.row.state
    if summary and summary["paused"]:
        return "paused"
    if root.asking:
        return "asking"
    return "running" if root.unfinished and state not in ("queued", "paused") else state


def _tree_row(node: TreeNode, now: float, paused: str | None) -> TreeRow:
    """`paused` is why the swarm is paused. It replaces an agent's own text, which adds advice for the command line."""
    row = node.row
    is_paused_agent = row.state == "paused" and node.items is None and not row.ended_at
    return TreeRow(
        id=row.id,
        above_id=node.above.row.id if node.above else None,
        name=row.name,
        path=node.path,
        state=row.state,
        doing=paused if paused and is_paused_agent else row.doing,
        node=row.node,
        born_at=row.born_at,
        ended_at=row.ended_at,
        cost=node.cost,
        tokens=node.tokens,
        agents=node.agents,
        asking=node.asking,
        failed=node.failed,
        unfinished=node.unfinished,
        items=node.items,
        row_counts=node.row_counts,
        seconds_left=seconds_left(node, now) if node.items else None,
    )
