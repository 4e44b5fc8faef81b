"""A store that waits out trouble instead of failing, and can say what the trouble is."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage.interface import Listed, Store

T = TypeVar("T")

SLOW_SECONDS = 3.0
FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 2.0


@dataclass(eq=False)
class _Attempt:
    began: float
    error: str | None = None


class PatientStore:
    """Tries each operation until it succeeds or its caller is cancelled.

    After a retry, `create` may find its own earlier write and return False.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._attempts: dict[_Attempt, None] = {}

    def trouble(self) -> str | None:
        now = asyncio.get_running_loop().time()
        for attempt in self._attempts:
            if attempt.error:
                return f"waiting for the store: {attempt.error}"
            if now - attempt.began > SLOW_SECONDS:
                return "waiting for the store, which is slow to answer"
        return None

    async def create(self, key: str, data: bytes) -> bool:
        return await self._insist(lambda: self._store.create(key, data))

    async def put(self, key: str, data: bytes) -> None:
        await self._insist(lambda: self._store.put(key, data))

    async def get(self, key: str) -> bytes | None:
        return await self._insist(lambda: self._store.get(key))

    async def exists(self, key: str) -> bool:
        return await self._insist(lambda: self._store.exists(key))

    async def keys(self, folder: str, after: str | None = None) -> list[Listed]:
        return await self._insist(lambda: self._store.keys(folder, after))

    async def folders(self, folder: str) -> list[str]:
        return await self._insist(lambda: self._store.folders(folder))

    async def delete(self, keys: list[str]) -> None:
        await self._insist(lambda: self._store.delete(keys))

    async def _insist(self, operation: Callable[[], Awaitable[T]]) -> T:
        attempt = _Attempt(asyncio.get_running_loop().time())
        self._attempts[attempt] = None
        pause = FIRST_RETRY_SECONDS
        try:
            while True:
                try:
                    return await operation()
                except StoreUnavailable as error:
                    attempt.error = str(error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_RETRY_SECONDS)
        finally:
            del self._attempts[attempt]
