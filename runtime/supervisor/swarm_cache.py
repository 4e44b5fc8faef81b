"""Look up swarms in the registry, and keep in memory only those that have work or loaded agents."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import difflib
import itertools
import json
import logging
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from shoal.runtime.base.tasks import Clock, Signal, Tasks
from shoal.runtime.errors import Damaged, NewerFormat, UnknownAgent, UsageError
from shoal.runtime.packing import Packed
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Result
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import Log, fold
from shoal.runtime.supervisor import registry, views
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.registry import Registry, RegistryEvent, SwarmEntry
from shoal.runtime.swarm import events, family
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.rules import SwarmRules
from shoal.runtime.swarm.state import SWARM_LOG, SwarmState

logger = logging.getLogger(__name__)
T = TypeVar("T")

GRANT_SECONDS = 120.0
RELOAD_AGAIN_SECONDS = 600.0


class SwarmCache:
    """Loads a swarm when it is to be changed, and unloads it when nothing needs it. `log` is the registry's log."""

    def __init__(
        self,
        store: Store,
        log: Log[Registry, RegistryEvent],
        clock: Clock,
        tasks: Tasks,
        on_change: Callable[[LoadedSwarm, AgentRecord], None],
        on_result: Callable[[LoadedSwarm, Result], None],
    ) -> None:
        self.log = log
        self.loaded: dict[str, LoadedSwarm] = {}
        """The loaded swarms, by id."""
        self.broken: dict[str, str] = {}
        """The error for each swarm whose log cannot be read."""
        self.grants: dict[str, tuple[Credentials, float]] = {}
        """Credentials for swarms that are about to be loaded, each with its time of expiry.

        Apart from these, only a loaded swarm has credentials. The gateway grants them again before it loads one.
        """
        self.swarm_loaded = Signal()
        self._store = store
        self._clock = clock
        self._tasks = tasks
        self._on_change = on_change
        self._on_result = on_result
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def entry(self, reference: str, only_owner: str | None = None) -> SwarmEntry:
        """Return the registry entry for the swarm of the agent with this path or id.

        An id wins over a name, so that nobody can redirect requests by naming a swarm after another's id.
        """
        known = self.log.state
        name = reference.partition("/")[0]
        entry = known.swarms.get(layout.swarm_of(reference))
        if entry is None or entry.dropped:
            entry = known.by_name.get(name)
        if entry is None or only_owner not in (None, entry.owner):
            names = [entry.name for entry in self.entries(only_owner)[-1000:]]
            raise _unknown(reference, difflib.get_close_matches(name, names, 1))
        return entry

    def entries(self, only_owner: str | None) -> list[SwarmEntry]:
        """Return the entries of one owner's swarms, or of all swarms, oldest first."""
        swarms = self.log.state.swarms.values()
        return [entry for entry in swarms if not entry.dropped and only_owner in (None, entry.owner)]

    @staticmethod
    def member(state: SwarmState, reference: str) -> AgentRecord:
        """Return the agent with this path or id."""
        member = state.at_path(reference.rstrip("/")) or state.members.get(reference)
        if member is None:
            paths = [member.path for member in itertools.islice(state.members.values(), 1000)]
            raise _unknown(reference, difflib.get_close_matches(reference, paths, 1))
        return member

    async def view(self, entry: SwarmEntry) -> SwarmState:
        """Return a swarm's state, which the caller must not change. This does not load the swarm."""
        if swarm := self.loaded.get(entry.id):
            if swarm.log.failure:
                raise swarm.log.failure
            return swarm.state
        return (await fold(self._store, layout.swarm_log(entry.id), SWARM_LOG, entry.log_segments)).state

    def grant(self, swarm: str, credentials: Credentials) -> None:
        """Hold credentials for a short time, for a swarm that is about to be loaded."""
        self.grants[swarm] = (credentials, asyncio.get_running_loop().time() + GRANT_SECONDS)

    def expire_grants(self) -> None:
        now = asyncio.get_running_loop().time()
        self.grants = {swarm: grant for swarm, grant in self.grants.items() if grant[1] > now}

    def register(self, swarm: str, name: str | None, source: str | None, owner: str | None) -> SwarmEntry:
        """Add a swarm to the registry, unless it is there. It is given a name if it has none."""
        known = self.log.state
        if swarm in known.swarms and known.swarms[swarm].owner != owner:
            raise UsageError(f"another user's swarm has the id {swarm}; choose another")
        if swarm not in known.swarms or known.swarms[swarm].dropped:
            if name is None:
                names = (f"swarm-{n}" for n in itertools.count(known.registered + 1))
                name = next(name for name in names if name not in known.by_name)
            self._check_free(name)
            self.log.append(registry.Registered(swarm=swarm, name=name, source=source, owner=owner))
        return known.swarms[swarm]

    def _check_free(self, name: str) -> None:
        family.check_name(name)
        if name in self.log.state.by_name:
            raise UsageError(f"a swarm is already named {name!r}; use another --name, `shoal send` or `shoal rm`")

    async def rename(self, entry: SwarmEntry, name: str) -> None:
        """Rename a swarm in the registry, and then in its own log.

        The registry's name is authoritative. After a crash between the two writes, loading the swarm corrects its
        log.
        """
        async with self.open(entry) as swarm:
            if name != entry.name:
                self._check_free(name)
                self.log.append(registry.SwarmRenamed(swarm=entry.id, name=name))
            await self.log.flush()
            await swarm.commit(lambda rules: _sync_root_name(rules, entry.name))

    async def change_owner(self, swarm: LoadedSwarm, owner: str) -> None:
        """Store a new owner in the swarm's log, and then in the registry.

        The swarm's log is authoritative. After a crash between the two writes, loading the swarm corrects the registry.
        """
        await swarm.commit(lambda rules: rules.emit(events.OwnerChanged(owner=owner)))
        self._sync_owner(swarm)
        await self.log.flush()

    def _sync_owner(self, swarm: LoadedSwarm) -> None:
        if swarm.state.config and self.log.state.swarms[swarm.id].owner != swarm.state.owner:
            self.log.append(registry.SwarmOwnerChanged(swarm=swarm.id, owner=swarm.state.owner))

    @contextlib.asynccontextmanager
    async def open(self, entry: SwarmEntry) -> AsyncIterator[LoadedSwarm]:
        """Load a swarm if necessary, and keep it in memory while the caller changes it."""
        grant = self.grants.get(entry.id)  # it may expire while the store is slow
        async with self.lock(entry.id):
            if entry.dropped:
                raise _unknown(entry.name, [])
            swarm = self.loaded.get(entry.id) or await self._load(entry)
            grant = self.grants.get(entry.id, grant)
            if swarm.credentials is None and grant and grant[0].user == swarm.state.owner:
                swarm.credentials = grant[0]
            swarm.ref_count += 1
        try:
            await swarm.until_decided()
            yield swarm
        finally:
            self.release(swarm)

    async def decide(self, reference: str, decision: Callable[[SwarmRules, AgentRecord], T]) -> T:
        """Apply a rule to the agent with this path or id, and wait until the change is durable."""
        async with self.open(self.entry(reference)) as swarm:
            member = self.member(swarm.state, reference)
            return await swarm.commit(lambda rules: decision(rules, member))

    def release(self, swarm: LoadedSwarm) -> None:
        """Give up one use of a swarm, and unload it if nothing else needs it."""
        swarm.ref_count -= 1
        if _may_unload(swarm):
            self._tasks.spawn(self._unload(swarm))

    def lock(self, swarm: str) -> asyncio.Lock:
        """Return the lock that is held while a swarm is loaded or unloaded, or while its objects are deleted."""
        return self._locks.setdefault(swarm, asyncio.Lock())

    async def _load(self, entry: SwarmEntry) -> LoadedSwarm:
        """Claim a swarm's log with this supervisor's epoch, which fences any earlier supervisor."""
        if not entry.awake:
            self.log.append(registry.Woke(swarm=entry.id))
        await self.log.flush()
        name = layout.swarm_log(entry.id)
        try:
            log = await Log.claim(self._store, name, SWARM_LOG, self._clock, self.log.epoch, entry.log_segments)
        except (Damaged, NewerFormat) as error:
            logger.error("%s is out of service: %s", entry.name, error)
            self.broken[entry.id] = str(error)
            raise
        self.broken.pop(entry.id, None)
        swarm = self.loaded[entry.id] = LoadedSwarm(entry.id, log, self._on_change, self._on_result)
        swarm.decide(lambda rules: _sync_root_name(rules, entry.name))  # this also queues the agents with work
        swarm.decide(SwarmRules.charge_margin)
        swarm.decide(_end_outdated_pause)
        self._sync_owner(swarm)
        self.swarm_loaded.notify()
        return swarm

    async def reload(self, swarm: LoadedSwarm, evict: Callable[[LoadedSwarm], Awaitable[None]]) -> None:
        """Load a swarm again after its log was abandoned. If that happens twice in ten minutes, pause the swarm."""
        async with self.lock(swarm.id):
            if self.loaded.get(swarm.id) is not swarm:
                return
            await evict(swarm)
            await self.forget(swarm).log.close()
            try:
                reloaded = await self._load(self.log.state.swarms[swarm.id])
            except (Damaged, NewerFormat):  # `_load` has recorded it in `broken`
                return
            reloaded.credentials, reloaded.reloaded_at = swarm.credentials, self._clock()
            reloaded.ref_count += 1
            if reloaded.state.config and reloaded.reloaded_at - swarm.reloaded_at < RELOAD_AGAIN_SECONDS:
                pause = Pause(reason=str(swarm.log.failure), cause=StopCause(code="failed"))
                with reloaded.containing_errors():
                    reloaded.decide(lambda rules: rules.pause(pause))
        self.release(reloaded)

    async def _unload(self, swarm: LoadedSwarm) -> None:
        async with self.lock(swarm.id):
            if self.loaded.get(swarm.id) is swarm and _may_unload(swarm):
                with swarm.containing_errors():
                    await self._record_sleep(swarm)

    async def _record_sleep(self, swarm: LoadedSwarm) -> None:
        await swarm.log.flush()
        if swarm.state.config is None:  # a crash interrupted its creation, which was never acknowledged
            self.log.append(registry.Dropped(swarm=swarm.id))
        else:
            rows = json.dumps(views.listing(swarm.state), separators=(",", ":")).encode()
            listing = await Blobs(self._store, swarm.id).save(Packed("json", rows))
            active_at, segments = swarm.state.active_at, swarm.log.segments
            self.log.append(registry.Slept(swarm=swarm.id, listing=listing, active_at=active_at, log_segments=segments))
        await self.forget(swarm).log.close()

    def forget(self, swarm: LoadedSwarm) -> LoadedSwarm:
        """Take a swarm out of `loaded`, and return it. From now on the registry counts what it has spent."""
        spend = swarm.state.daily
        if (spend.usage or spend.costs) and spend != self.log.state.swarms[swarm.id].spend:
            self.log.append(registry.SpendRecorded(swarm=swarm.id, spend=copy.deepcopy(spend)))
        return self.loaded.pop(swarm.id)


def _may_unload(swarm: LoadedSwarm) -> bool:
    state = swarm.state
    if swarm.ref_count or state.timers or state.alerts or any(one.needs_polling for one in state.batching.values()):
        return False
    return state.config is None or (
        state.is_settled(state.root) and not any(member.must_be_loaded for member in state.members.values())
    )


def _end_outdated_pause(rules: SwarmRules) -> None:
    """A swarm that was stopped at a daily limit must not still be paused when it gets its next task."""
    state = rules.state
    if state.pause and state.pause.cause.code == "daily_limit" and state.is_settled(state.root):
        rules.end_pause()


def _sync_root_name(rules: SwarmRules, name: str) -> None:
    if rules.state.config and rules.state.root.name != name:
        rules.emit(events.RootRenamed(name=name))


def _unknown(reference: str, similar: list[str]) -> UnknownAgent:
    hint = f"did you mean {similar[0]!r}? " if similar else ""
    return UnknownAgent(f"there is no agent {reference[:200]!r}; {hint}`shoal ls` lists them")
