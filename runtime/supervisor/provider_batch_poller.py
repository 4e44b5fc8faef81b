"""Ask providers about the batches of chunks, which are unloaded while they wait.

The poller records that a batch has ended, which loads its chunk again. It also cancels the batch of a chunk that was
stopped, and looks for a batch whose chunk crashed or lost the connection while sending it.
"""

from __future__ import annotations

import asyncio
import logging
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal.runtime.base.tasks import Clock, Tasks
from shoal.runtime.errors import UsageError
from shoal.runtime.models.batch_api import REQUEST_SECONDS, BatchApi
from shoal.runtime.models.failures import CallFailed, TransientFailure
from shoal.runtime.models.provider_batches import batch_api_for
from shoal.runtime.protocol.provider_batches import ProviderBatch, pause_for
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.swarm import events, provider_batches
from shoal.runtime.swarm.records import AgentRecord

logger = logging.getLogger(__name__)

POLLS_AT_ONCE = 8
POLLS_PER_SECOND = 5
"""The rate for all of a swarm's batches together."""
LONGEST_INTERVAL_SECONDS = 300.0
INTERVAL_SHARE_OF_AGE = 0.2
MAX_FAILURES = 25
OVERDUE_SECONDS = 3 * 86_400
ARRIVAL_SECONDS = REQUEST_SECONDS + 60
"""A batch that is not listed this long after its sender has gone never reached the provider."""
CLOCK_MARGIN_SECONDS = 600.0


@dataclass
class _Polling:
    """What the poller remembers about one batch. It is safe to lose."""

    began: float
    due: float = 0.0
    was_held: bool = False
    failures: int = 0
    ruled_out: set[str] = field(default_factory=set)
    """The ids of the listed batches that have another label."""
    candidates: set[str] | None = None
    """The ids of the listed batches that could be this one, once no more can arrive."""


class ProviderBatchPoller:
    def __init__(
        self, placements: Mapping[str, Placement], clock: Clock, tasks: Tasks, release: Callable[[LoadedSwarm], None]
    ) -> None:
        self._placements = placements
        self._clock = clock
        self._tasks = tasks
        self._release = release
        self._pollings: weakref.WeakKeyDictionary[LoadedSwarm, dict[str, _Polling]] = weakref.WeakKeyDictionary()
        self._semaphore = asyncio.Semaphore(POLLS_AT_ONCE)

    def tick(self, swarm: LoadedSwarm) -> None:
        """Start the polls that are due, and wake one deferred chunk if there may be room for it."""
        state, now = swarm.state, self._clock()
        if not state.batching or swarm.lacks_credentials:
            return
        known, current = self._pollings.get(swarm, {}), {}
        for chunk in state.batching.values():
            if (batch := chunk.provider_batch) and chunk.needs_polling and not self._is_sending(chunk, batch):
                polling = current[batch.label] = known.get(batch.label) or _Polling(now)
                was_just_stopped = chunk.held and not polling.was_held and polling.due != math.inf
                if polling.due <= now or was_just_stopped:
                    polling.due, polling.was_held = math.inf, chunk.held
                    swarm.ref_count += 1
                    self._tasks.spawn(self._run(swarm, chunk, batch, polling))
        self._pollings[swarm] = current
        if not state.pause and (deferred := provider_batches.next_to_wake(state)):
            swarm.decide(lambda rules: rules.emit(events.ChunkDeferred(agent=deferred.id, behind=0)))

    def _is_sending(self, chunk: AgentRecord, batch: ProviderBatch) -> bool:
        placement = self._placements.get(chunk.id)
        return placement is not None and placement.agent_epoch.epoch == batch.epoch

    async def _run(self, swarm: LoadedSwarm, chunk: AgentRecord, batch: ProviderBatch, polling: _Polling) -> None:
        """Poll once. A failure that will not pass by itself pauses the swarm, and polling goes on."""
        with swarm.containing_errors():
            try:
                assert swarm.credentials is not None
                keys, environment = swarm.credentials.keys, swarm.credentials.full_environment
                api = batch_api_for(swarm.state.model_of(chunk), keys, environment)
                async with self._semaphore:
                    if batch.id:
                        changes = await self._check(api, chunk, batch, batch.id)
                    else:
                        changes = await self._search(api, swarm, batch, polling)
            except (CallFailed, UsageError) as failure:
                polling.failures += 1
                logger.warning("cannot check the provider batch of %s: %s", chunk.path, failure)
                if not chunk.held and (polling.failures >= MAX_FAILURES or not isinstance(failure, TransientFailure)):
                    polling.failures, pause = 0, pause_for(failure, f"the provider batch of {chunk.path} is unresolved")
                    swarm.decide(lambda rules: rules.pause(pause))
            else:
                polling.failures = 0
                if changes:
                    polling.was_held = False  # a batch that has just been found may have to be cancelled at once
                    await swarm.commit(lambda rules: provider_batches.update(rules, chunk, batch.label, **changes))
        now = self._clock()
        interval = min((now - batch.since) * INTERVAL_SHARE_OF_AGE, LONGEST_INTERVAL_SECONDS)
        polling.due = now + max(interval, len(swarm.state.batching) / POLLS_PER_SECOND)
        self._release(swarm)

    async def _check(self, api: BatchApi, chunk: AgentRecord, batch: ProviderBatch, id: str) -> dict[str, Any]:
        """Return the changes to the record of a batch that is known to have been sent."""
        if (await api.status(id)).has_ended:
            return {"stage": "ended"}
        if chunk.held and not batch.is_cancelled:
            await api.cancel(id)
            return {"is_cancelled": True}
        if self._clock() - batch.since > OVERDUE_SECONDS:
            raise CallFailed(f"{id} has not ended after three days; ask the provider about it")
        return {}

    async def _search(
        self, api: BatchApi, swarm: LoadedSwarm, batch: ProviderBatch, polling: _Polling
    ) -> dict[str, Any]:
        """Return the changes to the record of a batch that may or may not have been sent.

        Only its label identifies it. Where labels are in the results, each batch of the same size that was created at
        about the same time has to end before it can be ruled out.
        """
        now = self._clock()
        listed = await api.recent(now - batch.since + CLOCK_MARGIN_SECONDS)
        taken = {other.provider_batch.id for other in swarm.state.batching.values() if other.provider_batch}
        undecided: set[str] = set()
        for status in listed:
            is_too_late = polling.candidates is not None and status.id not in polling.candidates
            has_other_size = status.label is None and status.size != batch.size
            if is_too_late or has_other_size or status.id in taken or status.id in polling.ruled_out:
                continue
            if (label := await api.label_of(status)) == batch.label:
                return {"stage": "sent", "id": status.id}
            (undecided if label is None else polling.ruled_out).add(status.id)
        if now < polling.began + ARRIVAL_SECONDS:
            return {}
        if api.account != batch.account:
            raise CallFailed(
                "it may have been sent with an earlier key, whose batches this key may not list; use that key again, "
                "or `shoal stop` and `shoal rm` the map at the risk of paying twice"
            )
        polling.candidates = undecided
        return {} if undecided else {"stage": "ended"}
