"""A store that retries through an outage instead of failing, and reports what it is waiting for."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shoal.runtime.base.metrics import Counts
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage.interface import ListedObject, Store

T = TypeVar("T")

FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 2.0


class RetryingStore:
    """Tries each operation until it succeeds or its caller is cancelled.

    After a retry, `create` may find its own earlier write and return False. Each attempt is counted in `counts`.
    """

    def __init__(self, store: Store, waits: Waits, counts: Counts | None = None) -> None:
        self._store = store
        self._waits = waits
        self._counts = Counts() if counts is None else counts

    async def create(self, key: str, data: bytes) -> bool:
        return await self._retry("write", lambda: self._store.create(key, data))

    async def put(self, key: str, data: bytes) -> None:
        await self._retry("write", lambda: self._store.put(key, data))

    async def get(self, key: str) -> bytes | None:
        return await self._retry("read", lambda: self._store.get(key))

    async def exists(self, key: str) -> bool:
        return await self._retry("read", lambda: self._store.exists(key))

    async def keys(self, folder: str, after: str | None = None) -> list[ListedObject]:
        return await self._retry("list", lambda: self._store.keys(folder, after))

    async def folders(self, folder: str) -> list[str]:
        return await self._retry("list", lambda: self._store.folders(folder))

    async def delete(self, keys: list[str]) -> None:
        await self._retry("delete", lambda: self._store.delete(keys))

    async def _retry(self, kind: str, operation: Callable[[], Awaitable[T]]) -> T:
        delay, clock = FIRST_RETRY_SECONDS, asyncio.get_running_loop().time
        with self._waits.on("waiting for the store, which is slow to answer", is_store=True) as wait:
            while True:
                began = clock()
                try:
                    result = await operation()
                except StoreUnavailable as error:
                    self._counts.add("store_errors", kind)
                    wait.failed(f"waiting for the store: {error}")
                else:
                    self._counts.observe("store_seconds", kind, clock() - began)
                    return result
                await asyncio.sleep(delay)
                delay = min(2 * delay, LONGEST_RETRY_SECONDS)
