"""The harness scopes that the supervisor holds in memory. A scope's log is claimed only at its first edit."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable

from shoal.runtime.base.tasks import Clock
from shoal.runtime.errors import Damaged, NewerFormat, ShoalError
from shoal.runtime.harness.scope_log import SCOPE_LOG, EntryChanged, ProjectLinked, ScopeEvent, ScopeState
from shoal.runtime.protocol.constants import Scope
from shoal.runtime.protocol.harness_settings import HarnessSettings
from shoal.runtime.protocol.supervisor_types import EPOCHS_PER_GENERATION
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import Log, fold
from shoal.runtime.storage.segments import LogReader

logger = logging.getLogger(__name__)

IDLE_SECONDS = 600


class LoadedScope:
    """One scope's state, and its log once that has been claimed."""

    def __init__(self, name: str, store: Store, clock: Clock, epoch: int) -> None:
        self.name = name
        self.state = ScopeState()
        self.broken: ShoalError | None = None
        """The error, if its log cannot be read."""
        self.version = 0
        """A version number, which rises with each change that agents should be told about."""
        self.used_at = clock()
        self._store = store
        self._clock = clock
        self._epoch = epoch
        self._is_read = False
        self._log: Log[ScopeState, ScopeEvent] | None = None
        self._last_edit_end = 0
        self._lock = asyncio.Lock()

    async def read(self) -> None:
        """Read the state from the store, unless it is in memory. This writes nothing."""
        self.used_at = self._clock()
        if self._log and self._log.is_abandoned:
            self._log, self._is_read, self._last_edit_end = None, False, 0
        if self._is_read:
            return
        async with self._lock:
            if not self._is_read:
                try:
                    self.state = (await fold(self._store, self.name, SCOPE_LOG)).state
                except (Damaged, NewerFormat) as error:  # swarms continue without this scope
                    logger.error("%s is out of service: %s", self.name, error)
                    self.broken = error
                self._is_read = True

    async def claim(self) -> None:
        """Become the owner of the log. Call this before `append`."""
        if self.broken:
            raise self.broken
        async with self._lock:
            if self._log is None:
                self._log = await Log.claim(self._store, self.name, SCOPE_LOG, self._clock, self._epoch)
                self.state = self._log.state

    def append(self, *events: ScopeEvent) -> None:
        assert self._log is not None
        self._log.append(*events)
        if any(event.kind != "run_ended" for event in events):
            self._last_edit_end = self._log.length

    async def flush(self) -> None:
        """Wait until every edit is durable. This does not wait for usage counts."""
        if self._log and self._log.durable < self._last_edit_end:
            await self._log.flush()

    async def change(self, id: str) -> EntryChanged:
        """Read the change with this id from the log."""
        await self.flush()
        (line,) = await LogReader(self._store, self.name).read(self.state.changes[id].offset, 1)
        change = SCOPE_LOG.parse(line, self.name)
        assert isinstance(change, EntryChanged)
        return change

    async def last_edit(self, entry: str) -> EntryChanged:
        return await self.change(self.state.edits_to(entry)[-1])

    async def close(self) -> None:
        if self._log:
            await self._log.close()


def _folder(settings: HarnessSettings) -> str:
    """Return the folder of the user and project scopes. A name is hashed, as some file systems ignore its case."""
    person = settings.person
    return f"harness/people/{hashlib.sha256(person.encode()).hexdigest()[:32]}" if person else "harness"


class ScopeCache:
    """Loads scopes on demand. `on_change` is called after each edit."""

    def __init__(self, store: Store, clock: Clock, epoch: int, on_change: Callable[[], None]) -> None:
        self._store = store
        self._clock = clock
        self._epoch = epoch
        self._on_change = on_change
        self._first_version = epoch * EPOCHS_PER_GENERATION  # above every version of an earlier supervisor
        self._versions = itertools.count(self._first_version + 1)
        self._loaded: dict[str, LoadedScope] = {}

    def _scope(self, name: str) -> LoadedScope:
        if name not in self._loaded:
            self._loaded[name] = LoadedScope(name, self._store, self._clock, self._epoch)
        return self._loaded[name]

    def _user_scope(self, settings: HarnessSettings) -> LoadedScope:
        return self._scope(f"{_folder(settings)}/user")

    def names(self, settings: HarnessSettings, swarm: str | None) -> dict[Scope, str]:
        """Return the log name of each scope that applies, the narrowest first."""
        user = self._user_scope(settings)
        names: dict[Scope, str] = {"swarm": f"{layout.swarm_folder(swarm)}/harness"} if swarm else {}
        if settings.project:
            names["project"] = f"{_folder(settings)}/projects/{settings.project.identity(user.state.projects)}"
        return names | {"user": user.name}

    def version(self, settings: HarnessSettings, swarm: str) -> int:
        """Return a version number that rises whenever one of these scopes changes."""
        versions = (self._loaded[name].version for name in self.names(settings, swarm).values() if name in self._loaded)
        return max(self._first_version, *versions)

    async def read(self, settings: HarnessSettings, swarm: str | None) -> dict[Scope, LoadedScope]:
        """Return the scopes that apply, the narrowest first."""
        user, project = self._user_scope(settings), settings.project
        await user.read()
        if project and project.identity(user.state.projects) in user.state.projects:
            await self.link(settings)
        scopes = {}
        for scope, name in self.names(settings, swarm).items():
            scopes[scope] = self._scope(name)
            await scopes[scope].read()
        return scopes

    async def link(self, settings: HarnessSettings) -> None:
        """Record what identifies a project that has a log, so that its other clones find the same log."""
        user, project = self._user_scope(settings), settings.project
        if project and any(mark not in user.state.projects for mark in project.marks) and not user.broken:
            await user.claim()
            known = user.state.projects
            if new := tuple(mark for mark in project.marks if mark not in known):
                user.append(ProjectLinked(project=project.identity(known), marks=new))
                await user.flush()

    async def commit(self, loaded: LoadedScope, *events: ScopeEvent) -> None:
        """Append edits to a claimed scope, announce them, and wait until they are durable."""
        loaded.append(*events)
        loaded.version = next(self._versions)
        self._on_change()
        await loaded.flush()

    async def forget_idle(self, in_use: Iterable[str]) -> None:
        """Unload the scopes that are not in use and have not been read for a while."""
        kept, old = set(in_use), self._clock() - IDLE_SECONDS
        idle = [name for name, loaded in self._loaded.items() if name not in kept and loaded.used_at < old]
        for loaded in [self._loaded.pop(name) for name in idle]:
            await loaded.close()

    async def close(self) -> None:
        for loaded in list(self._loaded.values()):
            await loaded.close()
