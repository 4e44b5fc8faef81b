"""Format the text of each column of the Agents View, and fit text to a width."""

from __future__ import annotations

import itertools
import re

from prompt_toolkit.utils import get_cwidth

from shoal.runtime.base.text import escape_controls, pluralize
from shoal.runtime.swarm.agent_tree import UNFINISHED, TreeNode, seconds_left

Fragments = list[tuple[str, str]]
"""Styled text, as pairs of a style class and a string."""

_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_BAR = {"done": "█", "failed": "x", "stopped": "-", "unfinished": "░"}


def safe_line(text: str) -> str:
    """Return `text` on one line, with control characters and text-direction marks escaped."""
    return _DIRECTION_MARKS.sub(lambda match: f"\\u{ord(match[0]):04x}", " ".join(escape_controls(text).split()))


def width_of(fragments: Fragments) -> int:
    return sum(get_cwidth(text) for _, text in fragments)


def fit(fragments: Fragments, width: int) -> Fragments:
    """Pad the text, or truncate it with an ellipsis, to exactly `width` columns."""
    if (used := width_of(fragments)) <= width:
        return [*fragments, ("", " " * (width - used))]
    if width <= 0:
        return []
    kept: Fragments = []
    remaining = width - 1
    for style, text in fragments:
        taken = sum(1 for end in itertools.accumulate(map(get_cwidth, text)) if end <= remaining)
        remaining -= get_cwidth(text[:taken])
        if taken < len(text):
            return [*kept, (style, f"{text[:taken]}…"), ("", " " * remaining)]
        kept.append((style, text))
    return kept


def duration(seconds: float) -> str:
    total = max(0, int(seconds))
    if total < 60:
        return f"{total}s"
    if total < 3600:
        return f"{total // 60}m{total % 60:02}s" if total < 600 else f"{total // 60}m"
    if (hours := total // 3600) < 10:
        return f"{hours}h{total // 60 % 60:02}m"
    return f"{hours}h" if hours < 48 else f"{hours // 24}d"


def display_name(branch: TreeNode, name: str) -> str:
    """Escape a branch's name or path, and add `[]` if it is a map."""
    return safe_line(name) + ("[]" if branch.items else "")


def age(branch: TreeNode, now: float) -> str:
    return duration(now - branch.row.born_at) if branch.row.born_at else ""


def spending(cost: float, tokens: int) -> str:
    """Format a cost in dollars, or in tokens if the model has no price."""
    if cost >= 1000:
        return f"${cost:,.0f}"
    if cost >= 0.1:
        return f"${cost:.2f}"
    if cost:
        return f"${max(cost, 0.001):.3f}"
    for size, unit in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if tokens >= size:
            return f"{tokens // size}{unit} tok"
    return f"{tokens} tok" if tokens else ""


def bar(branch: TreeNode, width: int) -> Fragments:
    """Draw a map's progress bar. Each outcome gets at least one column, so one failure among thousands still shows."""
    assert branch.items is not None
    counts = {state: branch.items[state] for state in ("done", "failed", "stopped")}
    counts["unfinished"] = branch.items.total() - sum(counts.values())
    columns = {state: max(1, width * count // branch.items.total()) for state, count in counts.items() if count}
    columns[max(columns, key=counts.__getitem__)] += width - sum(columns.values())
    return [(state, _BAR[state] * size) for state, size in columns.items()]


def progress(branch: TreeNode, now: float) -> Fragments:
    """Describe a map's progress. The most important counts come first, because a narrow terminal cuts off the end."""
    items = branch.items
    assert items is not None
    parts: Fragments = [("", f"{items['done']:,}/{items.total():,}")]
    if rows := branch.row_counts:
        parts = [("", f"{pluralize(rows['done'], 'row')} done")]
        if rows["failed"]:
            parts.append(("failed", f"{pluralize(rows['failed'], 'row')} failed"))
    parts += [(state, f"{items[state]:,} {state}") for state in ("failed", "stopped") if items[state]]
    if branch.asking:
        parts.append(("asking", f"{branch.asking:,} asking"))
    if (left := seconds_left(branch, now)) is not None:
        rounded = max(left, 1) if left < 60 else round(left / 60) * 60
        parts.append(("", f"~{duration(rounded).removesuffix('00s')} left"))
    parts += [("faint", f"{items[state]:,} {state}") for state in UNFINISHED[1:] if items[state]]
    if branch.row.doing:
        parts.append(("failed", f"given up: {safe_line(branch.row.doing)}"))
    return join(parts, ", ")


def activity(branch: TreeNode, is_open: bool) -> Fragments:
    """Describe an agent's activity. If its line is closed, also count its hidden descendants that ask or failed."""
    parts: Fragments = []
    if branch.children and not is_open:
        parts.append(("faint", pluralize(branch.agents, "agent")))
        for state, total in (("asking", branch.asking), ("failed", branch.failed)):
            count = total - 1 if branch.row.state == state else total  # the total includes the agent itself
            if count:
                parts.append((state, f"{count:,} {state}"))
    if branch.row.doing:
        style = {"asking": "asking", "failed": "failed", "running": ""}.get(branch.row.state, "faint")
        parts.append((style, safe_line(branch.row.doing)))
    return join(parts, ", ")


def join(parts: Fragments, separator: str) -> Fragments:
    return [fragment for part in parts for fragment in (("faint", separator), part)][1:]
