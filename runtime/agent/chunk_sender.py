"""Send the requests of a chunk to the model."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from shoal.runtime.agent.chunk import OnWaste, RowTimedOut
from shoal.runtime.agent.model_caller import ModelCall, ModelCaller
from shoal.runtime.base.text import format_duration
from shoal.runtime.models.dialects import plain_request
from shoal.runtime.models.types import (
    BYTES_PER_TOKEN,
    AskDetails,
    Model,
    ModelRequest,
    ModelSpec,
    PartialReplyGetter,
    Reply,
)
from shoal.runtime.protocol.permits import PermitRequest

DEFAULT_CALLS_PER_CHUNK = 128

_SECONDS_USED: ContextVar[float] = ContextVar("seconds_used", default=0.0)


class ReplyPending(Exception):
    """The reply will come after the chunk has been loaded again, so the row has no outcome yet."""


class ChunkSender(Protocol):
    """A way to send a chunk's requests. It gets only those that have no logged reply."""

    concurrency: int
    """How many rows may be waiting for it at once."""

    async def send(self, number: int, prompt: str, on_waste: OnWaste, details: AskDetails) -> Reply:
        """Return the reply to one request. Raises ModelError or LimitReached, which fails that row alone.

        It may also raise ReplyPending. `number` identifies the request within the chunk, and is the same after a crash.
        """


class DirectSender:
    """Makes an ordinary model call for each request. Requests are not logged, since the rows are stored already."""

    def __init__(self, caller: ModelCaller, model: ModelSpec, concurrency: int | None) -> None:
        self.concurrency = concurrency or DEFAULT_CALLS_PER_CHUNK
        self._caller = caller
        self._model = model

    async def send(self, number: int, prompt: str, on_waste: OnWaste, details: AskDetails) -> Reply:
        model = self._model
        return await self._caller.call(
            ModelCall(
                permit_request_for(model, prompt, details),
                lambda cap: plain_request(model, prompt, cap, details),
                on_waste,
                has_answered_before=False,
                one_of_many=True,
                prompt=prompt,
            )
        )


def permit_request_for(model: ModelSpec, prompt: str, details: AskDetails) -> PermitRequest:
    size = len(prompt.encode()) + len(details.model_dump_json(exclude_defaults=True).encode())
    return PermitRequest.for_model(model, size, int(size / BYTES_PER_TOKEN), turn=0, prefix=None, interactive=False)


class RowTimeout:
    """A model whose attempts for one row share a timeout. Waiting for a permit or during a pause does not count."""

    def __init__(self, model: Model, seconds: float) -> None:
        self._model = model
        self._seconds = seconds

    @staticmethod
    def start_row() -> None:
        """Give the current task's next attempts the whole timeout."""
        _SECONDS_USED.set(0.0)

    async def attempt(
        self, request: ModelRequest, on_chunk: Callable[[PartialReplyGetter], None] | None = None
    ) -> Reply:
        now, used = asyncio.get_running_loop().time, _SECONDS_USED.get()
        began = now()
        try:
            async with asyncio.timeout(self._seconds - used):
                return await self._model.attempt(request, on_chunk)
        except TimeoutError:
            raise RowTimedOut(
                f"it did not finish within the map's timeout of {format_duration(self._seconds)}"
            ) from None
        finally:
            _SECONDS_USED.set(used + now() - began)
