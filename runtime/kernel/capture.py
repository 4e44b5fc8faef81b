"""Output of any size, held as a head and a tail, with the rest in a file."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import BinaryIO

SPILLED_OUTPUT = ".output"
"""The folder, within a scratch folder, for what a cell or a job printed beyond its limit."""
MAX_SPILL_BYTES = 32 * 2**20
SPILLS_KEPT = 8
_READ_BYTES = 2**20
_NEWLINE = b"\n"
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_REDRAWN = re.compile(r"^[^\n]*\r(?=[^\n])", re.MULTILINE)


class Capture:
    def __init__(self, limit: int, spill: Path) -> None:
        self._limit = limit
        self._spill_path = spill
        self._spill: BinaryIO | None = None
        self._head = b""
        self._tail = b""
        self._size = 0
        self._newlines = 0

    def drain(self, pipe: int, reads: int = 1) -> bool:
        """Take what a non-blocking pipe holds, in a bounded number of reads. False once it has no writers."""
        for _ in range(reads):
            try:
                data = os.read(pipe, _READ_BYTES)
            except BlockingIOError:
                break
            if not data:
                return False
            self.add(data)
        return True

    def add(self, data: bytes) -> None:
        before, self._size = self._size, self._size + len(data)
        if self._size > self._limit and before < MAX_SPILL_BYTES:
            with contextlib.suppress(OSError):  # a full disk costs only the file
                if before <= self._limit:
                    self._spill = self._open_spill()
                    self._spill.write(self._head)
                if self._spill:
                    self._spill.write(data[: MAX_SPILL_BYTES - before])
        self._newlines += data.count(_NEWLINE)
        self._head += data[: self._limit - len(self._head)]
        self._tail = (self._tail + data[-self._limit :])[-(self._limit // 2) :]

    def _open_spill(self) -> BinaryIO:
        folder = self._spill_path.parent
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[: -(SPILLS_KEPT - 1)]:
            old.unlink()
        return self._spill_path.open("wb", buffering=0)

    def text(self) -> str:
        if self._size <= self._limit:
            return _readable(self._head)
        head = self._head[: self._limit // 2]
        kept = "all of it is" if self._size <= MAX_SPILL_BYTES else f"the first {MAX_SPILL_BYTES:,} bytes are"
        where = f"; {kept} in {self._spill_path}" if self._spill else ""
        lines = f"lines {head.count(_NEWLINE) + 1:,} to {self._newlines - self._tail.count(_NEWLINE) + 1:,}"
        gap = f"[... {self._size - len(head) - len(self._tail):,} of {self._size:,} bytes left out, {lines}{where} ...]"
        return f"{_readable(head)}\n{gap}\n{_readable(self._tail)}"

    def close(self) -> None:
        if self._spill:
            self._spill.close()


def _readable(data: bytes) -> str:
    """As a terminal would leave it: no colour codes, and only the last drawing of a progress bar."""
    text = _COLOURS.sub("", data.decode(errors="replace")).replace("\r\n", "\n")
    return _REDRAWN.sub("", text) if "\r" in text else text
