"""Test the store with small objects: whether it can be written to, and whether another process sees the same one."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from shoal.runtime.base.metrics import Counts
from shoal.runtime.errors import ShoalError
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store

ANSWER_SECONDS = 3.0
"""How long the store or the supervisor may take to answer a health check."""
REUSE_SECONDS = 5.0


@contextlib.asynccontextmanager
async def random_object(store: Store) -> AsyncIterator[tuple[str, bytes]]:
    """Store an object for another process to look for, and yield its key and data. An error leaves it for `gc`."""
    key, data = layout.temporary(secrets.token_hex(8)), secrets.token_bytes(16)
    await store.put(key, data)
    yield key, data
    await store.delete([key])


class StoreProbe:
    """Writes one small object when it is asked, and reuses the outcome for a few seconds however often it is asked."""

    def __init__(self, store: Store, counts: Counts) -> None:
        self._store = store
        self._counts = counts
        self._key = layout.temporary(f"health-{secrets.token_hex(8)}")
        self._write: asyncio.Task[str | None] | None = None
        self._began = self._ended = 0.0

    async def problem(self) -> str | None:
        """Return why the store cannot be written to, or None. A write that hangs is not followed by another."""
        now = asyncio.get_running_loop().time()
        if self._write is None or (self._write.done() and now - self._ended >= REUSE_SECONDS):
            self._write, self._began = asyncio.create_task(self._try_to_write()), now
        write = self._write
        await asyncio.wait([write], timeout=max(0, self._began + ANSWER_SECONDS - now))
        if write.done():
            return write.result()
        return f"a write to the store has not finished within {ANSWER_SECONDS:.0f} s"

    async def _try_to_write(self) -> str | None:
        try:
            await self._store.put(self._key, secrets.token_bytes(16))  # a store may skip a write of equal bytes
        except ShoalError as error:
            self._counts.add("store_errors", "write")
            return f"cannot write to the store: {error}"
        finally:
            self._ended = asyncio.get_running_loop().time()
        self._counts.observe("store_seconds", "write", self._ended - self._began)
        return None
