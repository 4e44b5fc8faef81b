"""Follow an agent's log as it grows, and read the store only when there may be something new."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from shoal.runtime.agent.events import AgentEvent
from shoal.runtime.agent.history import OwnEvents
from shoal.runtime.protocol.progress import Progress

RECHECK_SECONDS = 5.0
"""How often the log of an unloaded agent is read regardless, in case it was loaded briefly between two polls."""


class LogFollower:
    """Yields each event once, from `offset` onwards. If that is None, it starts at the end of the log."""

    def __init__(self, log: OwnEvents, offset: int | None) -> None:
        self._log = log
        self._offset = offset
        self._seen: int | Progress | None = None  # the number of segments, or else the progress, at the last read
        self._read_at = 0.0

    async def poll(self, progress: Progress, segments: int | None) -> AsyncIterator[tuple[int, AgentEvent]]:
        """Yield the new events with their offsets. If this raises, the next call continues from the same event.

        `segments` is how many segments the agent's actor has written, or None if no actor has said.
        """
        now = asyncio.get_running_loop().time()
        seen = progress if segments is None else segments
        must_recheck = segments is None and (progress.settled or now - self._read_at >= RECHECK_SECONDS)
        if seen == self._seen and not must_recheck:
            return
        if self._offset is None:
            self._offset = await self._log.length()
        async for offset, event in self._log.since(self._offset, segments):
            yield offset, event
            self._offset = offset + 1
        self._seen, self._read_at = seen, now
