"""The view as rows of styled text, for any size of terminal."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from shoal.cli.agents_view import cells
from shoal.cli.agents_view.browser import Browser, Line
from shoal.cli.agents_view.cells import Fragments, fit, harmless, spaced, width_of
from shoal.cli.agents_view.feed import Picture
from shoal.runtime.swarm.outline import STATES, Branch
from shoal.runtime.text import counted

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
ROWS_AROUND_THE_TREE = 5
"""The summary and the headings above it; a rule and two lines on the selection below it."""

_STATE, _NODE, _AGE, _COST = 7, 8, 5, 8
_WIDTH_FOR_NODES = 80
_LEAST_NAME = 12
_KEYS = ("enter open", "/ filter", "x stop", "q back", "←→ fold")


@dataclass(frozen=True)
class _Columns:
    width: int
    name: int

    @property
    def node(self) -> int:
        return _NODE + 1 if self.width >= _WIDTH_FOR_NODES else 0

    @property
    def activity(self) -> int:
        return max(0, self.width - self.name - _STATE - self.node - _AGE - _COST - 6)

    def row(
        self, name: Fragments, state: Fragments, node: str, activity: Fragments, age: str, cost: str, style: str = ""
    ) -> Fragments:
        return [
            *fit(name, self.name),
            ("", " "),
            *fit(state, _STATE + 1),
            *fit([("faint", node)], self.node),
            *fit(activity, self.activity),
            ("faint", f" {age:>{_AGE}}"),
            (style, f" {cost:>{_COST}}"),
        ]


def draw(browser: Browser, width: int, height: int) -> list[Fragments]:
    """Exactly `height` rows, each exactly `width` wide. Only the lines in sight are looked at."""
    is_roomy = height > ROWS_AROUND_THE_TREE + 2
    room, now = height - ROWS_AROUND_THE_TREE * is_roomy, browser.picture.now()
    lines = {number: browser.lines[number] for number in browser.window(room)}
    longest = max((width_of(_name(line)) for line in lines.values()), default=0)
    # In steps, so that the columns seldom shift as the tree scrolls.
    columns = _Columns(width, max(_LEAST_NAME, min(-(-longest // 6) * 6, width * 3 // 10)))
    rows = [_row(line, columns, now, number == browser.cursor) for number, line in lines.items()]
    if not rows:
        rows = [[("faint", "  nothing matches" if browser.picture.roots else "  there are no agents yet")]]
    rows += [[]] * (room - len(rows))
    if is_roomy:
        headings = columns.row(
            [("faint", "  AGENT")], [("faint", "STATE")], "NODE", [("faint", "ACTIVITY")], "AGE", "COST", "faint"
        )
        place = f" {browser.cursor + 1:,} of {len(browser.lines):,} ─" if len(browser.lines) > room else ""
        below = [[("faint", place.rjust(width, "─"))], *_selection(browser.selected, now)]
        rows = [_summary(browser.picture), [("", " "), *headings], *rows, *below]
    return [fit(row, width) for row in rows[:height]]


def hints(pattern: str, width: int) -> Fragments:
    keys = (f"filter: {harmless(pattern)}", "esc clear", *_KEYS[:3]) if pattern.strip() else _KEYS
    pairs = (key.partition(" ") for key in keys)
    return fit([part for key, _, does in pairs for part in (("title", f" {key}"), ("faint", f" {does} "))], width)


def _name(line: Line) -> Fragments:
    branch = line.branch
    marker = "▾ " if line.is_open else "▸ " if branch.children else "  "
    style = "faint" if not line.matches else "title" if line.depth == 0 else ""
    return [("faint", "  " * line.depth + marker), (style, harmless(branch.row.name) + "[]" * bool(branch.items))]


def _row(line: Line, columns: _Columns, now: float, is_selected: bool) -> Fragments:
    branch, row = line.branch, line.branch.row
    if branch.items:
        bar = cells.bar(branch, min(20, max(4, columns.activity // 4)))
        activity = [*bar, ("", " "), *cells.progress(branch, now)]
    else:
        activity = cells.activity(branch, line.is_open)
    cost = cells.spent(branch.cost, branch.tokens)
    name = _name(line)
    if is_selected:  # only the name, as a reversed bar would read backwards
        name = [name[0], ("cursor", name[1][1])]
    drawn = columns.row(name, [(row.state, row.state)], row.node, activity, cells.age(branch, now), cost)
    return [("title", CURSOR if is_selected else " "), *drawn]


def _summary(picture: Picture) -> Fragments:
    working = [root for root in picture.roots if root.unfinished]
    counts = Counter(branch.row.state for root in working for branch in root.walk() if branch.items is None)
    order = ("asking", "failed", *(state for state in STATES if state not in ("asking", "failed")))
    words: Fragments = [(state, f"{counts[state]:,} {state}") for state in order if counts[state]]
    if cost := cells.spent(sum(root.cost for root in working), sum(root.tokens for root in working)):
        words.append(("", cost))
    words = words or [("faint", "none is working")]
    words += [("faint", f"`shoal ls` has {counted(picture.older, 'older swarm')}")] if picture.older else []
    return [("title", " Agents  "), *spaced(words, " · ")]


def _selection(branch: Branch | None, now: float) -> list[Fragments]:
    if branch is None:
        return [[], []]
    row, facts = branch.row, []
    facts += [f"a map of {counted(len(branch.children), 'item')}"] if branch.items else []
    facts += [f"on {row.node}"] if row.node else []
    facts += [f"ended after {cells.span(row.ended_at - row.born_at)}"] if row.ended_at and row.born_at else []
    facts += [f"{branch.tokens:,} tokens"] if branch.tokens else []
    if branch.children and not branch.items:
        facts.append(f"{counted(branch.agents - 1, 'agent')} below")
        facts += [f"{cells.spent(row.cost, row.tokens)} its own"] if row.tokens else []
    about = spaced([("title", harmless(branch.path)), *(("faint", fact) for fact in facts)], " · ")
    said = cells.progress(branch, now) if branch.items else [("", harmless(row.doing))]
    return [[("", " "), *about], [("", " "), *said]]
