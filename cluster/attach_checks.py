"""Check that a Ray cluster which someone else started can run the supervisor.

Ray's workers get the environment of `ray start`, and not that of `shoal cluster attach`. So they may lack Shoal, or
a proxy for the store, although the daemon has both.
"""

from __future__ import annotations

import asyncio

from shoal.actors.calls import NotStarted
from shoal.actors.supervisor import SupervisorActor
from shoal.runtime.errors import Unreachable, UsageError
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.probe import random_object

WORKER_SECONDS = 60.0
STORE_SECONDS = 8.0


async def check_attached_node(supervisor: SupervisorActor, store: Store, url: str) -> str:
    """Return the path of the supervisor's log file. Raises UsageError if it cannot start, or cannot use the store."""
    try:
        log_file = await asyncio.wait_for(supervisor.log_file(), WORKER_SECONDS)
    except NotStarted:
        raise UsageError(
            "Ray's workers on this machine cannot load Shoal; install this version in the Python that runs "
            "`ray start`, and check that its account can write to its home folder"
        ) from None
    except (Unreachable, TimeoutError) as error:
        why = str(error) or f"none started within {WORKER_SECONDS:.0f} s"
        raise UsageError(f"Ray has no worker for the supervisor on this machine ({why}); see Ray's logs") from None
    async with random_object(store) as (key, data):
        try:
            problem = await asyncio.wait_for(supervisor.check_store(key, data), STORE_SECONDS)
        except TimeoutError:
            problem = f"it did not answer within {STORE_SECONDS:.0f} s"
    if problem:
        raise UsageError(f"this command can use the store {url}, but Ray's workers cannot ({problem}); {_advice(url)}")
    return log_file


def _advice(url: str) -> str:
    if url.startswith("file:"):
        return "use a folder that the account of `ray start` can write to on every node, or a store such as s3://"
    return (
        "they get its credentials from this daemon, but not this shell's proxy variables or SSL_CERT_FILE, "
        "so set those for `ray start` on every node, and restart Ray"
    )
