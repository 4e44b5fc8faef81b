"""The plain values that a `Repo` hands out. Lines count from 1, and a range includes its end."""

from __future__ import annotations

from typing import NamedTuple


class File(NamedTuple):
    path: str
    size: int
    """Bytes on disk."""
    lines: int
    tokens: int
    """An estimate, with the line numbers that a model is shown."""
    language: str
    digest: str
    """Of the decoded text, so that saving it another way changes nothing."""


class Hit(NamedTuple):
    path: str
    line: int
    text: str


class Hits(list[Hit]):
    cut = False
    """Whether the limit left matches out."""

    def __repr__(self) -> str:
        rows = [f"{hit.path}:{hit.line}: {hit.text}" for hit in self]
        if self.cut:
            rows.append(f"[cut at {len(self):,} hits: there are more; narrow the search or raise limit=]")
        return "\n".join(rows) or "[no hits]"


class Definition(NamedTuple):
    kind: str
    name: str
    """With those that enclose it: `Class.method`."""
    start: int
    end: int


class Outline(list[Definition]):
    def __repr__(self) -> str:
        return "\n".join(f"{start}-{end} {kind} {name}" for kind, name, start, end in self) or "[no definitions]"


class Import(NamedTuple):
    module: str
    line: int
    path: str | None
    """The file, or for a package the folder, that it names; None if that is not in the tree."""


class Part(NamedTuple):
    path: str
    start: int
    end: int


class Hunk(NamedTuple):
    """`added` new lines from `start` on, which stand where the text `removed` was."""

    start: int
    added: int
    removed: str
