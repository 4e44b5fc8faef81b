"""Summarize a map for a page in one pass: a bounded table of rows, the spread of each field, and the failures."""

from __future__ import annotations

import json
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from shoal.client.map_results import UNFINISHED
from shoal.client.saved_results import SavedRow
from shoal.runtime.base.text import clip, one_line
from shoal.runtime.packing import Packed, describe_packed, unpack

Json = dict[str, Any]

MAX_ROWS = 5000
MAX_FAILED_ROWS = 1000
MAX_CHARACTERS = 3_000_000
"""The table's text is bounded by this for the rows that failed, and again for the others."""
MAX_COLUMNS = 20
"""This is for the input, and again for the result."""
CELL_CHARACTERS = 600
PROMPT_CHARACTERS = 20_000
VALUE_CHARACTERS = 120
MAX_VALUES_COUNTED = 5000
VALUES_SHOWN = 12
FREE_TEXTS_SHOWN = 3
"""If even the commonest value is in under 1% of the rows, the field is taken for free text."""
BINS = 10
MAX_CAUSES = 50
LARGEST_NUMBER = 1e15
"""Larger numbers are counted as text, because a float could not tell them apart."""


class _Spread:
    """The values of one field. Each element of a list counts as a value."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._numbers = array("d")
        self._total = 0

    def add(self, value: object) -> None:
        for element in value if isinstance(value, list) else [value]:
            self._total += 1
            if isinstance(element, int | float) and not isinstance(element, bool) and abs(element) < LARGEST_NUMBER:
                self._numbers.append(element)
            text = _text(element)[:VALUE_CHARACTERS]
            if text in self._counts or len(self._counts) < MAX_VALUES_COUNTED:
                self._counts[text] += 1

    def as_json(self, name: str) -> Json:
        numbers, is_partial = self._numbers, self._counts.total() < self._total
        spread: Json = {"name": name, "total": self._total, "distinct": len(self._counts), "is_partial": is_partial}
        bars = self._counts.most_common(VALUES_SHOWN)
        if numbers and len(numbers) >= self._total / 2:
            spread["numbers"] = {"min": min(numbers), "mean": sum(numbers) / len(numbers), "max": max(numbers)}
            if len(self._counts) > VALUES_SHOWN and min(numbers) < max(numbers):
                bars = _histogram(numbers)
            elif len(numbers) == self._total:
                bars.sort(key=lambda bar: float(bar[0]))
        elif bars and bars[0][1] < self._total / 100:
            bars = bars[:FREE_TEXTS_SHOWN]
        return spread | {"bars": bars}


def _histogram(numbers: array[float]) -> list[tuple[str, int]]:
    low, high = min(numbers), max(numbers)
    counts = Counter(min(int((number - low) / (high - low) * BINS), BINS - 1) for number in numbers)
    edges = [low + (high - low) * bin / BINS for bin in range(BINS + 1)]
    labels = [f"{edge:,.0f}" if high - low >= 10 * BINS else f"{edge:.5g}" for edge in edges]
    return [(f"{labels[bin]} to {labels[bin + 1]}", counts[bin]) for bin in range(BINS)]


@dataclass
class _Columns:
    """The names of the first columns that were seen."""

    names: dict[str, None] = field(default_factory=dict)
    is_partial: bool = False

    def keep(self, fields: Iterable[tuple[str, object]]) -> dict[str, object]:
        kept = {}
        for name, value in fields:
            if name in self.names or len(self.names) < MAX_COLUMNS:
                self.names[name], kept[name] = None, value
            else:
                self.is_partial = True
        return kept


@dataclass
class _Rows:
    limit: int
    rows: list[Json] = field(default_factory=list)
    characters: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= self.limit or self.characters >= MAX_CHARACTERS

    def add(self, row: SavedRow, item: dict[str, object], result: dict[str, object]) -> None:
        cells = [{name: clip(_text(value), CELL_CHARACTERS) for name, value in part.items()} for part in (item, result)]
        error = None if row.result or row.cause == UNFINISHED else clip(row.error or "", CELL_CHARACTERS)
        self.rows.append(
            {"index": row.position, "item": cells[0], "result": cells[1], "error": error, "agent": row.agent}
        )
        self.characters += len(json.dumps(self.rows[-1], ensure_ascii=False))


def map_summary(prompt: str, rows: Iterable[SavedRow], notice: str | None) -> Json:
    inputs, outputs = _Columns(), _Columns()
    done, failed = _Rows(MAX_ROWS), _Rows(MAX_FAILED_ROWS)
    spreads: dict[str, _Spread] = defaultdict(_Spread)
    causes: dict[tuple[str | None, str], Json] = {}
    counts = Counter(dict.fromkeys(("done", "failed", "unfinished", "cached"), 0))
    for row in rows:
        outcome = "done" if row.result else "unfinished" if row.cause == UNFINISHED else "failed"
        counts[outcome] += 1
        counts["cached"] += outcome == "done" and row.agent is None
        result = outputs.keep(_fields("result", row.result)) if row.result else {}
        for column, value in result.items():
            spreads[column].add(value)
        if outcome == "failed":
            _count_failure(causes, row)
        if not (table := failed if outcome == "failed" else done).is_full:
            table.add(row, inputs.keep(_fields("item", row.item)), result)
    return {
        "prompt": clip(prompt, PROMPT_CHARACTERS),
        "notice": notice,
        "counts": counts,
        "inputs": list(inputs.names),
        "outputs": list(outputs.names),
        "lacks_columns": inputs.is_partial or outputs.is_partial,
        "rows": sorted(done.rows + failed.rows, key=lambda row: row["index"]),
        "spreads": [spread.as_json(column) for column, spread in spreads.items()],
        "causes": sorted(causes.values(), key=lambda cause: -cause["count"]),
    }


def _count_failure(causes: dict[tuple[str | None, str], Json], row: SavedRow) -> None:
    """Group by the cause's code. Where that says little, also group the errors that differ only in their numbers."""
    error = row.error or ""
    is_specific = row.cause not in (None, "failed", "call_failed") or len(causes) >= MAX_CAUSES
    key = (row.cause, "" if is_specific else re.sub(r"\d+", "", error)[:60])
    if key not in causes:
        example = clip(error, CELL_CHARACTERS)
        causes[key] = {"cause": row.cause or "failed", "example": example, "first": row.position, "count": 0}
    causes[key]["count"] += 1


def _fields(name: str, packed: Packed) -> Iterator[tuple[str, object]]:
    """Yield a dict's fields, and those of the dicts directly inside it. Any other value is one field called `name`."""
    value = describe_packed(packed) if packed.kind == "bytes" else unpack(packed)
    for outer, inner in value.items() if isinstance(value, dict) else [(name, value)]:
        if isinstance(inner, dict) and inner:
            yield from ((one_line(f"{outer}.{key}"), each) for key, each in inner.items())
        else:
            yield one_line(outer), inner


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
