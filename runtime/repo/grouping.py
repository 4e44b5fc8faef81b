"""Cutting a row of things into bounded groups, so that a change in one place moves no border far from it."""

from __future__ import annotations

import zlib
from collections.abc import Sequence


def group(weights: Sequence[int], borders: Sequence[tuple[int, int]], limit: int) -> list[range]:
    """`borders[i]` is the strength of the border after thing i, and must depend on neither weight nor position.

    Borders fall, the weakest first, wherever the groups on their two sides fit together. Filling groups from the
    left instead would shift every later border when one thing grows. No two neighbouring groups would fit in one.
    """
    count = len(weights)
    other_end, totals = list(range(count)), list(weights)  # each right only at a group's two ends
    for left in sorted(range(count - 1), key=borders.__getitem__):
        total = totals[left] + totals[left + 1]
        if total <= limit:
            first, last = other_end[left], other_end[left + 1]
            other_end[first], other_end[last] = last, first
            totals[first] = totals[last] = total
    groups, first = [], 0
    while first < count:
        groups.append(range(first, other_end[first] + 1))
        first = groups[-1].stop
    return groups


def lot(text: str) -> int:
    """Breaks ties between borders, in the same way in every process."""
    return zlib.crc32(text.encode()) * 2654435761 % 2**32
