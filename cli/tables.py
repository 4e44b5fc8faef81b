"""CSV and its kin, as spreadsheets and people write them. Cells stay text: 007 and 1,5 are for the agent to read."""

from __future__ import annotations

import csv
import io
import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

DELIMITERS = "\t;,|"
ROWS_SAMPLED = 200
_DATUM = re.compile(r"(?!(19|20)\d\d$)[-+$€£]?\d[\d.,:/ -]*%?|\S+@\S+\.\w+|https?://\S+")  # a year may be a heading


class Unreadable(Exception):
    """Its text begins with the line."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def has_columns(lines: list[str]) -> bool:
    counts = ({line.count(delimiter) for line in lines[:ROWS_SAMPLED]} for delimiter in DELIMITERS)
    return len(lines) > 1 and any(len(count) == 1 and count != {0} for count in counts)


def read_table(text: str, header_line: int | None) -> tuple[list[dict[str, str]] | list[list[str]], str]:
    """The rows by column name, or as lists if `header_line` is 0, and a remark on how they were read."""
    csv.field_size_limit(sys.maxsize)
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's own
        delimiter, text = hint[1], text[hint.end() - 1 :]
    else:
        delimiter = _delimiter(text, header_line or 1)
    rows = _read(text, delimiter, header_line or 1)
    if header_line == 0 or not rows:
        return [row.cells for row in rows], "each a list of cells"
    above = 0 if header_line else _rows_above_header(rows)
    header, *body = rows[above:]
    if not header_line and (datum := next(filter(_DATUM.fullmatch, header.cells), None)):
        raise Unreadable(
            f"line {header.line}: {datum[:40]!r} looks like data, not a column's name; "
            "give the header's line with --header-line, or 0 if there is none"
        )
    if not header_line and len(header.cells) == 1 and [row.line - header.line for row in body[:2]] == [2, 3]:
        raise Unreadable(f"line {header.line}: this may be a title or the header; give the header's with --header-line")
    names = _names(header, body, delimiter)
    items = [
        {name: row.cells[column] if column < len(row.cells) else "" for column, name in names.items()}
        for row in body
        if row.cells != header.cells and not _is_comment(row, header)  # files that were joined repeat their header
    ]
    where = f" on line {header.line} (--header-line changes that)" * bool(above)
    is_total = body and re.fullmatch(r"(grand )?(totals?|sum):?", body[-1].cells[0], re.IGNORECASE)
    total = f"line {body[-1].line} looks like a total, and is an item too; " if is_total else ""
    return items, f"{total}the columns{where} are {', '.join(names.values())}"


def _rows(text: str, delimiter: str, first_line: int, *, strict: bool, quoted: bool = True) -> Iterator[Row]:
    """Those that are not empty."""
    lines = itertools.islice(io.StringIO(text), first_line - 1, None)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = first_line
    try:
        for cells in reader:
            if (row := Row(line, [cell.strip() for cell in cells])).filled:
                yield row
            line = first_line + reader.line_num
    except csv.Error:
        raise Unreadable(f'line {line}: a quote is not closed; write one inside a quoted cell as ""') from None


def _read(text: str, delimiter: str, first_line: int) -> list[Row]:
    """Strictly, as a quote that is not closed would swallow the rows after it."""
    try:
        return list(_rows(text, delimiter, first_line, strict=True))
    except Unreadable as problem:
        padding = re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
        for mended, quoted in ((padding, True), (text.replace('\\"', '""'), True), (text, delimiter != "\t")):
            try:
                return list(_rows(mended, delimiter, first_line, strict=True, quoted=quoted))
            except Unreadable:
                continue
        raise problem from None


def _delimiter(text: str, first_line: int) -> str:
    """The one that gives most rows one width. With none, a character that text cannot hold."""

    def merit(delimiter: str) -> tuple[float, int]:
        rows = list(itertools.islice(_rows(text, delimiter, first_line, strict=False), ROWS_SAMPLED))
        rows = [row for row in rows if not row.cells[0].startswith("# ")] or rows
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if not widths:
            return 0, 0
        width, count = widths.most_common(1)[0]
        if len(rows[0].cells) > 1:
            return 1 + widths[len(rows[0].cells)] / len(rows), width
        # The first row is a title, or else the heading of one column whose text has commas in it.
        first = next(row for row in rows if len(row.cells) > 1)
        is_set_off = any(above.line + 1 < below.line <= first.line for above, below in itertools.pairwise(rows))
        is_prose = f"{delimiter} " in text.split("\n", first.line)[first.line - 1] and not is_set_off
        is_table = count > 1 and count >= 0.9 * len(rows[rows.index(first) :]) and not is_prose
        return (1 + count / len(rows) if is_table else 0), width

    best = max(DELIMITERS, key=merit)
    return best if merit(best)[0] else "\x1f"


def _rows_above_header(rows: list[Row]) -> int:
    """Titles and notes fill one cell, or are narrower than the table and set off from it."""
    sample = rows[:ROWS_SAMPLED]
    widest = max(row.filled for row in sample)
    usual = Counter(len(row.cells) for row in reversed(sample)).most_common(1)[0][0]
    for number, (row, below) in enumerate(itertools.pairwise(sample)):
        is_alone = row.filled == 1 < widest and (bool(row.cells[0]) or widest > 2)
        is_narrow = row.filled < below.filled and (below.line > row.line + 1 or row.filled <= widest / 2)
        is_remark = row.cells[0].startswith("# ") and (len(row.cells) != usual or usual == 1)
        if not (is_alone or (is_narrow and row.cells[0]) or is_remark):
            return number
    return 0


def _is_comment(row: Row, header: Row) -> bool:
    return row.cells[0].startswith("# ") and len(row.cells) == 1 < len(header.cells)


def _names(header: Row, body: list[Row], delimiter: str) -> dict[int, str]:
    """By position. A column with no name and no values is left out."""
    for row in body:
        if any(row.cells[len(header.cells) :]):
            raise Unreadable(
                f"line {row.line}: {len(row.cells)} cells, but the header on line {header.line} has "
                f"{len(header.cells)}; quote a cell that holds {delimiter!r}, or give --header-line"
            )
    names: dict[int, str] = {}
    for column, heading in enumerate(header.cells):
        if heading or any(any(row.cells[column : column + 1]) for row in body):
            stem = heading or f"column_{column + 1}"
            spellings = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            names[column] = next(name for name in spellings if name not in names.values())
    return names
