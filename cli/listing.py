"""Fold the items of each map into one line of `shoal ls` or `shoal usage`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from shoal.runtime.base.text import one_line, pluralize
from shoal.runtime.protocol.json_types import UsageJson
from shoal.runtime.protocol.responses import AgentListing
from shoal.runtime.storage import layout

REASON_CHARACTERS = 160
PAUSE_CHARACTERS = 240
"""The reason for a pause is given more room, because it ends with what to do."""
_STATES = ("running", "queued", "idle", "unloaded")
"""A map has the first of these that any of its agents has."""
_COUNTED = ("done", "failed", "stopped", "paused", "running", "queued", "waiting")


@dataclass
class FoldedMap:
    path: str
    items: list[AgentListing] = field(default_factory=list)
    descendants: list[AgentListing] = field(default_factory=list)

    @property
    def size(self) -> str:
        """The number of its items or, for a map of asks, of the rows that have ended."""
        if "rows" in self.items[0]:
            return pluralize(sum(item["rows"][0] for item in self.items), "row")
        return pluralize(len(self.items), "item")

    def columns(self) -> list[str]:
        agents = self.items + self.descendants
        counts = Counter(
            item["outcome"] or (item["state"] if item["state"] in _COUNTED else "waiting") for item in self.items
        )
        if counts["paused"]:
            outcome = "paused"
        elif counts["running"] or counts["queued"] or counts["waiting"]:
            outcome = ""
        else:
            outcome = "stopped" if counts["stopped"] else "done" if counts["done"] else "failed"
        states = {agent["state"] for agent in agents}
        # A wait or a question matters more than why an item has ended.
        by_urgency = [agent for agent in agents if agent["outcome"] in (None, "paused")] + self.items
        reason = next(filter(None, map(_reason, by_urgency)), "")
        summary = "; ".join(filter(None, [self._summary(counts), reason]))
        return [self.path, next(state for state in _STATES if state in states), outcome, "", summary]

    def _summary(self, counts: Counter[str]) -> str:
        if "rows" not in self.items[0]:
            return f"{self.size}: " + ", ".join(f"{counts[name]:,} {name}" for name in _COUNTED if counts[name])
        ended, failed = (sum(item["rows"][part] for item in self.items) for part in (0, 1))
        size = self.size if counts["done"] == len(self.items) else f"{self.size} so far"
        return f"{size}: {ended - failed:,} done" + (f", {failed:,} failed" if failed else "")


def fold_maps(agents: Iterable[AgentListing]) -> list[AgentListing | FoldedMap]:
    """Replace each outermost map's items and their descendants. Parents must come before their children."""
    lines: list[AgentListing | FoldedMap] = []
    maps: dict[tuple[str, bool], FoldedMap] = {}
    folded_in: dict[str | None, FoldedMap] = {}
    for agent in agents:
        if folded := folded_in.get(agent["parent"]):
            folded.descendants.append(agent)
        elif id := layout.map_of(agent["id"]):
            key = (id, "rows" in agent)  # the agents of escalated rows share a map with the chunks
            if key not in maps:
                maps[key] = FoldedMap(f"{agent['path'].rpartition('-')[0]}[]")
                lines.append(maps[key])
            (folded := maps[key]).items.append(agent)
        else:
            lines.append(agent)
            continue
        folded_in[agent["id"]] = folded
    return lines


def cached_map(name: str) -> AgentListing:
    """Return the line of a map that has results but no swarm. Its name serves as its id."""
    return AgentListing(
        id=name,
        path=name,
        parent=None,
        state="unloaded",
        outcome="done",
        reason="every row came from the cache",
        node=None,
        pid=None,
        kernel_pid=None,
    )


def rows(agents: list[AgentListing], is_terminal: bool) -> list[list[str]]:
    """Return the table of `shoal ls`, with its heading."""
    lines = fold_maps(agents) if is_terminal else agents
    found = [["PATH", "STATE", "OUTCOME", "ID", "REASON"], *map(columns, lines)]
    owners = {agent["id"]: agent["owner"] for agent in agents if "owner" in agent}
    if is_terminal and len(set(owners.values())) > 1:
        for row in found:
            row.insert(4, "OWNER" if row is found[0] else owners.get(row[3]) or "")
    return found


def columns(line: AgentListing | FoldedMap) -> list[str]:
    """Return the path, state, outcome, id and reason."""
    if isinstance(line, FoldedMap):
        return line.columns()
    return [line["path"], line["state"], line["outcome"] or "", line["id"], _reason(line)]


def _reason(agent: AgentListing) -> str:
    return one_line(agent["reason"] or "", PAUSE_CHARACTERS if agent["outcome"] == "paused" else REASON_CHARACTERS)


def fold_usage(by_path: Mapping[str, UsageJson], agents: Iterable[AgentListing]) -> dict[str, UsageJson]:
    """Add up the usage of each map's items. The first path is the parent of the others, and keeps its own line."""
    children = set(list(by_path)[1:])
    labels: dict[str, str] = {}
    for line in fold_maps(agent for agent in agents if agent["path"] in children):
        if isinstance(line, FoldedMap):
            labels |= dict.fromkeys((item["path"] for item in line.items), f"{line.path} ({line.size})")
    totals: dict[str, Counter[str]] = {}
    for path, used in by_path.items():
        totals.setdefault(labels.get(path, path), Counter()).update(cast(Any, used))
    return cast(dict[str, UsageJson], totals)
