"""Write a map's results as JSON Lines, and read them back. Such a file also records which items are finished."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
import sys
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from shoal.client.output import note
from shoal.client.tables.files import replacing
from shoal.client.tables.rows import Rows
from shoal.runtime.base import durable
from shoal.runtime.errors import AgentFailed, ShoalError, UsageError
from shoal.runtime.packing import pack

ROW_START = b'{"index": '
# JSON allows these unescaped, but some readers end a line at them, and terminals treat some as control codes.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class ItemResult:
    index: int
    agent: str
    value: Any
    """The item's result, or an AgentFailed."""
    cost: float | None = None
    """In US dollars, or None if nothing was paid or the price is not known."""
    escalated: bool | None = None
    """Whether the row went on to an agent, or None if the map does not escalate."""


def as_json(value: object) -> tuple[str, list[str]]:
    """Return one line of strict JSON, and the NaNs and infinities that it had to replace with null."""
    data = pack([value]).data
    replaced: list[str] = []
    if b"NaN" in data or b"Infinity" in data:
        data = pack(json.loads(data, parse_constant=replaced.append)).data
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", data[1:-1].decode()), replaced


def earlier_rows(file: BinaryIO, name: Path, task: str) -> Iterator[tuple[int, dict[str, Any], bytes]]:
    """Yield the number, content and bytes of each line of an earlier run. A partly written last line is skipped."""
    file.seek(0)
    for number, whole in enumerate(file, 1):
        line = whole.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n")
        try:
            row = json.loads(line)
            _, _, row_task = row["index"], row["item"], row["task"]
        except (ValueError, KeyError, TypeError) as error:
            # A power cut can leave zeros where the last write should be.
            is_cut_short = not whole.endswith(b"\n") and ROW_START.startswith(line.rstrip(b"\0")[: len(ROW_START)])
            if (is_cut_short and isinstance(error, ValueError)) or not line.strip():
                continue
            raise UsageError(f"{name}, line {number}: not a row of shoal map; name another file") from None
        check_task(name, row_task, task)
        yield number, row, line + b"\n"


def check_task(name: Path, found: str, task: str) -> None:
    if found != task:
        raise UsageError(
            f"{name} has the results of another prompt, schema or kind of map; name another file, or remove it"
        )


class ResultWriter:
    """Writes one line for each result, in any order of items, to standard output or to the file that it is given.

    `task` is a hash of the prompt and the schema. Every line has it, so that one file never mixes different maps.
    """

    def __init__(self, rows: Rows, task: str) -> None:
        self.written = 0
        """How many items have a result or an error, including those of earlier runs."""
        self.failures = 0
        self.rows = rows
        self.task = task
        self.is_for_table = False
        """Whether the lines are made into a table, which takes its items from `rows`."""
        self._file: BinaryIO | None = None
        self._is_durable = False
        self._size = 0
        self._offsets = array("q", [0]) * len(rows)
        self._lengths = array("q", [0]) * len(rows)
        self._has_warned_of_null = False

    def has(self, index: int) -> bool:
        return self._lengths[index] > 0

    def missing(self) -> Iterator[int]:
        """Yield the index of each item that has neither a result nor an error yet."""
        return (index for index, length in enumerate(self._lengths) if not length)

    def write(self, result: ItemResult) -> None:
        """Write the result, unless its item has one already."""
        if self.has(result.index):
            return
        failed = isinstance(result.value, AgentFailed)
        outcome = {"error": str(result.value)} if failed else {"result": result.value}
        item = None if self.is_for_table and not self._is_durable else self.rows[result.index]
        row = {"index": result.index, "item": item, **outcome, "agent": result.agent}
        optional = {"cost": result.cost, "escalated": result.escalated}
        row |= {"task": self.task} | {name: value for name, value in optional.items() if value is not None}
        text, replaced = as_json(row)
        if replaced and not self._has_warned_of_null and (not self.is_for_table or as_json(outcome)[1]):
            note(f"JSON has no {replaced[0]}, so the row of item {result.index} has null instead, as later rows may")
            self._has_warned_of_null = True
        line = f"{text}\n".encode()
        if self._file:
            self._append(self._file, line)
        elif sys.stdout.isatty():
            print(text, flush=True)  # the progress bar keeps only text writes above itself
        else:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
        self._record(result.index, len(line), failed)

    def lines(self) -> Iterator[bytes]:
        """Yield the lines of the file in the order of the items."""
        assert self._file
        for offset, length in zip(self._offsets, self._lengths, strict=True):
            if length:
                yield os.pread(self._file.fileno(), length, offset)

    def use_temporary(self, file: BinaryIO) -> None:
        """Write to this empty file, without waiting for the disk."""
        self._file = file

    @contextlib.contextmanager
    def appending_to(self, file: BinaryIO, path: Path, name: Path, retry_failed: bool) -> Iterator[None]:
        """Check and record the lines that the open file has, and append new ones. Messages call the file `name`."""
        for number, row, line in earlier_rows(file, name, self.task):
            index = row["index"]
            if index not in range(len(self.rows)) or row["item"] != json.loads(as_json(self.rows[int(index)])[0]):
                where, what = (f"{name}, line {number}", "that line") if path == name else (name, "the file")
                raise UsageError(f"{where}: item {index} has changed since; remove {what}, or name another file")
            if not (retry_failed and "error" in row) and not self.has(int(index)):
                self._record(int(index), len(line), "error" in row)
        with contextlib.ExitStack() as stack:
            file.seek(0)
            if self._size != os.fstat(file.fileno()).st_size or file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
                file = stack.enter_context(replacing(path, lambda new: self._copy_kept(file, new, name, retry_failed)))
            self._file, self._is_durable = file, True
            yield

    def _copy_kept(self, old: BinaryIO, new: BinaryIO, name: Path, retry_failed: bool) -> None:
        for _, row, line in earlier_rows(old, name, self.task):
            index = int(row["index"])
            if self.has(index) and self._offsets[index] == new.tell() and not (retry_failed and "error" in row):
                new.write(line)

    def _record(self, index: int, length: int, failed: bool) -> None:
        self._offsets[index], self._lengths[index] = self._size, length
        self._size += length
        self.written += 1
        self.failures += failed

    def _append(self, file: BinaryIO, data: bytes) -> None:
        try:
            done = 0
            while done < len(data):  # this overwrites a line that Ctrl+C kept from being recorded
                done += os.pwrite(file.fileno(), data[done:], self._size + done)
            if self._is_durable:
                durable.sync(file.fileno())
        except OSError as error:
            raise ShoalError(f"cannot write the results ({error.strerror}); fix that, and run this again") from None
