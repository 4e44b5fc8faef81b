"""Read a swarm's logs for its report. They are read directly from the store, so no agent is slowed down."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Generic

from shoal.runtime.agent import events
from shoal.runtime.agent.state import AGENT_LOG
from shoal.runtime.base.values import Value
from shoal.runtime.errors import Damaged, NewerFormat
from shoal.runtime.packing import describe_packed
from shoal.runtime.report.activity import AgentActivity
from shoal.runtime.report.transcript import ReportTranscript
from shoal.runtime.report.work_intervals import WorkIntervals
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import E, LogType
from shoal.runtime.storage.segments import count_segments, read_segments
from shoal.runtime.swarm.events import Posted
from shoal.runtime.swarm.state import SWARM_LOG

LARGEST_BLOB_READ = 4 * 2**20
EVENTS_PER_SLICE = 500


class IncrementalReader(Generic[E]):
    """Reads a log that may still grow. Each read continues after the last event that an earlier one yielded."""

    def __init__(self, store: Store, log: str, kind: LogType[Any, E]) -> None:
        self._store = store
        self._log = log
        self._kind = kind
        self._segments = self._offset = 0

    async def new_events(self) -> AsyncIterator[tuple[int, E]]:
        """Yield each event with the epoch of its segment."""
        stop = await count_segments(self._store, self._log, self._segments)
        async for segment in read_segments(self._store, self._log, self._segments, stop):
            for line in segment.lines[max(0, self._offset - segment.first) :]:
                yield segment.epoch, self._kind.parse(line, segment.key)
                self._offset += 1
                if self._offset % EVENTS_PER_SLICE == 0:  # the start of a large map is one segment
                    await asyncio.sleep(0)
            self._segments += 1


@dataclass
class AgentSummary:
    """What a report needs from one agent's log."""

    transcript: ReportTranscript
    activity: AgentActivity = field(default_factory=AgentActivity)
    published: Value | None = None
    """The latest value that the agent published under the name "report"."""


class SwarmReader:
    """Reads the logs and blobs of one swarm."""

    def __init__(self, store: Store, swarm: str) -> None:
        self._store = store
        self._swarm = swarm
        self._blob_sizes: dict[str, int] = {}

    async def intervals(self) -> WorkIntervals:
        intervals = WorkIntervals()
        async for _, event in self._events(layout.swarm_log(self._swarm), SWARM_LOG):
            intervals.apply(event)
        return intervals

    async def first_task(self, agent: str) -> Value | None:
        async for _, event in self._events(layout.swarm_log(self._swarm), SWARM_LOG):
            if isinstance(event, Posted) and event.agent == agent and event.message.opens:
                return event.message.text
        return None

    async def read_blob_sizes(self) -> None:
        """List the sizes of the blobs, so that `text_of` does not fetch a huge result only to show its first lines."""
        listed = await self._store.keys(layout.blob(self._swarm, "").rstrip("/"))
        self._blob_sizes = {blob.key: blob.size for blob in listed}

    async def summary(self, agent: str, characters: int) -> AgentSummary:
        """Read an agent's log. If it is damaged, the transcript says so and the rest of the report is unaffected."""
        summary = AgentSummary(ReportTranscript(characters))
        try:
            async for epoch, event in self._events(layout.agent_log(agent), AGENT_LOG):
                summary.activity.apply(event, epoch)
                if isinstance(event, events.Finished):
                    summary.transcript.add(event.at, "result", await self.text_of(event.value))
                elif isinstance(event, events.ValuePublished) and event.name == "report":
                    summary.published = event.value
                else:
                    summary.transcript.apply(event)
        except (Damaged, NewerFormat) as error:
            summary.transcript.add(0.0, "failure", f"The rest cannot be read: {error}")
        return summary

    async def text_of(self, value: Value) -> str:
        if (size := self._blob_sizes.get(value.blob or "", 0)) > LARGEST_BLOB_READ:
            return f"[{size / 2**20:,.0f} MB, too large to show]"
        try:
            packed = await Blobs(self._store, self._swarm).load(value)
        except Damaged as error:
            return f"[{error}]"
        return f"[{describe_packed(packed)}]" if packed.kind == "bytes" else packed.data.decode()

    def _events(self, log: str, kind: LogType[Any, E]) -> AsyncIterator[tuple[int, E]]:
        return IncrementalReader(self._store, log, kind).new_events()
