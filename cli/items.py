"""Reading the items and the schema of `shoal map`, from files as people save them."""

from __future__ import annotations

import json
import re
import select
import sys
from pathlib import Path
from typing import Any

from shoal.cli import tables
from shoal.cli.context import MAX_CONTEXT_BYTES, QUIET_SECONDS
from shoal.cli.terminal import note
from shoal.runtime.errors import UsageError
from shoal.runtime.text import counted, decode, one_line

_FORMATS = {".csv": "csv", ".tsv": "csv", ".tab": "csv", ".json": "jsonl", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]")
# What may stand between records: space, commas, the separators of JSON sequences, and lines of comment.
_BETWEEN = re.compile(r"(?:[\s,\x1e]|(?:#|//).*)*")


def read_items(path: Path | None, given_format: str | None, header_line: int | None) -> list[Any]:
    """Says what it has read, since every item costs money."""
    name, text = _text_of(path)
    kind = given_format or ("csv" if header_line is not None else None) or _FORMATS.get(Path(name).suffix.lower())
    items: list[Any]
    try:
        if kind == "csv":
            items, remark = tables.read_table(text, header_line)
        elif kind == "jsonl" or (kind is None and _begins_with_json(text)):
            items, remark = _records(text), "JSON"
        else:
            items, remark = [line.strip() for line in text.split("\n") if line.strip()], "one a line"
            remark += "; for columns, add --format csv" * (kind is None and tables.has_columns(items))
    except tables.Unreadable as problem:
        raise UsageError(f"{name}, {problem}") from None
    if not items:
        raise UsageError(f"{name} has no items; give lines, JSON Lines, or CSV with rows below its header")
    note(f"{counted(len(items), 'item')} from {name}: {one_line(remark, 300)}")
    return items


def read_schema(path: Path) -> dict[str, Any]:
    name, text = _text_of(path)
    try:
        schema = json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{name}, line {error.lineno}: {error.msg}; --schema takes JSON Schema in plain JSON"
        ) from None
    if not isinstance(schema, dict):
        raise UsageError(f'{name} is not a JSON Schema; write one like {{"type": "object", "properties": {{...}}}}')
    return schema


def _text_of(path: Path | None) -> tuple[str, str]:
    """What to call it, and its text."""
    if path is None or str(path) == "-":
        if sys.stdin is None or (path is None and sys.stdin.isatty()):
            raise UsageError("there are no items; name a file with --items, or pipe them in")
        if path is None and not select.select([sys.stdin], [], [], QUIET_SECONDS)[0]:
            note("reading the items from standard input until it ends; --items names a file instead")
        name, data = "standard input", sys.stdin.buffer.read(MAX_CONTEXT_BYTES + 1)
    else:
        try:
            with path.open("rb") as file:
                name, data = str(path), file.read(MAX_CONTEXT_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path} ({error.strerror}); name a file") from None
    if len(data) > MAX_CONTEXT_BYTES:
        raise UsageError(f"{name} is over {MAX_CONTEXT_BYTES >> 20} MB; split it")
    if data.startswith(_WORKBOOKS):
        raise UsageError(f"{name} is a workbook or an archive; save it as CSV")
    # Fixed-width exports pad with NULs, which otherwise mean UTF-16 or no text at all.
    if (text := decode(data)) is None and not _BINARY.search(data):
        text = decode(data.replace(b"\0", b""))
    if text is None:
        raise UsageError(f"{name} is not text; unpack it, or save it as UTF-8")
    # Files that were joined have a byte order mark each, and old programs end a file with Ctrl+Z.
    text = re.sub("(?m)^\ufeff+", "", text).rstrip("\x1a")
    if (fence := re.match(r"\s*```\w*(?=\n)", text)) and text.rstrip().endswith("\n```"):  # as copied from a chat
        text = "\n" * fence[0].count("\n") + text.rstrip()[fence.end() : -3]
    return name, text


def _begins_with_json(text: str) -> bool:
    """A line such as `[1] a footnote` or `{name} is...` is text."""
    start = _skip(text, 0)
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        return bool(re.match(r'\[\s*\{\s*"|\{\s*"', text[start : start + 100]))
    return isinstance(value, dict | list) and bool(re.compile(r"[ \t,]*(\n|\Z|\{)").match(text, end))


def _skip(text: str, position: int) -> int:
    found = _BETWEEN.match(text, position)
    return found.end() if found else position


def _records(text: str) -> list[Any]:
    """JSON values one after another, on any number of lines each. One array alone is a list of them."""
    decoder, records, position = json.JSONDecoder(strict=False), [], _skip(text, 0)
    while position < len(text):
        try:
            record, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            start = position
            if isinstance(error, json.JSONDecodeError) and text[position : position + 2] in ("[\n", "{\n"):
                start = error.pos
            why = getattr(error, "msg", "a value is too large").lower()
            line = text.count("\n", 0, start) + 1
            raise tables.Unreadable(f"line {line}: not JSON ({why}); mend it, or add --format lines") from None
        records.append(record)
        position = _skip(text, end)
    return records[0] if len(records) == 1 and isinstance(records[0], list) else records
