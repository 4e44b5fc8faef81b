"""A store in S3, Google Cloud Storage or Azure."""

from __future__ import annotations

import asyncio
import contextlib
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError, PreconditionError
from obstore.store import ObjectStore

from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import layout
from shoal.runtime.storage.bucket_client import BucketClient
from shoal.runtime.storage.interface import ListedObject

T = TypeVar("T")

RECENT_SECONDS = 600
"""An equal object that is older than this is written again, to reset the age that garbage collection looks at.

This must be well below the age at which garbage may be deleted."""
RECENT_KEYS_KEPT = 1000
MULTIPART_BYTES = 5 * 2**20
"""obstore uploads a larger object in parts, but not if the write is conditional."""


class BucketStore:
    """A Store at an s3://, gs:// or az:// URL."""

    def __init__(self, client: BucketClient) -> None:
        self._client = client
        self._written_at: dict[str, float] = {}
        """When some objects that are named by their content were last written, by any process."""
        self._writing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def create(self, key: str, data: bytes) -> bool:
        if await self._try_to_create(key, data):
            return True
        if not await self.exists(key):  # S3 also refuses a write during another one, which may then fail
            raise StoreUnavailable(f"another write to {key} was under way")
        return False

    async def _try_to_create(self, key: str, data: bytes) -> bool:
        async def request(objects: ObjectStore) -> bool:
            with contextlib.suppress(AlreadyExistsError, PreconditionError):
                await objects.put_async(key, data, mode="create")
                return True
            return False

        return await self._client.send(request)

    async def put(self, key: str, data: bytes) -> None:
        """Many agents may store one value at once, and Google Cloud Storage allows one write a second to a name."""
        if layout.is_named_by_content(key):
            async with self._writing.setdefault(key, asyncio.Lock()):
                if not _is_recent(self._written_at.get(key)):
                    self._written_at[key] = await self._put_unless_equal(key, data)
                    if len(self._written_at) > RECENT_KEYS_KEPT:
                        del self._written_at[next(iter(self._written_at))]
        elif layout.is_cached(key):
            await self._put_unless_equal(key, data)
        else:
            await self._overwrite(key, data)

    async def _put_unless_equal(self, key: str, data: bytes) -> float:
        """Return when the stored object was written. The write is tried first, so a new value costs one request."""
        now = time.time()
        if len(data) <= MULTIPART_BYTES and await self._try_to_create(key, data):
            return now
        found = await self._if_found(lambda objects: objects.head_async(key))
        written_at = found["last_modified"].timestamp() if found and found["size"] == len(data) else 0.0
        if _is_recent(written_at) and (layout.is_named_by_content(key) or await self.get(key) == data):
            return min(now, written_at)
        await self._overwrite(key, data)
        return now

    async def _overwrite(self, key: str, data: bytes) -> None:
        await self._client.send(lambda objects: objects.put_async(key, data))

    async def get(self, key: str) -> bytes | None:
        async def request(objects: ObjectStore) -> bytes:
            return (await (await objects.get_async(key)).bytes_async()).to_bytes()

        return await self._if_found(request)

    async def exists(self, key: str) -> bool:
        return await self._if_found(lambda objects: objects.head_async(key)) is not None

    async def keys(self, folder: str, after: str | None = None) -> list[ListedObject]:
        found = await self._client.send(
            lambda objects: objects.list(folder, offset=after, chunk_size=1000).collect_async()
        )
        return ListedObject.in_order(item for item in found if item["path"] > (after or ""))  # Azurite ignores it

    async def folders(self, folder: str) -> list[str]:
        found = await self._client.send(lambda objects: objects.list_with_delimiter_async(folder))
        return sorted(prefix.rpartition("/")[2] for prefix in found["common_prefixes"])

    async def delete(self, keys: list[str]) -> None:
        async def request(objects: ObjectStore) -> bool:
            await objects.delete_async(keys)
            return True

        for key in keys:
            self._written_at.pop(key, None)
        # On Google Cloud Storage and Azure, obstore stops at the first object that is already gone.
        if not await self._if_found(request) and len(keys) > 1:
            await map_concurrently(keys, lambda key: self.delete([key]))

    async def _if_found(self, request: Callable[[ObjectStore], Awaitable[T]]) -> T | None:
        async def or_none(objects: ObjectStore) -> T | None:
            with contextlib.suppress(FileNotFoundError):
                return await request(objects)
            return None

        return await self._client.send(or_none)


def _is_recent(written_at: float | None) -> bool:
    return written_at is not None and time.time() - written_at < RECENT_SECONDS
