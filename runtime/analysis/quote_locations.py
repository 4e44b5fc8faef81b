"""Find where the code that an earlier report quoted is now. This uses only the code, and nothing that a model said."""

from __future__ import annotations

import functools
import heapq
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from shoal.runtime.analysis.anchors import LineRange, ParsedFile
from shoal.runtime.analysis.findings import Anchor
from shoal.runtime.analysis.identity import without_whitespace
from shoal.runtime.analysis.report import ReportedFinding

MAX_CANDIDATES = 50
"""A quote is compared with at most this many of its occurrences in a file, and with at most this many other files."""
PARSED_FILES_KEPT = 256


class Quoted(NamedTuple):
    """Some code as an earlier report quoted it. A report from a release without anchors has None."""

    path: str
    lines: LineRange
    quote: str
    anchor: Anchor | None


class Location(NamedTuple):
    """Where quoted code is now."""

    path: str
    lines: LineRange
    anchor: Anchor


def quoted_in(finding: ReportedFinding) -> list[Quoted]:
    """Return a finding's own quote, and then those of its related places."""
    anchors = iter(finding.anchors)
    return [Quoted(place.path, place.lines, place.quote, next(anchors, None)) for place in finding.places]


class CurrentCode:
    """The text files that an analysis covered."""

    def __init__(
        self,
        paths: Iterable[str],
        text_of: Callable[[str], str],
        exists: Callable[[str], bool],
        edited: Iterable[str] = (),
    ) -> None:
        """`exists` also knows the paths that were set aside. The files in `edited` changed after the run began."""
        self.paths = set(paths)
        self.exists = exists
        self.edited = set(edited)
        self.file = functools.lru_cache(PARSED_FILES_KEPT)(lambda path: ParsedFile(path, text_of(path)))
        self._text_of = text_of

    def files_with(self, quotes: Collection[str]) -> dict[str, list[str]]:
        """Return, for each quote, the files that hold its longest line. This reads each file once."""
        longest = {quote: max(map(without_whitespace, quote.split("\n")), key=len) for quote in quotes}
        wanted, holders = set(longest.values()), defaultdict(list)
        for path in sorted(self.paths) if wanted else ():
            for line in wanted.intersection(map(without_whitespace, self._text_of(path).split("\n"))):
                holders[line].append(path)
        return {quote: holders[line] for quote, line in longest.items()}

    def locate(self, earlier: Collection[Quoted], new_paths: Collection[str]) -> dict[Quoted, Location]:
        """Return the location of each quote that still exists. Two copies of some code never get the same one.

        A quote is looked for in other files only if it has left its own. `new_paths` did not exist earlier.
        """
        located: dict[Quoted, Location] = {}
        owners: dict[tuple[str, LineRange], tuple[str, LineRange]] = {}

        def assign(candidates: Iterable[tuple[Quoted, Location]]) -> None:
            for old, new in sorted(candidates, key=lambda pair: _likeness(*pair), reverse=True):
                if old not in located and owners.setdefault(new[:2], old[:2]) == old[:2]:
                    located[old] = new

        assign((old, new) for old in earlier if old.path in self.paths for new in self._candidates(old, old.path))
        moved = [old for old in earlier if old not in located and not self._still_defines(old)]
        holders = self.files_with({old.quote for old in moved})
        assign(
            (old, new)
            for old in moved
            for path in sorted(holders[old.quote], key=lambda path: path not in new_paths)[:MAX_CANDIDATES]
            for new in self._candidates(old, path)
            if path != old.path and self._may_have_moved(old, new, path in new_paths)
        )
        return located

    def _still_defines(self, old: Quoted) -> bool:
        """Return whether the function or class that held the quote is still in its file."""
        return bool(old.anchor and old.path in self.paths and self.file(old.path).named(old.anchor.definition))

    def _candidates(self, old: Quoted, path: str) -> Iterator[Location]:
        """Yield the occurrences in the quote's own definition, or in what may be that definition under a new name."""
        file, before = self.file(path), old.anchor
        occurrences = file.occurrences(old.quote)

        def distance(lines: LineRange) -> tuple[bool, int]:
            return bool(before and file.definition_name(lines) != before.definition), abs(lines[0] - old.lines[0])

        for lines in heapq.nsmallest(MAX_CANDIDATES, occurrences, key=distance):
            anchor = file.anchor(lines, occurrences)
            if (
                before is None
                or anchor.definition == before.definition
                or (not file.named(before.definition) and shared_neighbours(before, anchor))
            ):
                yield Location(path, lines, anchor)

    def _may_have_moved(self, old: Quoted, new: Location, is_new_file: bool) -> bool:
        """Return whether code in another file is the earlier code, as opposed to a line that only looks the same."""
        is_renamed = is_new_file and old.path not in self.paths
        return is_renamed or (old.anchor is not None and old.anchor.context == new.anchor.context)


def shared_neighbours(first: Anchor, second: Anchor) -> int:
    return (first.before == second.before) + (first.after == second.after)


def _likeness(old: Quoted, new: Location) -> tuple[int, ...]:
    """Return a sort key that is highest for the occurrence that is most likely to be the earlier one."""
    before, now = old.anchor or Anchor(), new.anchor
    return (
        old.anchor is not None and before.definition == now.definition,
        before.context == now.context,
        shared_neighbours(before, now),
        old.anchor is not None and before.occurrence == now.occurrence,
        posixpath.basename(old.path) == posixpath.basename(new.path),
        -abs(old.lines[0] - new.lines[0]),
    )
