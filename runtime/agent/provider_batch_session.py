"""Run a chunk that sends its requests in provider batches.

Each load collects the results of the last provider batch, if there was one. It then either finishes, or sends one more
and unloads. The supervisor does the waiting, in `supervisor/provider_batch_poller.py`.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shoal.runtime.agent.chunk import OnWaste
from shoal.runtime.agent.chunk_sender import ChunkSender
from shoal.runtime.agent.chunk_session import ChunkSession
from shoal.runtime.agent.factory import AgentDeps
from shoal.runtime.agent.provider_batch_sender import ProviderBatchSender
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.models.batch_api import BatchItem
from shoal.runtime.models.failures import CallFailed, NoConnection, Throttled, TransientFailure
from shoal.runtime.models.provider_batches import batch_api_for
from shoal.runtime.models.typed_asks import StructuredOutput
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch, Rejection, pause_for
from shoal.runtime.protocol.supervisor_types import Lease

logger = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 6


class ProviderBatchSession(ChunkSession):
    def __init__(self, lease: Lease, deps: AgentDeps) -> None:
        super().__init__(lease, deps)
        self._api = batch_api_for(self._model, lease.credentials.keys, lease.credentials.full_environment)
        self._supervisor, self._epoch = deps.supervisor, lease.agent_epoch
        self._requests: ProviderBatchSender

    def _sender(self, log: AgentLog, output: StructuredOutput | None) -> ChunkSender:
        self._requests = ProviderBatchSender(log, self._blobs, self._model, output)
        return self._requests

    def _track_waste(self, log: AgentLog, number: int, count: OnWaste) -> OnWaste:
        for failure in self._requests.failures.get(number, []):  # these were logged with the rest of their batch
            if failure.usage:
                count(failure.text, failure.usage)
        return count

    async def _run_rows(self, log: AgentLog) -> str | None:
        if (last := await self._supervisor.provider_batch(self._epoch)) and not await self._collect(log, last):
            return None
        cause = await super()._run_rows(log)
        request = None if cause or self._directives.moving else self._requests.reservation_request(self._api.account)
        if request and (batch := await self._supervisor.reserve_provider_batch(self._epoch, request)):
            await self._submit(batch)
        return cause

    async def _submit(self, batch: ProviderBatch) -> None:
        """Send a batch at most once. If it is unclear whether it arrived, leave the supervisor to look for it."""

        async def create() -> str | None:
            await self._supervisor.check_epoch(self._epoch)
            try:
                return await self._api.create(body)
            except CallFailed as failure:
                if isinstance(failure, NoConnection) or 400 <= (failure.status or 0) < 500:
                    raise
                logger.warning("%s may or may not have sent a provider batch: %s", self._lease.path, failure)
                return None

        try:
            body = await self._with_retries(lambda: self._api.prepare(batch.label, self._requests.requests_of(batch)))
            id = await self._with_retries(create)
        except CallFailed as failure:
            await self._settle_rejected(batch, failure)
        else:
            if id:
                await self._supervisor.report_provider_batch(self._epoch, batch.label, id)

    async def _collect(self, log: AgentLog, batch: ProviderBatch) -> bool:
        """Log a batch's results unless that has been done, and settle it. Returns whether the chunk can go on."""
        if batch.stage != "ended":
            return False
        if not any(ended.label == batch.label for ended in log.state.provider_batches):
            try:
                items = await self._with_retries(lambda: self._download(batch.id))
            except CallFailed as failure:
                await self._supervisor.pause(
                    self._epoch, pause_for(failure, f"the results of {batch.id} cannot be read")
                )
                return False
            if isinstance(items, CallFailed):
                await self._settle_rejected(batch, items)
                return False
            await super()._run_rows(log)  # this finds the requests that were sent
            if self._directives.moving:
                return False
            calls = await self._requests.log_results(self._api, batch, items)
            await log.flush()  # until then, a crash would have these calls collected and counted again
            for request, prompt, result in calls:
                self._recorder.record_call(request, prompt, batch.since, result)
        await log.flush()
        await self._supervisor.settle_provider_batch(
            self._epoch, batch.label, log.state.provider_batches[-1].spend, None
        )
        return True

    async def _download(self, id: str | None) -> dict[str, BatchItem] | CallFailed:
        """Return the results by custom id, or the reason why the provider rejected the whole batch."""
        if id is None:
            return {}
        status = await self._api.status(id)
        async with contextlib.aclosing(self._api.results(status)) as results:
            items = {item.custom_id: item async for item in results}
        return items or status.rejection or {}

    async def _settle_rejected(self, batch: ProviderBatch, failure: CallFailed) -> None:
        rejection = Rejection(pause_for(failure, "a provider batch was not accepted"), isinstance(failure, Throttled))
        await self._supervisor.settle_provider_batch(self._epoch, batch.label, Spend(), rejection)

    async def _with_retries(self, work: Callable[[], Awaitable[T]]) -> T:
        attempts = itertools.count(1)
        with self._waits.on(f"waiting for the batch API of {self._model.name}") as wait:
            while True:
                try:
                    return await work()
                except TransientFailure as failure:
                    if (attempt := next(attempts)) == ATTEMPTS:
                        raise
                    wait.failed(f"waiting to call the batch API again: {failure}")
                    await asyncio.sleep(max(2**attempt, min(failure.retry_after or 0, 2**ATTEMPTS)))
