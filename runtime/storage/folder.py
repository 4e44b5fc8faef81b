"""A store in a local folder."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError
from obstore.store import LocalStore

from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.interface import Listed, translated

T = TypeVar("T")


class FolderStore:
    """obstore never calls fsync, so each object is written aside, synced, then moved in."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        with translated():
            self._objects = LocalStore(root)

    @staticmethod
    def initialise(root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (root / layout.MARKER).exists():
            FolderStore(root)._write(layout.MARKER, envelope.seal(b""), overwrite=False)
            _sync(str(root.parent))

    async def create(self, key: str, data: bytes) -> bool:
        return await self._run(lambda: self._write(key, data, overwrite=False))

    async def put(self, key: str, data: bytes) -> None:
        await self._run(lambda: self._write(key, data, overwrite=True))

    async def get(self, key: str) -> bytes | None:
        return await self._run(lambda: self._read(key))

    async def exists(self, key: str) -> bool:
        return await self._run(lambda: os.path.exists(f"{self._root}/{key}"))

    async def keys(self, folder: str, after: str | None = None) -> list[Listed]:
        return await self._run(
            lambda: Listed.in_order(self._objects.list(folder, offset=after, chunk_size=5000).collect())
        )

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

        await self._run(remove)

    async def _run(self, operation: Callable[[], T]) -> T:
        def guarded() -> T:
            # On an unmounted disk, reads would find nothing and writes would start a second store.
            if not os.path.exists(f"{self._root}/{layout.MARKER}"):
                raise StoreUnavailable(f"{self._root}/{layout.MARKER} is gone")
            with translated():
                return operation()

        return await asyncio.to_thread(guarded)

    def _read(self, key: str) -> bytes | None:
        try:
            return self._objects.get(key).bytes().to_bytes()
        except FileNotFoundError:
            return None

    def _write(self, key: str, data: bytes, *, overwrite: bool) -> bool:
        aside = layout.temporary(secrets.token_hex(8))
        folders = [os.path.dirname(f"{self._root}/{key}")]
        while not os.path.isdir(folders[-1]):
            folders.append(os.path.dirname(folders[-1]))
        written = False
        try:
            self._objects.put(aside, data, use_multipart=False)
            _sync(f"{self._root}/{aside}")
            self._objects.rename(aside, key, overwrite=overwrite)
            written = True
        except AlreadyExistsError:
            pass  # perhaps our own earlier attempt, so its folder is synced all the same
        finally:
            if not written:
                with contextlib.suppress(OSError):
                    os.unlink(f"{self._root}/{aside}")
        for folder in folders:
            _sync(folder)
        return written


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
