"""Keep the hashes of personal tokens in the store, and in memory so that checking one never waits."""

from __future__ import annotations

import logging
import time

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.config.personal_tokens import token_hash
from shoal.runtime.errors import Damaged, StoreUnavailable, UsageError
from shoal.runtime.protocol.identity import ANONYMOUS, Identity, TokenKind
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.interface import Store

logger = logging.getLogger(__name__)

MAX_TOKENS = 10_000
ID_CHARACTERS = 12


class TokenRecord(Frozen):
    hash: str
    name: str
    kind: TokenKind
    created_at: float

    @property
    def id(self) -> str:
        return self.hash[:ID_CHARACTERS]


class TokenStore:
    """Each token is one object, so a revoked token cannot come back when a damaged log is repaired."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._records: dict[str, TokenRecord] = {}
        self._revoked: set[str] = set()
        """The hashes of tokens that are refused, but that are still in the store."""

    async def load(self) -> None:
        async def read(key: str) -> None:
            try:
                record = TokenRecord.model_validate_json(envelope.unseal(key, await self._store.get(key))[1])
                self._records[record.hash] = record
            except Damaged as error:
                logger.error("a token is refused: %s", error)

        await map_concurrently([item.key for item in await self._store.keys(layout.TOKENS)], read)

    @property
    def records(self) -> list[TokenRecord]:
        return sorted(self._records.values(), key=lambda record: (record.name, record.created_at))

    def identify(self, token: str) -> Identity | None:
        record = self._records.get(token_hash(token))
        return Identity(record.name, record.kind) if record and record.hash not in self._revoked else None

    async def create(self, hash: str, name: str, kind: TokenKind) -> TokenRecord:
        if known := self._records.get(hash):  # the request is a repeat
            return known
        if name == ANONYMOUS:
            raise UsageError(f"the name {ANONYMOUS} is for callers who give none; choose another")
        if other := next((one for one in self._records.values() if one.name == name and one.kind != kind), None):
            raise UsageError(f"{name} has a token of the kind {other.kind}; revoke that first, or choose another name")
        if len(self._records) >= MAX_TOKENS:
            raise UsageError(f"there are {MAX_TOKENS:,} tokens already; revoke some")
        record = TokenRecord(hash=hash, name=name, kind=kind, created_at=time.time())
        await self._store.put(layout.token(hash), envelope.seal(record.model_dump_json().encode()))
        self._records[hash] = record
        return record

    def refuse(self, reference: str) -> list[TokenRecord]:
        """Refuse from now on the token with this id, or all those with this name. Pass the result to `delete`."""
        found = [record for record in self.records if reference in (record.id, record.name)]
        self._revoked.update(record.hash for record in found)
        return found

    async def delete(self, records: list[TokenRecord]) -> None:
        try:
            await self._store.delete([layout.token(record.hash) for record in records])
        except StoreUnavailable as error:
            raise StoreUnavailable(
                f"the token is refused, but would work after a restart, as the store failed ({error}); revoke it again"
            ) from None
        for record in records:
            self._records.pop(record.hash, None)
            self._revoked.discard(record.hash)
