"""The gateway's half of every read. It runs in the daemon, so that reading logs never delays the supervisor."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from shoal.runtime.base.tasks import Clock, map_concurrently
from shoal.runtime.errors import Damaged, NewerFormat, ShoalError, UnknownAgent
from shoal.runtime.models.types import Usage, total
from shoal.runtime.protocol.progress import Progress
from shoal.runtime.protocol.responses import AgentListing, BoardResponse, SwarmChanges
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import fold
from shoal.runtime.supervisor import map_service, status_rows, views
from shoal.runtime.supervisor.map_service import MapUpdate
from shoal.runtime.supervisor.registry import SwarmEntry
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.view_service import UNLOADED, AgentUpdate, ViewService
from shoal.runtime.supervisor.views import AgentDetails, SwarmView
from shoal.runtime.swarm.agent_tree import SwarmSnapshot
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SWARM_LOG

T = TypeVar("T")

LISTING_SECONDS = 10.0
BOARD_SECONDS = 0.25
"""After this long, a request for the board starts reading no more swarms. The client asks again for the rest."""
READS_AT_ONCE = 8
READ_SECONDS = 20.0


@dataclass
class SwarmViews:
    """Asks the supervisor about a loaded swarm, and reads any other from the store without loading it."""

    store: Store
    supervisor: ViewService
    clock: Clock

    async def _read(self, entry: SwarmEntry) -> SwarmView:
        return SwarmView((await fold(self.store, layout.swarm_log(entry.id), SWARM_LOG, entry.log_segments)).state)

    async def _or_from_store(
        self, answer: T | SwarmEntry, reference: str, function: Callable[[SwarmView, AgentRecord], T]
    ) -> T:
        if not isinstance(answer, SwarmEntry):
            return answer
        view = await self._read(answer)
        return function(view, SwarmCache.member(view.state, reference))

    async def _describe(self, reference: str, function: Callable[[SwarmView, AgentRecord], T]) -> T:
        return await self._or_from_store(await self.supervisor.describe(reference, function), reference, function)

    # One agent

    async def details(self, reference: str) -> AgentDetails:
        return await self._describe(reference, views.details)

    async def actor(self, reference: str) -> object:
        """Return the agent's actor, or None if the agent is not loaded."""
        actor = await self.supervisor.describe(reference, views.actor)
        return None if isinstance(actor, SwarmEntry) else actor

    async def forks(self, agent: str, only_owner: str | None = None) -> dict[str, str]:
        """Return the path of each agent that was forked from this one, by id."""
        return await self.supervisor.forked_swarms(agent, only_owner) | await self._describe(
            agent, views.forked_children
        )

    async def snapshot(self, reference: str) -> SwarmSnapshot:
        return (await self._describe(reference, status_rows.snapshot))._replace(now=self.clock())

    async def progress(self, reference: str, assignment: int | None, timeout: float) -> Progress:
        answer = await self.supervisor.progress(reference, assignment, timeout)
        return await self._or_from_store(answer, reference, functools.partial(views.progress, assignment=assignment))

    async def next_update(self, reference: str, seen: int | None) -> AgentUpdate | None:
        if (answer := await self.supervisor.next_update(reference, seen)) is None:
            return None
        return await self._or_from_store(
            answer, reference, lambda view, agent: AgentUpdate(views.progress(view, agent), None, UNLOADED)
        )

    async def map_update(self, reference: str, cursor: int, timeout: float) -> MapUpdate:
        answer = await self.supervisor.map_update(reference, cursor, timeout)
        return await self._or_from_store(answer, reference, functools.partial(map_service.update_after, cursor))

    # All swarms, or those of `only_owner`

    async def usage(
        self, reference: str | None, only_owner: str | None = None
    ) -> tuple[dict[str, Usage], dict[str, Usage]]:
        """Return usage by path, and by model.

        The paths are those of an agent and its children, or else of every swarm. Each counts its descendants.
        """
        if reference:
            by_path = await self._describe(reference, views.children_usage)
            tops = [next(iter(by_path.values()))]
        else:
            by_path = {}
            for swarm in await self.supervisor.swarm_ids(only_owner):
                with contextlib.suppress(UnknownAgent):  # it is still being created, or has just been removed
                    by_path |= await self._describe(swarm, views.subtree_usage)
            tops = list(by_path.values())
        by_model: dict[str, Usage] = defaultdict(Usage)
        for top in tops:
            for model, used in top.items():
                by_model[model] += used
        return {path: total(used) for path, used in by_path.items()}, by_model

    async def agent_lines(self, only_owner: str | None = None) -> list[AgentListing]:
        """Return the lines of `shoal ls`."""
        swarms = await self.supervisor.agent_lines(only_owner)
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                return [line for lines in await map_concurrently(swarms, self._lines_of) for line in lines]
        except TimeoutError:
            trouble = await self.supervisor.store_trouble()
            raise ShoalError(trouble or "the store is too slow to list agents; try again") from None

    async def _lines_of(self, swarm: list[AgentListing] | SwarmEntry) -> list[AgentListing]:
        if not isinstance(swarm, SwarmEntry):
            return swarm
        return views.with_owner(await self._stored_lines(swarm), swarm.owner)

    async def _stored_lines(self, swarm: SwarmEntry) -> list[AgentListing]:
        try:
            with contextlib.suppress(Damaged):  # the log holds the same facts
                if swarm.listing:
                    stored = await Blobs(self.store, swarm.id).load(swarm.listing)
                    return [views.unloaded_line(*fields) for fields in json.loads(stored.data)]
            return views.lines(await self._read(swarm))
        except (Damaged, NewerFormat) as error:
            return [views.unloaded_line(swarm.id, swarm.name, None, "failed", str(error))]

    async def board(
        self, cursors: Mapping[str, str], reference: str | None, only_owner: str | None = None
    ) -> BoardResponse:
        """Return what the Agents View needs. The swarm of the agent `reference` is always included, whole."""
        agent = (await self.details(reference)).id if reference else None
        focus = layout.swarm_of(agent) if agent else None
        board, to_read = await self.supervisor.board({**cursors, focus: ""} if focus else cursors, only_owner)
        board["agent"] = agent
        loop = asyncio.get_running_loop()
        deadline = loop.time() + BOARD_SECONDS

        async def read(entry: SwarmEntry) -> None:
            if entry is to_read[0] or entry.id == focus or loop.time() < deadline:
                board["changes"][entry.id] = await self._rows_of(entry)

        await map_concurrently(to_read, read, READS_AT_ONCE)
        return board

    async def _rows_of(self, entry: SwarmEntry) -> SwarmChanges:
        try:
            async with asyncio.timeout(READ_SECONDS):
                return status_rows.all_rows(entry, await self._read(entry))
        except (Damaged, NewerFormat) as error:
            return status_rows.placeholder(entry, "failed", str(error), status_rows.unloaded_cursor(entry))
        except TimeoutError:
            return status_rows.placeholder(entry, "unknown", "the store does not answer")
