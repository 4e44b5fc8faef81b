"""Keep a local copy of the swarms' agent trees, by asking the daemon for the rows that have changed."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from shoal.client.transport import GatewayClient
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.requests import BoardRequest
from shoal.runtime.protocol.responses import BoardResponse, SwarmChanges, SwarmSummary
from shoal.runtime.swarm.agent_tree import AgentRow, MapRow, TreeNode, build_tree

LOADING = "loading"
"""The state of the placeholder for a swarm whose rows have not been fetched yet."""


@dataclass(frozen=True)
class SwarmTrees:
    """The trees of the listed swarms at one moment. This never changes, so one thread can pass it to another."""

    roots: list[TreeNode] = field(default_factory=list)
    branches: dict[str, TreeNode] = field(default_factory=dict)
    """Every agent and map, by id."""
    older: int = 0
    """The number of older swarms that are not listed."""
    clock_offset: float = 0.0
    summaries: dict[str, SwarmSummary] = field(default_factory=dict)
    user: str | None = None

    def now(self) -> float:
        """Return the time by the supervisor's clock, which may differ from a remote client's."""
        return time.monotonic() + self.clock_offset

    @property
    def loading(self) -> list[str]:
        return [root.row.id for root in self.roots if root.row.state == LOADING]


@dataclass
class _SwarmRows:
    cursor: str = ""
    rows: dict[str, AgentRow] = field(default_factory=dict)
    branches: dict[str, TreeNode] = field(default_factory=dict)
    summary: SwarmSummary | None = None

    def apply(self, changes: SwarmChanges) -> None:
        rows = {fields[0]: AgentRow(*fields) for fields in changes["agents"]}
        self.cursor, self.summary = changes["cursor"], changes.get("summary")
        self.rows = rows if changes["whole"] else self.rows | rows
        maps = [MapRow(*fields) for fields in changes["maps"]]
        self.branches = build_tree(self.rows.values(), maps, changes.get("row_counts"))


class Feed:
    """Fetches changes from the daemon. `trees` holds the result of the latest fetch."""

    def __init__(self, client: GatewayClient) -> None:
        self.trees = SwarmTrees()
        self._client = client
        self._swarms: dict[str, _SwarmRows] = {}

    def open(self, agent: str | None) -> str | None:
        """Fetch the list of swarms, and the swarm that has this agent. Return the agent's id."""
        return self._fetch(agent, start_daemon=True)["agent"]

    def refresh(self, wanted: Iterable[str], start_daemon: bool) -> None:
        """Fetch changes. An unloaded swarm is fetched only once it is `wanted`, and that may take several calls."""
        for swarm in wanted:
            self._swarms.setdefault(swarm, _SwarmRows())
        self._fetch(None, start_daemon)

    def _fetch(self, agent: str | None, start_daemon: bool) -> BoardResponse:
        cursors = {swarm: rows.cursor for swarm, rows in self._swarms.items()}
        call = self._client.call if start_daemon else self._client.call_once
        response = call(routes.BOARD, BoardRequest(cursors=cursors), agent=agent)
        clock_offset = response["now"] - time.monotonic()
        for swarm, changes in response["changes"].items():
            self._swarms.setdefault(swarm, _SwarmRows()).apply(changes)
        listed = response["swarms"]
        self._swarms = {swarm: self._swarms[swarm] for swarm, _ in listed if swarm in self._swarms}
        branches: dict[str, TreeNode] = {}
        for swarm, name in listed:
            if swarm in self._swarms and self._swarms[swarm].branches:
                branches |= self._swarms[swarm].branches
            else:
                branches |= build_tree([AgentRow(swarm, None, name, LOADING)], [])
        roots = [branches[swarm] for swarm, _ in listed]
        summaries = {swarm: rows.summary for swarm, rows in self._swarms.items() if rows.summary}
        self.trees = SwarmTrees(roots, branches, response["older"], clock_offset, summaries, response.get("user"))
        return response
