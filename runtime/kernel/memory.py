"""Holding all that runs beneath a keeper to a limit on memory.

It counts what is in use, since a limit on address space breaks programs that only reserve it, and a cgroup is
seldom ours to make. The nearer the limit, the sooner it looks again.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterable

import psutil

FASTEST_BYTES_PER_SECOND = 4 * 2**30
SHORTEST_PAUSE_SECONDS = 0.03
IDLE_PAUSE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 10.0
_HELD = (b"RssAnon:", b"RssShmem:", b"VmSwap:")
_SHARE_HELD = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")


def go_first() -> None:
    """Should many kernels fill the node together, the system is to kill one of them and not the daemon."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


class MemoryWatch:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen: dict[int, int] = {}
        self._ours: set[int] = set()
        self._others: set[int] = set()
        self._worked: dict[int, float | None] = {}
        self._used = 0
        self._due = time.monotonic() + self._safe_seconds()

    @property
    def pause(self) -> float:
        return max(0.0, self._due - time.monotonic())

    def expect_work(self) -> None:
        self._due = min(self._due, time.monotonic() + self._safe_seconds())

    def _safe_seconds(self) -> float:
        to_fill = (self._limit - self._used) / FASTEST_BYTES_PER_SECOND
        return min(max(to_fill, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)

    def enforce(self, in_cell: bool) -> dict[int, tuple[str, str]]:
        """Kill the largest processes until the rest fit, and say of each what it was and why it went."""
        worked = {pid: _processor_time(pid) for pid in self._ours}
        # What has not run since the last look has neither grown nor started anything.
        is_idle = bool(worked) and worked == self._worked and None not in worked.values()
        self._worked = worked
        killed = {} if is_idle else self._cut_down()
        least = IDLE_PAUSE_SECONDS if is_idle and not in_cell else 0
        self._due = time.monotonic() + max(self._safe_seconds(), least)
        return killed

    def _cut_down(self) -> dict[int, tuple[str, str]]:
        self._find_ours()
        sizes = {pid: _held(pid) for pid in self._ours}
        if sum(sizes.values()) > self._limit:  # slower, but it counts once what a fork shares
            sizes = {pid: _kilobytes(f"/proc/{pid}/smaps_rollup", _SHARE_HELD) or size for pid, size in sizes.items()}
        self._used, killed = sum(sizes.values()), {}
        why = f"memory use reached {self._used >> 20:,} MB, over the kernel_memory limit of {self._limit >> 20:,} MB"
        while self._used > self._limit:
            largest = max(sizes, key=sizes.__getitem__)
            self._used -= sizes.pop(largest)
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(largest)
                killed[largest] = (process.name(), why)
                process.kill()
        return killed

    def _find_ours(self) -> None:
        before, self._seen = self._seen, _processes()
        same = {pid for pid, _ in before.items() & self._seen.items()}
        self._others = self._others & same if before else _older_than_us(self._seen)
        self._ours &= same
        parents = {}
        for pid in self._seen.keys() - self._others - self._ours:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                parents[pid] = _parent(pid)
        while found := {pid for pid, parent in parents.items() if parent in self._ours or parent == os.getpid()}:
            self._ours |= found
            parents = {pid: parent for pid, parent in parents.items() if pid not in found}
        # One whose parent has just ended is looked at again, once it has been adopted.
        self._others |= {pid for pid, parent in parents.items() if parent in self._others or parent == 0}


def _processes() -> dict[int, int]:
    """Each pid, with a number that changes if the pid is used again."""
    if sys.platform != "linux":
        return dict.fromkeys(psutil.pids(), 0)
    return {int(entry.name): entry.inode() for entry in os.scandir("/proc") if entry.name.isdigit()}


def _older_than_us(pids: Iterable[int]) -> set[int]:
    """Those that need not be examined, as far as that is known: pids only rise, until they start again."""
    own = os.getpid()
    with contextlib.suppress(OSError), open("/proc/loadavg") as figures:
        if int(figures.read().split()[-1]) >= own:
            return {pid for pid in pids if pid <= own}
    return {own}


def _parent(pid: int) -> int:
    if sys.platform != "linux":
        return psutil.Process(pid).ppid()
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as fields:  # a third of what psutil costs
        return int(fields.read().rpartition(b")")[2].split()[1])


def _processor_time(pid: int) -> float | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return time.clock_gettime_ns(~pid << 3 | 2)  # the clock that clock_getcpuclockid names
    return None


def _held(pid: int) -> int:
    """Not counting mapped files, which the system can drop."""
    if sys.platform == "linux":
        return _kilobytes(f"/proc/{pid}/status", _HELD)
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0


def _kilobytes(path: str, fields: tuple[bytes, ...]) -> int:
    with contextlib.suppress(OSError), open(path, "rb") as lines:
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(fields))
    return 0
