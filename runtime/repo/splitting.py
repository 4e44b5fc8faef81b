"""Cutting a file that is too large for one shard: between definitions, else between blocks, else anywhere."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shoal.runtime.repo.folder import digest_of
from shoal.runtime.repo.grouping import group, lot
from shoal.runtime.repo.records import Definition
from shoal.runtime.repo.rendering import byte_length, margin_bytes

_BETWEEN_DEFINITIONS = 1000
_PREAMBLE = ("#", "//", "/*", "*", "@", "template")
_MAX_BORDERS = 200_000


class Cut(NamedTuple):
    start: int
    end: int
    columns: tuple[int, int] | None
    """The slice that it holds of a line too long for a shard."""
    size: int
    digest: str


def split(lines: list[str], definitions: list[Definition], extra: dict[int, int], limit: int) -> list[Cut]:
    """`limit` is in bytes as shown. `extra` has, by line number, the bytes that are shown beside that line."""
    margin = margin_bytes(len(lines))
    weights = [len(line.encode()) + margin for line in lines]
    for number, size in extra.items():
        weights[number - 1] += size
    cuts = []
    for rows in _groups(lines, weights, _edges(lines, definitions), limit):
        size = sum(weights[rows.start : rows.stop])
        if size <= limit:
            cuts.append(Cut(rows.start + 1, rows.stop, None, size, digest_of("\n".join(lines[rows.start : rows.stop]))))
        else:
            line = lines[rows.start]
            cuts += _slices(line, rows.stop, size - byte_length(line), limit)
    return cuts


def _groups(lines: list[str], weights: list[int], edges: dict[int, int], limit: int) -> Iterator[range]:
    """A block at a time, since millions of short lines would take gigabytes."""
    for first in range(0, len(lines), _MAX_BORDERS):
        last = min(first + _MAX_BORDERS, len(lines))
        borders = [(edges.get(row) or _by_layout(lines, row), lot(lines[row])) for row in range(first + 1, last)]
        for rows in group(weights[first:last], borders, limit):
            yield range(first + rows.start, first + rows.stop)


def _edges(lines: list[str], definitions: list[Definition]) -> dict[int, int]:
    """The strength of the border above each row at which a definition begins, or after which one has ended."""
    edges: dict[int, int] = {}
    enclosing: list[int] = []
    for definition in definitions:
        while enclosing and enclosing[-1] < definition.end:
            enclosing.pop()
        strength = 2 * (_BETWEEN_DEFINITIONS - len(enclosing))
        row = definition.start - 1
        while row > 0 and lines[row - 1].lstrip().startswith(_PREAMBLE):
            row -= 1
        edges[row] = max(edges.get(row, 0), strength)
        edges[definition.end] = max(edges.get(definition.end, 0), strength - 1)
        enclosing.append(definition.end)
    return edges


def _by_layout(lines: list[str], row: int) -> int:
    """Best is an unindented line after a blank one."""
    line = lines[row]
    code = line.lstrip()
    if not code or code[0] in ")]}":
        return -_BETWEEN_DEFINITIONS
    return 2 * (len(code) - len(line)) + 9 * (not lines[row - 1].strip())


def _slices(line: str, number: int, overhead: int, limit: int) -> Iterator[Cut]:
    start, room = 0, limit - overhead
    while start < len(line):
        text = line[start : start + room].encode()[:room].decode(errors="ignore")
        if start + len(text) < len(line):
            # After a separator, so that no word is cut in two.
            text = text[: max(text.rfind(mark, len(text) // 2) for mark in " ,;") + 1] or text
        yield Cut(number, number, (start, start + len(text)), byte_length(text) + overhead, digest_of(text))
        start += len(text)
