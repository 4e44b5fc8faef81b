"""A bucket's address and credentials, and the cache in which each process keeps them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from shoal.runtime.errors import StoreUnavailable

EARLY_RENEWAL_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class BucketAccess:
    """What a process needs to use a bucket. It is passed between processes, and never stored."""

    address: dict[str, str]
    """obstore's options that say where the bucket is, such as its region and endpoint."""
    credentials: dict[str, str] | None = field(repr=False)
    """The fields that obstore expects from a credential provider. With None, obstore finds credentials by itself."""
    advice: str
    """What the user can do if the store refuses the credentials."""
    expires_at: float | None = None
    renew_at: float | None = None
    certificates: str | None = field(default=None, repr=False)
    """More certificate authorities to trust, as PEM text."""

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    @property
    def is_due(self) -> bool:
        return self.renew_at is not None and time.time() >= self.renew_at

    @property
    def may_have_expired(self) -> bool:
        """Whether the credentials could be the cause of any failure. S3 reports an expired token as a bad request."""
        if self.credentials is None or self.is_due:
            return True
        return self.expires_at is None and not {"token", "sas_token"}.isdisjoint(self.credentials)


FetchAccess = Callable[[BucketAccess | None], Awaitable[BucketAccess]]
"""Returns the current access, given the one that the store has just refused, if any. Raises StoreUnavailable."""


class AccessCache:
    """Fetches an access once for all its callers. While the old one is valid, a renewal delays none of them."""

    def __init__(self, fetch: FetchAccess, access: BucketAccess | None = None) -> None:
        self._fetch = fetch
        self._access = access
        self._fetching: asyncio.Task[BucketAccess | StoreUnavailable] | None = None
        self._next_early_renewal = 0.0

    async def get(self, refused: BucketAccess | None = None) -> BucketAccess:
        """Return the current access. It has the same credentials as `refused` if there are no others."""
        access = self._access
        is_refused = access and refused and access.credentials == refused.credentials
        if access and not is_refused and not access.has_expired:
            if access.is_due and time.monotonic() >= self._next_early_renewal:
                self._next_early_renewal = time.monotonic() + EARLY_RENEWAL_INTERVAL_SECONDS
                self._start_fetching(None)
            return access
        outcome = await asyncio.shield(self._start_fetching(refused))
        if isinstance(outcome, StoreUnavailable):
            raise StoreUnavailable(str(outcome))
        return outcome

    def _start_fetching(self, refused: BucketAccess | None) -> asyncio.Task[BucketAccess | StoreUnavailable]:
        async def fetch() -> BucketAccess | StoreUnavailable:
            try:
                self._access = await self._fetch(refused)
            except StoreUnavailable as error:
                return error  # nobody awaits an early renewal, so it must not raise
            return self._access

        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(fetch())
        return self._fetching
