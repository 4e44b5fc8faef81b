"""The object store, on obstore."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import unquote, urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore

from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.storage import envelope, layout
from shoal.runtime.text import one_line

T = TypeVar("T")


@dataclass(frozen=True)
class Listed:
    key: str
    size: int
    modified: float


class Store(Protocol):
    """A write is durable when it returns. Every method may raise StoreUnavailable."""

    async def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it was."""

    async def put(self, key: str, data: bytes) -> None: ...

    async def get(self, key: str) -> bytes | None: ...

    async def keys(self, folder: str, after: str | None = None) -> list[Listed]:
        """Everything under a folder, in order."""

    async def folders(self, folder: str) -> list[str]:
        """The names of the folders directly under one."""

    async def delete(self, keys: list[str]) -> None: ...


def open_store(url: str) -> Store:
    parts = urlsplit(url)
    if parts.scheme == "file":
        return FolderStore(Path(unquote(parts.path)))
    raise UsageError(f"the store {url} is not supported; set SHOAL_STORE to a folder or a file:// URL")


async def prepare_store(url: str) -> Store:
    """Open a store, creating it if it is new, and prove that it can be written."""
    try:
        if url.startswith("file:"):
            FolderStore.initialise(Path(unquote(urlsplit(url).path)))
        store = open_store(url)
        envelope.unseal(layout.MARKER, await store.get(layout.MARKER))
        probe = layout.temporary(secrets.token_hex(8))
        await store.create(probe, b"")
        await store.delete([probe])
    except (OSError, StoreUnavailable) as error:
        raise UsageError(f"cannot write to the store {url} ({error}); fix that, or set SHOAL_STORE") from None
    return store


class FolderStore:
    """A local folder. obstore never calls fsync, so each object is written aside, synced, then moved in."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        with self._translated():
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

    async def keys(self, folder: str, after: str | None = None) -> list[Listed]:
        def listing() -> list[Listed]:
            found = self._objects.list(folder, offset=after, chunk_size=5000).collect()
            return [Listed(item["path"], item["size"], item["last_modified"].timestamp()) for item in found]

        return sorted(await self._run(listing), key=lambda item: item.key)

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
            with self._translated():
                return operation()

        return await asyncio.to_thread(guarded)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise StoreUnavailable(one_line(str(error).partition("\n\nDebug source")[0])) from error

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
