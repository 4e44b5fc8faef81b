"""A store in a local folder."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import functools
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from obstore.store import LocalStore

from shoal.runtime.base import durable
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import envelope, layout, reserve
from shoal.runtime.storage.interface import ListedObject, as_store_unavailable

T = TypeVar("T")


class FolderStore:
    """A Store whose objects are files.

    obstore reads, lists and deletes them. It never calls fsync, so this class does the writing: it writes a temporary
    file, syncs it and links it into place.
    """

    def __init__(self, root: Path, uses_reserve: bool = False) -> None:
        self._root = str(root)
        self._reserve = f"{root}/{layout.RESERVE}" if uses_reserve else None

    @functools.cached_property
    def _objects(self) -> LocalStore:
        """The folder is opened at first use, so that a missing folder can be waited for like any other outage."""
        return LocalStore(self._root)

    @staticmethod
    def initialise(root: Path) -> None:
        """Create the folder and the marker file that identifies it as a store."""
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (root / layout.MARKER).exists():
            FolderStore(root)._write(layout.MARKER, envelope.seal(b""), overwrite=False)
            durable.sync_path(str(root.parent))

    async def create(self, key: str, data: bytes) -> bool:
        return await self._run(lambda: self._write(key, data, overwrite=False))

    async def put(self, key: str, data: bytes) -> None:
        await self._run(lambda: self._touch_if_equal(key, data) or self._write(key, data, overwrite=True))

    def _touch_if_equal(self, key: str, data: bytes) -> bool:
        """Keep an equal file, and only reset the age that garbage collection looks at. A damaged one is not equal."""
        path = f"{self._root}/{key}"
        with contextlib.suppress(OSError):  # it is missing, or belongs to another account
            if os.path.getsize(path) == len(data) and Path(path).read_bytes() == data:
                os.utime(path)
                durable.sync_path(os.path.dirname(path))  # its writer may not have done so yet
                return True
        return False

    async def get(self, key: str) -> bytes | None:
        return await self._run(lambda: self._read(key))

    async def exists(self, key: str) -> bool:
        return await self._run(lambda: os.path.exists(f"{self._root}/{key}"))

    async def keys(self, folder: str, after: str | None = None) -> list[ListedObject]:
        if after:
            return await self._run(lambda: self._keys_after(folder, after))
        return await self._run(lambda: ListedObject.in_order(self._objects.list(folder, chunk_size=5000).collect()))

    def _keys_after(self, folder: str, after: str) -> list[ListedObject]:
        """List the keys after `after` directly. obstore would stat every file of a long log to find the last few."""
        with contextlib.suppress(FileNotFoundError):
            keys = sorted(key for name in os.listdir(f"{self._root}/{folder}") if (key := f"{folder}/{name}") > after)
            found = ((key, os.stat(f"{self._root}/{key}")) for key in keys)
            return [ListedObject(key, status.st_size, status.st_mtime) for key, status in found]
        return []

    async def folders(self, folder: str) -> list[str]:
        found = await self._run(lambda: self._objects.list_with_delimiter(folder))
        return sorted(prefix.rpartition("/")[2] for prefix in found["common_prefixes"])

    async def delete(self, keys: list[str]) -> None:
        def remove() -> None:
            for key in keys:
                with contextlib.suppress(FileNotFoundError):
                    self._objects.delete(key)
            for folder in {os.path.dirname(key) for key in keys if key.startswith(layout.SWARMS)}:
                with contextlib.suppress(OSError):  # stops at the first folder that is not empty
                    os.removedirs(f"{self._root}/{folder}")
            if self._reserve:
                reserve.fill(self._reserve)

        await self._run(remove)

    async def _run(self, operation: Callable[[], T]) -> T:
        """Run a file operation in a thread, after checking that the store is still there."""

        def guarded() -> T:
            # On an unmounted disk, reads would find nothing and writes would start a second store.
            if not os.path.exists(f"{self._root}/{layout.MARKER}"):
                raise StoreUnavailable(f"{self._root}/{layout.MARKER} is gone")
            with as_store_unavailable():
                return operation()

        return await asyncio.to_thread(guarded)

    def _read(self, key: str) -> bytes | None:
        try:
            return self._objects.get(key).bytes().to_bytes()
        except FileNotFoundError:
            return None

    def _write(self, key: str, data: bytes, *, overwrite: bool) -> bool:
        """Write an object durably. On a full disk, take space from the reserve if this store may use it."""
        while True:
            try:
                return self._write_once(key, data, overwrite)
            except OSError as error:
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not (is_full and self._reserve and reserve.release(self._reserve, len(data))):
                    raise OSError(error.errno, error.strerror, self._root) from None  # hide the temporary name

    def _write_once(self, key: str, data: bytes, overwrite: bool) -> bool:
        temporary, path = f"{self._root}/{layout.temporary(secrets.token_hex(8))}", f"{self._root}/{key}"
        changed = [*_make_folders(os.path.dirname(path)), os.path.dirname(path)]
        _make_folders(os.path.dirname(temporary))
        written = True
        try:
            with open(temporary, "xb") as file:
                file.write(data)
                file.flush()
                durable.sync(file.fileno())
            (os.replace if overwrite else os.link)(temporary, path)
        except FileExistsError:
            written = False  # it may be from our own earlier attempt, so its folder is still synced
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)
        for folder in changed:
            durable.sync_path(folder)
        return written


def _make_folders(folder: str) -> list[str]:
    """Create a folder and any missing parents. Returns the folders that gained an entry, which need syncing."""
    if os.path.isdir(folder):
        return []
    changed = [*_make_folders(os.path.dirname(folder)), os.path.dirname(folder)]
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    return changed
