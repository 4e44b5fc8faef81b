"""Find and renew the store's credentials in the daemon, for every process of its cluster."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import time

from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.storage.bucket import BucketStore
from shoal.runtime.storage.bucket_access import AccessCache, BucketAccess
from shoal.runtime.storage.bucket_client import BucketClient
from shoal.runtime.storage.clouds import Variables
from shoal.runtime.storage.credential_lookup import find_access
from shoal.runtime.storage.permission_check import check_permissions

logger = logging.getLogger(__name__)

LOOKUP_INTERVAL_SECONDS = 5.0
"""The shortest time between two lookups, so that a login that does not work is not run for every request."""
OFFERS_KEPT = 3


class CredentialSource:
    def __init__(self, url: str, variables: Variables, common_variables: Variables) -> None:
        """`variables` are the store's own. The vendor's library also gets `common_variables`, such as PATH."""
        self.variables = variables
        self._url = url
        self._common_variables = common_variables
        self._offers: list[Variables] = []
        self.address: dict[str, str] | None = None
        """The first address that was found. It is kept, because another endpoint or account would be another store."""
        self._outcome: BucketAccess | str = ""
        """The result of the latest lookup, or why it failed."""
        self._next_lookup = 0.0
        self._cache = AccessCache(self._renew)

    async def get(self, refused: BucketAccess | None = None) -> BucketAccess:
        return await self._cache.get(refused)

    def offer(self, variables: Variables) -> None:
        """Keep a command's variables for when the current ones stop working. They may be meant for another account."""
        if variables and variables != self.variables:
            self._offers = [variables, *(offer for offer in self._offers if offer != variables)][:OFFERS_KEPT]
        self._next_lookup = 0.0  # the user may also have just logged in again

    async def _renew(self, refused: BucketAccess | None) -> BucketAccess:
        if time.monotonic() >= self._next_lookup:
            self._next_lookup = float("inf")  # an offer during the lookup sets it back
            try:
                self._outcome = await self._find_best(was_refused=refused is not None)
            except StoreUnavailable as error:
                if self.address is not None and str(error) != self._outcome:
                    logger.warning("cannot renew the store's credentials: %s", error)
                self._outcome = str(error)
            finally:
                self._next_lookup = min(self._next_lookup, time.monotonic() + LOOKUP_INTERVAL_SECONDS)
        if isinstance(self._outcome, str):
            raise StoreUnavailable(self._outcome)
        return self._outcome

    async def _find_best(self, was_refused: bool) -> BucketAccess:
        try:
            access = await self._find(self.variables)
        except StoreUnavailable:
            if offered := await self._take_offer():
                return offered
            raise
        if was_refused and self._offers and not await self._works(access):
            return await self._take_offer() or access
        return access

    async def _take_offer(self) -> BucketAccess | None:
        """Change to the newest offered variables whose credentials have every permission."""
        for variables in self._offers:
            with contextlib.suppress(StoreUnavailable):
                if await self._works(access := await self._find(variables)):
                    logger.info("the store's credentials now come from the variables of a later command")
                    self.variables, self._offers = variables, [offer for offer in self._offers if offer != variables]
                    return access
        return None

    async def _find(self, variables: Variables) -> BucketAccess:
        access = await asyncio.to_thread(find_access, self._url, {**self._common_variables, **variables})
        if self.address is None:
            self.address = access.address
        return dataclasses.replace(access, address=self.address)

    async def _works(self, access: BucketAccess) -> bool:
        async def unchanged(_: BucketAccess | None) -> BucketAccess:
            return access

        try:
            await check_permissions(BucketStore(BucketClient(self._url, unchanged, access)), self._url)
        except (StoreUnavailable, UsageError):
            return False
        return True
