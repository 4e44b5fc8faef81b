"""Lay out the Agents View as rows of styled text, for a terminal of any size."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from shoal.cli.agents_view import formatting
from shoal.cli.agents_view.browser import Browser, TreeLine
from shoal.cli.agents_view.formatting import Fragments, fit, join, safe_line, width_of
from shoal.runtime.base.text import pluralize
from shoal.runtime.swarm.agent_tree import STATES, TreeNode

STYLES = {
    "title": "bold",
    "faint": "ansibrightblack",
    "unfinished": "ansibrightblack",
    "loading": "ansibrightblack",
    "queued": "ansibrightblack",
    "asking": "bold ansimagenta",
    "running": "ansicyan",
    "waiting": "ansiblue",
    "paused": "ansiyellow",
    "done": "ansigreen",
    "failed": "ansired",
    "stopped": "ansiyellow",
    "warning": "bold ansiyellow",
    "cursor": "reverse",
}
CURSOR = "▌"
HEADER_AND_DETAIL_ROWS = 5
"""The summary and the headings go above the tree. A rule and two lines about the selection go below it."""

_STATE_WIDTH, _NODE_WIDTH, _AGE_WIDTH, _COST_WIDTH = 7, 8, 5, 8
_MIN_WIDTH_FOR_NODES = 80
_MIN_MAP_WIDTH = 56
"""With less room than this, a map's progress may replace its age and cost."""
_MIN_NAME_WIDTH = 12
_MAX_INDENT = 5
_KEYS = ("enter open", "/ filter", "x stop", "q back", "←→ fold")


@dataclass(frozen=True)
class _Columns:
    """The column layout, given the widths of the terminal and of the name column."""

    width: int
    name: int

    @property
    def is_wide(self) -> bool:
        return self.width >= _MIN_WIDTH_FOR_NODES

    def left(self, is_selected: bool, name: Fragments, state: tuple[str, str], node: str) -> Fragments:
        gap = ("", "  " if self.is_wide else " ")
        node_column = [*fit([("faint", node)], _NODE_WIDTH), gap] if self.is_wide else []
        return [
            ("title", CURSOR if is_selected else " "),
            *fit(name, self.name),
            gap,
            *fit([state], _STATE_WIDTH),
            gap,
            *node_column,
        ]

    def row(self, left: Fragments, activity: Fragments, age: str, cost: tuple[str, str]) -> Fragments:
        right = [("faint", f" {age:>{_AGE_WIDTH}}"), (cost[0], f" {cost[1]:>{_COST_WIDTH}} ")]
        return [*left, *fit(activity, self.room_after(left) - width_of(right)), *right]

    def room_after(self, left: Fragments) -> int:
        return self.width - width_of(left)


def draw(browser: Browser, width: int, height: int) -> list[Fragments]:
    """Return exactly `height` rows of exactly `width` columns. Only the lines on the screen are formatted."""
    has_header = height > HEADER_AND_DETAIL_ROWS + 2
    tree_height = height - HEADER_AND_DETAIL_ROWS if has_header else height
    now = browser.trees.now()
    lines = {number: browser.lines[number] for number in browser.window(tree_height)}
    longest = max((width_of(_name(line)) for line in lines.values()), default=0)
    # Round the name column up to a multiple of 6, so that the columns seldom shift as the tree scrolls.
    columns = _Columns(width, max(_MIN_NAME_WIDTH, min(math.ceil(longest / 6) * 6, width * 3 // 10)))
    rows = [_row(line, columns, now, number == browser.cursor) for number, line in lines.items()]
    if not rows:
        rows = [[("faint", "  nothing matches" if browser.trees.roots else "  there are no agents yet")]]
    rows += [[]] * (tree_height - len(rows))
    if has_header:
        left = columns.left(False, [("faint", "  AGENT")], ("faint", "STATE"), "NODE")
        headings = columns.row(left, [("faint", "ACTIVITY")], "AGE", ("faint", "COST"))
        position = f" {browser.cursor + 1:,} of {len(browser.lines):,} ─" if len(browser.lines) > tree_height else ""
        below = [[("faint", position.rjust(width, "─"))], *_details(browser.selected, now)]
        rows = [_summary(browser, width), headings, *rows, *below]
    return [fit(row, width) for row in rows[:height]]


def hints(pattern: str, width: int) -> Fragments:
    """Return the footer that lists the keys."""
    keys = (f"filter: {safe_line(pattern)}", "esc clear", *_KEYS[:3]) if pattern.strip() else _KEYS
    footer: Fragments = []
    for hint in keys:
        key, _, action = hint.partition(" ")
        footer += [("title", f" {key}"), ("faint", f" {action} ")]
    return fit(footer, width)


def _name(line: TreeLine, is_selected: bool = False) -> Fragments:
    branch = line.branch
    marker = "▾ " if line.is_open else "▸ " if branch.children else "  "
    if is_selected:
        style = "cursor"  # only the name is in reverse video, which would swap a bar's full and empty parts
    elif not line.matches:
        style = "faint"
    else:
        style = "title" if line.depth == 0 else ""
    indent = "  " * min(line.depth, _MAX_INDENT)
    return [("faint", indent + marker), (style, formatting.display_name(branch, branch.row.name))]


def _row(line: TreeLine, columns: _Columns, now: float, is_selected: bool) -> Fragments:
    branch, row = line.branch, line.branch.row
    left = columns.left(is_selected, _name(line, is_selected), (row.state, row.state), row.node)
    age, cost = formatting.age(branch, now), ("", formatting.spending(branch.cost, branch.tokens))
    if not branch.items:
        return columns.row(left, formatting.activity(branch, line.is_open), age, cost)
    room, progress = columns.room_after(left), formatting.progress(branch, now)
    activity = [*formatting.bar(branch, max(4, min(20, (room - 24) // 3))), ("", " "), *progress]
    is_cramped = room < _MIN_MAP_WIDTH and width_of(activity) > room - _AGE_WIDTH - _COST_WIDTH - 3
    return [*left, *activity] if is_cramped else columns.row(left, activity, age, cost)


def _summary(browser: Browser, width: int) -> Fragments:
    """Count the agents of the working swarms by state. Counts that do not fit are dropped, least urgent first."""
    trees = browser.trees
    working = [root for root in trees.roots if root.unfinished]
    counts = Counter(branch.row.state for root in working for branch in root.walk() if branch.items is None)
    order = dict.fromkeys(("asking", "failed", *STATES))
    parts = [(state, f"{counts[state]:,} {state}") for state in order if counts[state]] or [("faint", "none at work")]
    if browser.pattern.strip() and trees.loading:
        parts.insert(0, ("warning", f"searching {pluralize(len(trees.loading), 'more swarm')}"))
    if trees.older:
        parts.append(("faint", f"`shoal ls` has {pluralize(trees.older, 'older swarm')}"))
    cost = f" {formatting.spending(sum(root.cost for root in working), sum(root.tokens for root in working))} "
    title = ("title", " Agents  ")
    while len(parts) > 1 and width_of([title, *join(parts, " · ")]) > width - len(cost):
        parts.pop()
    return [*fit([title, *join(parts, " · ")], width - len(cost)), ("title", cost)]


def _details(branch: TreeNode | None, now: float) -> list[Fragments]:
    """Return the two lines of details about the selected agent or map."""
    if branch is None:
        return [[], []]
    row, facts = branch.row, []
    if branch.items:
        facts.append("a map of asks" if branch.row_counts else f"a map of {pluralize(len(branch.children), 'item')}")
    if row.node:
        facts.append(f"on {row.node}")
    if row.ended_at and row.born_at:
        facts.append(f"ended after {formatting.duration(row.ended_at - row.born_at)}")
    if branch.cost:
        facts.append(formatting.spending(branch.cost, 0))
    if branch.tokens:
        facts.append(f"{branch.tokens:,} tokens")
    if branch.children and not branch.items:
        facts.append(f"{pluralize(branch.agents - 1, 'agent')} below")
        if row.tokens:
            facts.append(f"{formatting.spending(row.cost, row.tokens)} its own")
    heading = join([("title", safe_line(branch.path)), *(("faint", fact) for fact in facts)], " · ")
    activity = formatting.progress(branch, now) if branch.items else [("", safe_line(row.doing))]
    return [[("", " "), *heading], [("", " "), *activity]]
