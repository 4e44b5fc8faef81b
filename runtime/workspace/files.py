"""Reading and writing the files of a folder, never through a link and never outside it."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from shoal.runtime.errors import WorkspaceError
from shoal.runtime.workspace.tree import LINK

LOCK_SECONDS = 1800.0
LOCK_POLL_SECONDS = 0.02


def read_file(root: Path, name: str) -> tuple[int, bytes] | None:
    """The mode and content, or None if no file or link is there."""
    path = f"{root}/{name}"
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return LINK, os.fsencode(os.readlink(path))
        return (mode & 0o777, Path(path).read_bytes()) if stat.S_ISREG(mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return None


def obstacle(root: Path, name: str) -> str | None:
    """The first of a path's folders that is a link or a file."""
    for folder in reversed(Path(name).parents[:-1]):
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISDIR(os.lstat(root / folder).st_mode):
                return str(folder)
    return None


def write_files(root: Path, files: Iterable[tuple[str, int, bytes]]) -> None:
    checked: set[str] = set()
    for name, mode, data in files:
        path, folder = f"{root}/{name}", os.path.dirname(name)
        if folder not in checked:
            if blocked := obstacle(root, name):
                raise WorkspaceError(f"cannot write {name}, as {blocked} is not a folder")
            os.makedirs(f"{root}/{folder}", exist_ok=True)
            checked.add(folder)
        aside = f"{root}/{folder}/.shoal-{secrets.token_hex(4)}"
        if mode == LINK:
            os.symlink(data, os.fsencode(aside))
        else:
            with open(aside, "xb") as file:
                file.write(data)
                os.fchmod(file.fileno(), mode & 0o777)
        os.replace(aside, path)


def remove_files(root: Path, names: Iterable[str]) -> None:
    for name in names:
        if obstacle(root, name) is None:
            (root / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # stops at the first that is not empty
                for folder in Path(name).parents[:-1]:
                    (root / folder).rmdir()


def make_read_only(root: Path) -> None:
    for parent, _, files in os.walk(root):
        for path in (parent, *(f"{parent}/{name}" for name in files)):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & ~0o222)


def remove_folder(root: Path) -> None:
    for parent, _, _ in os.walk(root):
        with contextlib.suppress(OSError):
            os.chmod(parent, 0o700)
    shutil.rmtree(root, ignore_errors=True)


@contextlib.asynccontextmanager
async def locked(path: Path, *, shared: bool = False) -> AsyncIterator[None]:
    """A lock between the processes of a node. It ends with its holder, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = asyncio.get_running_loop().time() + LOCK_SECONDS
    while True:
        with path.open("a") as file:
            if try_lock(file.fileno(), path, shared):
                os.utime(path)  # its age says how long what it guards has gone unused
                yield
                return
        if asyncio.get_running_loop().time() > deadline:
            raise WorkspaceError(f"another agent has held {path} for {LOCK_SECONDS:.0f} s")
        await asyncio.sleep(LOCK_POLL_SECONDS)


def try_lock(descriptor: int, path: Path, shared: bool) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        return os.fstat(descriptor).st_ino == path.stat().st_ino  # or a sweep has removed the one that we locked
    except (BlockingIOError, FileNotFoundError):
        return False
