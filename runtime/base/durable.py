"""Make files survive a power failure."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SYNC_THREADS = 32
"""A file system commits the syncs that arrive together as one."""


def sync(descriptor: int) -> None:
    """Write an open file or folder to the disk. On macOS, `fsync` would leave it in the drive's cache."""
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):  # network file systems lack this call
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    """Write everything in a folder to the disk, without waiting for other programs' files or for other disks."""

    def send_to_drive(path: str) -> None:
        # Links, pipes and unreadable files are skipped. Their folders record them.
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    paths = (f"{folder}/{name}" for folder, folders, files in os.walk(root) for name in folders + files)
    with ThreadPoolExecutor(SYNC_THREADS) as threads:
        threads.map(send_to_drive, paths)
    sync_path(root)  # on macOS, this empties the drive's cache once for all the files
