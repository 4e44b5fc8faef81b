"""Keep a daemon from starting on a store whose daemon is still running.

One object in the store names the running daemon. A daemon that wants to start marks that object with a request for an
answer, and the running daemon answers by writing it again. So an idle daemon writes nothing, and no clocks are
compared. This only prevents accidents. It is the fencing of logs that keeps two daemons from corrupting a store.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

from shoal.runtime.base.tasks import cancel
from shoal.runtime.base.waits import Waits
from shoal.runtime.config.home import Home
from shoal.runtime.errors import Damaged, StoreUnavailable, UsageError
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.retrying import RetryingStore

logger = logging.getLogger("shoal.daemon")

POLL_SECONDS = 2.0
"""How often the running daemon looks for a request."""
ANSWER_SECONDS = 10.0
"""A daemon that has not answered for this long is taken to be dead."""
ANSWER_POLL_SECONDS = 0.25
RELEASE_SECONDS = 2.0


@dataclass(frozen=True)
class DaemonRecord:
    """The stored object. The home folder keeps a copy of `id`, by which a restarted daemon knows its own record."""

    id: str
    home: str
    host: str
    wants_answer: bool = False

    @property
    def where(self) -> str:
        return f"{self.home} on {self.host}"


class StoreInUse(UsageError):
    """Another daemon is running on the store."""


@contextlib.asynccontextmanager
async def claim_store(store: Store, home: Home, waits: Waits, *, take_over: bool) -> AsyncIterator[None]:
    """Name this daemon in the store for the duration of the block. The caller must hold the home's lock.

    Raises StoreInUse if another daemon answers, unless `take_over` is true.
    """
    retrying = RetryingStore(store, waits)
    found = await _read(retrying)
    if found and _is_from_home(found, home):  # that daemon held the lock that we now hold, so it is dead
        own = DaemonRecord(found.id, str(home.path), socket.gethostname())
    else:
        if found and not take_over:
            await _refuse_if_running(retrying, found, waits)
        own = DaemonRecord(secrets.token_hex(8), str(home.path), socket.gethostname())
        with contextlib.suppress(OSError):  # on a full disk, the only cost is a wait after the next crash
            home.daemon_id.write_text(own.id)
    if own != found:
        with contextlib.suppress(StoreUnavailable):  # a daemon must start on a full disk, for `shoal rm` to work
            await _write(store, own)
    answering = asyncio.create_task(_answer_requests(store, own))
    try:
        yield
    finally:
        await cancel(answering)
        with contextlib.suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(RELEASE_SECONDS):
                if (found := await _read(store)) and found.id == own.id:
                    await store.delete([layout.DAEMON])


def _is_from_home(record: DaemonRecord, home: Home) -> bool:
    """A path alone does not identify a home, as other machines have the same. Nor does the id, as homes get copied."""
    with contextlib.suppress(OSError):
        return record.home == str(home.path) and home.daemon_id.read_bytes() == record.id.encode()
    return False


async def _refuse_if_running(store: Store, record: DaemonRecord, waits: Waits) -> None:
    with waits.on(f"waiting up to {ANSWER_SECONDS:.0f} s for an answer from the store's last daemon ({record.where})"):
        await _write(store, dataclasses.replace(record, wants_answer=True))
        for _ in range(round(ANSWER_SECONDS / ANSWER_POLL_SECONDS)):
            await asyncio.sleep(ANSWER_POLL_SECONDS)
            if (found := await _read(store)) is None:  # it has stopped
                return
            if not found.wants_answer:
                raise StoreInUse(f"another daemon ({found.where}) is running on the store")
    logger.warning("taking over the store, as its last daemon (%s) does not answer", record.where)


async def _answer_requests(store: Store, own: DaemonRecord) -> None:
    """Also restore a missing record. One that names another daemon is left, as that daemon is taking over."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        with contextlib.suppress(StoreUnavailable):
            if (found := await _read(store)) is None or found.wants_answer:
                await _write(store, own)


async def _read(store: Store) -> DaemonRecord | None:
    """Return None if the record is missing or damaged."""
    try:
        fields = json.loads(envelope.unseal(layout.DAEMON, await store.get(layout.DAEMON))[1])
    except Damaged:
        return None
    return DaemonRecord(fields["id"], fields["home"], fields["host"], fields["wants_answer"])


async def _write(store: Store, record: DaemonRecord) -> None:
    await store.put(layout.DAEMON, envelope.seal(json.dumps(dataclasses.asdict(record)).encode()))
