"""Delete from the store whatever needs the supervisor's registry or its locks.

`StoreSweeper`, in the daemon, does the slow search for garbage, and hands what it finds to these methods.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from shoal.runtime.base.tasks import Clock
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.responses import Freed
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import ListedObject, Store
from shoal.runtime.supervisor import registry
from shoal.runtime.supervisor.fleet import Fleet
from shoal.runtime.supervisor.registry import SwarmEntry
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.supervisor.user_service import UserService
from shoal.runtime.workspace.tree import read_tree

GRACE_SECONDS = 3600
"""A value is uploaded before the event that refers to it is written, so objects younger than this are kept."""


@dataclass(frozen=True)
class WorkspaceGarbage:
    keys: set[str]
    """The trees and packs that nothing referred to."""
    trees_in_use: set[str]
    """The trees whose packs have been left out of `keys`."""
    cutoff: float
    """An object that was written after this time is in use."""


def count_deleted(freed: Freed, objects: list[ListedObject]) -> None:
    freed["objects"] += len(objects)
    freed["bytes"] += sum(item.size for item in objects)


async def packs_of(store: Store, trees: set[str]) -> set[str]:
    return {layout.pack(file.pack) for tree in trees for file in (await read_tree(store, tree)).values()}


class Cleaner:
    def __init__(self, store: Store, swarms: SwarmCache, users: UserService, fleet: Fleet, clock: Clock) -> None:
        self._deleting_workspaces = asyncio.Lock()
        self._store = store
        self._swarms = swarms
        self._users = users
        self._fleet = fleet
        self._clock = clock

    # Removing swarms

    async def remove(self, reference: str) -> Freed:
        entry = self._swarms.entry(reference)
        if reference not in (entry.id, entry.name):
            raise UsageError(f"only a whole swarm can be removed; name its root, {entry.name}")
        if not await self._drop(entry):
            raise UsageError(f"{entry.name} is in use; `shoal stop` it and try again")
        return await self._purge([entry])

    async def remove_older(self, seconds: float | None) -> Freed:
        """Remove the swarms that have been settled for longer than this, and finish earlier removals."""
        dropped = []
        for entry in list(self._swarms.log.state.by_name.values()):
            if seconds is not None and self._has_been_settled_for(entry, seconds) and await self._drop(entry):
                dropped.append(entry)
        return await self._purge(dropped)

    def _has_been_settled_for(self, entry: SwarmEntry, seconds: float) -> bool:
        if (swarm := self._swarms.loaded.get(entry.id)) is None:
            return entry.id not in self._swarms.broken and self._clock() - entry.active_at > seconds
        state = swarm.state
        is_settled = state.config is not None and not state.timers and state.is_settled(state.root)
        return is_settled and self._clock() - state.active_at > seconds

    async def _drop(self, entry: SwarmEntry) -> bool:
        """Take a swarm off the registry's list, unless it is in use."""
        await self._users.unload(entry.id)
        async with self._swarms.lock(entry.id):
            if swarm := self._swarms.loaded.get(entry.id):
                if swarm.ref_count or swarm.state.is_working:
                    return False
                await self._swarms.forget(swarm).log.close()
            self._swarms.log.append(registry.Dropped(swarm=entry.id))
            self._swarms.grants.pop(entry.id, None)
            await self._swarms.log.flush()
        return True

    async def _purge(self, dropped: list[SwarmEntry]) -> Freed:
        """Delete the objects of every dropped swarm whose history no fork needs."""
        freed = Freed(swarms={entry.id: entry.name for entry in dropped}, kept_for_forks=0, objects=0, bytes=0)
        swarms = self._swarms.log.state.swarms
        needed = set()
        for fork in [entry for entry in swarms.values() if not entry.dropped]:
            ancestor: SwarmEntry | None = fork
            while ancestor and ancestor.id not in needed:
                needed.add(ancestor.id)
                ancestor = swarms.get(layout.swarm_of(ancestor.source or ""))
        for entry in [entry for entry in swarms.values() if entry.dropped]:
            if entry.id in needed:
                freed["kept_for_forks"] += 1
                continue
            async with self._swarms.lock(entry.id):
                objects = await self._store.keys(layout.swarm_folder(entry.id))
                if swarms.get(entry.id) is entry and not self._may_still_be_created(entry, objects):
                    count_deleted(freed, await self._delete(objects))
                    self._swarms.log.append(registry.Purged(swarm=entry.id))
        await self._swarms.log.flush()
        await self.remove_folders()
        return freed

    async def remove_folders(self) -> None:
        """Delete the removed swarms' scratch folders and worktrees on every node."""
        await self._fleet.remove_folders(list(self._swarms.log.state.removed))

    def _may_still_be_created(self, entry: SwarmEntry, objects: list[ListedObject]) -> bool:
        """A client whose swarm was dropped half created tries again, and needs what it had uploaded."""
        has_agents = any("/agents/" in item.key for item in objects)
        return not has_agents and not entry.log_segments and self._clock() - entry.active_at < GRACE_SECONDS

    # For the sweeper

    async def entries(self) -> dict[str, SwarmEntry]:
        """Return the registry's entries, including those of dropped swarms that forks still need."""
        return dict(self._swarms.log.state.swarms)

    async def delete_blobs(self, swarm: str, log_segments: int | None, blobs: list[ListedObject]) -> list[ListedObject]:
        """Delete a swarm's unreferenced blobs, unless it has been loaded since its logs were searched.

        `log_segments` is from the swarm's entry before that search, or None if there was no entry.
        """
        async with self._swarms.lock(swarm):
            entry = self._swarms.log.state.swarms.get(swarm)
            if entry and (entry.awake or entry.log_segments != log_segments):
                return []
            return await self._delete(blobs)

    async def delete_workspaces(self, garbage: WorkspaceGarbage) -> list[ListedObject]:
        """Delete trees and packs, except those that a tree written since the search has put back in use."""
        async with self._deleting_workspaces:
            packs, trees = await self._store.keys(layout.PACKS), await self._store.keys(layout.TREES)
            new_trees = {item.key for item in trees if item.modified >= garbage.cutoff} - garbage.trees_in_use
            unused = garbage.keys - await packs_of(self._store, new_trees)
            return await self._delete(
                [item for item in trees + packs if item.key in unused and item.modified < garbage.cutoff]
            )

    async def wait_for_gc(self) -> None:
        """Return once no trees or packs are being deleted. Call it after writing a tree that reuses old packs."""
        async with self._deleting_workspaces:
            pass

    async def _delete(self, objects: list[ListedObject]) -> list[ListedObject]:
        await self._store.delete([item.key for item in objects])
        return objects
