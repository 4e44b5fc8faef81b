"""Pass the store's credentials from the daemon, through the supervisor's actor, to the actors on every node.

The daemon is Ray's driver, which no actor can call. So it keeps a call open that returns the next request.
"""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

from shoal.actors import calls
from shoal.runtime.base.tasks import Signal
from shoal.runtime.errors import StoreUnavailable, Unreachable
from shoal.runtime.storage.bucket_access import AccessCache, BucketAccess, FetchAccess
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.store import open_store

ANSWER_SECONDS = 60.0
SUPERVISOR_RETRY_SECONDS = 10.0


class AccessRelay:
    """This is served even while the supervisor is starting, since it needs the store to start."""

    def __init__(self) -> None:
        self._cache = AccessCache(self._ask_daemon)
        self._refused: BucketAccess | None = None
        self._answer: asyncio.Future[BucketAccess | str] | None = None
        self._asked = Signal()

    async def get(self, refused: BucketAccess | None) -> BucketAccess:
        return await self._cache.get(refused)

    async def _ask_daemon(self, refused: BucketAccess | None) -> BucketAccess:
        self._refused, self._answer = refused, asyncio.get_running_loop().create_future()
        self._asked.notify()
        try:
            answer = await asyncio.wait_for(self._answer, ANSWER_SECONDS)
        except TimeoutError:
            answer = f"the daemon has not found the store's credentials within {ANSWER_SECONDS:.0f} s"
        if isinstance(answer, str):
            raise StoreUnavailable(answer)
        return answer

    # For the daemon

    async def next_request(self) -> BucketAccess | None:
        """Wait until an actor needs credentials, and return the ones that the store refused, if any."""
        await self._asked.until(lambda: self._answer and not self._answer.done())
        return self._refused

    async def answer(self, access_or_problem: BucketAccess | str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(access_or_problem)


async def answer_requests(supervisor: Any, fetch: FetchAccess) -> None:
    """Serve the relay of each supervisor in turn. The daemon runs this until it stops."""
    relay = calls.service_proxy(AccessRelay, supervisor, SUPERVISOR_RETRY_SECONDS)
    while True:
        with contextlib.suppress(Unreachable):
            try:
                await relay.answer(await fetch(await relay.next_request()))
            except StoreUnavailable as error:
                await relay.answer(str(error))


def open_store_in_actor(url: str, supervisor: Any, *, uses_reserve: bool = False) -> Store:
    """Open the store with this node's own keys, or with the daemon's if it has none or they are refused."""
    relay = calls.service_proxy(AccessRelay, supervisor, SUPERVISOR_RETRY_SECONDS)

    async def fetch(refused: BucketAccess | None) -> BucketAccess:
        try:
            return await relay.get(refused)
        except Unreachable as error:
            raise StoreUnavailable(f"cannot get its credentials, as {error}") from None

    return open_store(url, fetch, uses_reserve=uses_reserve)
