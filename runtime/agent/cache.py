"""Handle `rlm.cache`, which stores values that outlive a swarm."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.errors import Damaged, UsageError
from shoal.runtime.packing import Packed
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.interface import Store

MAX_VALUE_BYTES = 2**24


@dataclass
class CacheService:
    """The `on_` methods handle the calls that `protocol/kernel_calls.py` describes. A damaged value is a miss."""

    store: Store
    lease: Lease
    supervisor: SupervisorApi
    is_sandboxed: Callable[[], bool]

    def _key(self, name: str) -> str:
        # Sandboxed agents have a separate cache for each project. Their values are not trusted outside the sandbox, and
        # they must not see those of other projects.
        namespace = self.lease.config.directory if self.is_sandboxed() else ""
        if person := self.lease.config.harness.person:
            namespace = f"{person}:{namespace}"
        return layout.cached(hashlib.sha256(f"{namespace}\0{name}".encode(errors="replace")).hexdigest())

    async def on_get(self, keys: list[str]) -> list[Packed | None]:
        async def read(key: str) -> Packed | None:
            with contextlib.suppress(Damaged):
                header, data = envelope.unseal(key, await self.store.get(key))
                return Packed(header["kind"], data)
            return None

        return await map_concurrently(map(self._key, keys), read)

    async def on_put(self, keys: list[str], values: list[Packed]) -> None:
        if any(len(value.data) > MAX_VALUE_BYTES for value in values):
            raise UsageError(f"a cached value can be {MAX_VALUE_BYTES:,} bytes")
        await self.supervisor.check_epoch(self.lease.agent_epoch)

        async def write(index: int) -> None:
            await self.store.put(self._key(keys[index]), envelope.seal(values[index].data, kind=values[index].kind))

        await map_concurrently(range(len(keys)), write)
