"""Ending every process that one of ours started, and no other."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time

import psutil

SWEEP_SECONDS = 5.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def adopt_orphans() -> bool:
    """Keep descendants below this process even when they daemonise, where the system allows it."""
    return _LIBC is not None and _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def die_with_parent() -> None:
    if _LIBC:
        _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def reap() -> bool:
    """Collect the children that have ended. Returns whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def end_descendants() -> None:
    deadline = time.monotonic() + SWEEP_SECONDS
    while reap() and time.monotonic() < deadline:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()  # psutil checks the start time, so a reused pid is safe
        time.sleep(0.005)


def end_session(leader: int, started: float | None = None) -> None:
    """Kill a session's members. Its id cannot be reused while one lives, and `started` covers the time after."""
    with contextlib.suppress(psutil.Error):
        if started is not None and psutil.Process(leader).create_time() != started:
            return
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid and os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)
