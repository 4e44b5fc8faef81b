"""Record which swarm runs a map, so that an interrupted map can be resumed. The file is removed once it has ended."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import itertools
import json
import os
import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shoal.runtime.base import durable
from shoal.runtime.config.home import Home

KEPT_SECONDS = 30 * 86_400
_SENT = b"opened\n"


@dataclass(frozen=True)
class Addition:
    """Items that are given to a map's swarm in one request."""

    first: int
    """The index of the first item in the swarm's map."""
    items: list[Sequence[int]]
    """For each item, the indices of its rows among the caller's rows. An agent has one row, and a chunk has many."""
    is_ask: bool = False
    is_trial: bool = False
    may_give_up: bool = False

    @property
    def indices(self) -> range:
        return range(self.first, self.first + len(self.items))

    def rows(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.items)


class MapResumeFile:
    """The first line names the swarm. Each addition has one line before it is sent, and one once the swarm has it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.swarm: str | None = None
        self.additions: list[Addition] = []
        self.is_sent = False
        """Whether the swarm is known to have the last addition."""
        file.seek(0)
        size = 0
        with contextlib.suppress(ValueError, TypeError):  # a crash can leave part of a line
            for line in itertools.takewhile(lambda line: line.endswith(b"\n"), file):
                self._read(line)
                size += len(line)
        if size < file.seek(0, os.SEEK_END):
            file.truncate(size)

    def _read(self, line: bytes) -> None:
        if self.swarm is None:
            self.swarm, indices = json.loads(line)
            if indices:  # earlier releases listed the items here
                self.additions.append(Addition(0, [[index] for index in indices]))
        elif line != _SENT:
            addition = Addition(**json.loads(line))
            self.additions.append(dataclasses.replace(addition, items=[array("i", rows) for rows in addition.items]))
        self.is_sent = line == _SENT

    def begin(self, swarm: str) -> None:
        self.clear()
        self.swarm = swarm
        self._add(json.dumps([swarm, []]).encode() + b"\n")

    def add(self, addition: Addition) -> None:
        self.additions.append(addition)
        self.is_sent = False
        self._add(json.dumps(vars(addition), default=list, separators=(",", ":")).encode() + b"\n")

    def mark_sent(self) -> None:
        self.is_sent = True
        self._add(_SENT)

    def clear(self) -> None:
        self.swarm, self.additions, self.is_sent = None, [], False
        self._file.truncate(0)

    def _add(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()
        durable.sync(self._file.fileno())


@contextlib.contextmanager
def locked_resume_file(home: Home, key: str) -> Iterator[MapResumeFile]:
    """Open the file of an interrupted map with this key, or a new one. Concurrent identical calls get one each."""
    home.create()
    folder = home.path / "maps"
    folder.mkdir(exist_ok=True)
    _forget_old(folder)
    left_behind = sorted(folder.glob(f"{key}.*"))
    for path in itertools.chain(left_behind, (folder / f"{key}.{number}" for number in itertools.count())):
        with path.open("a+b") as file:
            if lock(file):
                resume_file = MapResumeFile(file)
                try:
                    yield resume_file
                finally:
                    if resume_file.swarm is None:
                        path.unlink(missing_ok=True)
                return


def lock(file: BinaryIO) -> bool:
    """Returns False if another process has locked the file, or has removed it since it was opened."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(file.fileno()).st_nlink > 0


def _forget_old(folder: Path) -> None:
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()
