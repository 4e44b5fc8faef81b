"""Store large values as blobs, once for each swarm, under the hash of their content."""

from __future__ import annotations

import hashlib

from shoal.runtime.base.values import INLINE_BYTES, Value
from shoal.runtime.packing import Packed
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.interface import Store


class Blobs:
    """Writes blobs to one swarm's folder, and reads them from any, since a fork refers to its source's blobs."""

    def __init__(self, store: Store, swarm: str) -> None:
        self._store = store
        self._swarm = swarm

    async def write(self, data: bytes) -> str:
        """Store the data and return its key."""
        key = layout.blob(self._swarm, hashlib.sha256(data).hexdigest())
        await self._store.put(key, envelope.seal(data))
        return key

    async def read(self, key: str) -> bytes:
        return envelope.unseal(key, await self._store.get(key))[1]

    async def save(self, packed: Packed) -> Value:
        """Return a Value that holds small data inline, or that refers to a blob for larger data."""
        if len(packed.data) <= INLINE_BYTES:
            return Value.from_packed(packed)
        return Value(kind=packed.kind, blob=await self.write(packed.data))

    async def load(self, value: Value) -> Packed:
        return value.to_packed() if value.blob is None else Packed(value.kind, await self.read(value.blob))

    async def save_text(self, text: str) -> Value:
        return await self.save(Packed("text", text.encode()))

    async def load_text(self, value: Value) -> str:
        return (await self.load(value)).data.decode()

    async def load_lossy_text(self, value: Value) -> str:
        """Load a value of any kind as text, replacing bytes that are not UTF-8."""
        return (await self.load(value)).data.decode(errors="replace")
