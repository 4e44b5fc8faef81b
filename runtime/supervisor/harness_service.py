"""Serve agents' calls to the harness. The supervisor is the only owner of each scope's log, so no edit is lost."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shoal.runtime.base.tasks import Clock, Tasks
from shoal.runtime.errors import Fenced
from shoal.runtime.harness import editing, index, search
from shoal.runtime.harness.scope_log import EntryChanged, RunEnded
from shoal.runtime.harness.template import Template
from shoal.runtime.protocol.constants import Scope
from shoal.runtime.protocol.harness_entries import (
    Edit,
    EditCause,
    EditResult,
    EntryJudged,
    EntryRow,
    FailureGroup,
    HarnessEntry,
    HarnessIndex,
    short_id,
)
from shoal.runtime.protocol.harness_settings import HarnessSettings, default_scope
from shoal.runtime.protocol.messages import Result
from shoal.runtime.protocol.supervisor_api import HarnessApi
from shoal.runtime.protocol.supervisor_types import AgentEpoch
from shoal.runtime.storage.interface import Store
from shoal.runtime.supervisor import failure_groups
from shoal.runtime.supervisor.harness_user_service import HarnessUserService, VisibleScopes, receipt
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.scope_cache import ScopeCache
from shoal.runtime.supervisor.swarm_cache import SwarmCache
from shoal.runtime.swarm.records import AgentRecord

logger = logging.getLogger(__name__)

ANNOUNCE_SECONDS = 0.05
INDEXES_KEPT = 32
SWEEP_SECONDS = 60.0


@dataclass
class _SwarmUsage:
    """The entries that each agent of a swarm was shown and used. Only counts depend on this, so it is not stored."""

    offered: dict[str, frozenset[str]] = field(default_factory=dict)
    used: dict[str, set[str]] = field(default_factory=dict)
    indexes: dict[tuple[int, str, int], HarnessIndex] = field(default_factory=dict)


class HarnessService(HarnessUserService, HarnessApi):
    """Implements HarnessApi, which documents the calls for agents."""

    def __init__(
        self,
        store: Store,
        swarms: SwarmCache,
        placement_of: Callable[[AgentEpoch], Placement],
        clock: Clock,
        tasks: Tasks,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(ScopeCache(store, clock, swarms.log.epoch, self._announce_soon))
        self._swarms = swarms
        self._placement_of = placement_of
        self._clock = clock
        self._next_sweep = 0.0
        self._tasks = tasks
        self._on_change = on_change
        self._is_announcing = False
        self._usage: dict[str, _SwarmUsage] = {}

    # For the supervisor

    def version(self, swarm: LoadedSwarm) -> int:
        """Return a number that rises whenever the swarm's harness changes."""
        return self._scope_cache.version(swarm.state.settings.harness, swarm.id)

    async def initial_index(self, swarm: LoadedSwarm, member: AgentRecord) -> HarnessIndex:
        """Return the index that an agent is loaded with. If some entries do not fit, it calls `index_for_task`."""
        if swarm.id not in self._usage and self._clock() >= self._next_sweep:
            self._next_sweep = self._clock() + SWEEP_SECONDS
            await self._forget_unloaded_swarms()
        window = (member.profile.model or swarm.state.settings.model).window
        offer = await self._index_for(swarm, "", index.index_characters(window))
        if not offer.unlisted:
            self._record_shown(swarm, member, offer)
        return offer

    def settled(self, swarm: LoadedSwarm, result: Result) -> None:
        """Count an assignment's outcome against the entries that its agent was shown or used."""
        usage = self._usage.get(swarm.id) or _SwarmUsage()
        offered, used = usage.offered.get(result.agent, frozenset()), usage.used.pop(result.agent, set())
        if offered or used:
            self._tasks.spawn(self._try_to_record_run(swarm, result, offered, used))

    async def template(self, settings: HarnessSettings, name: str) -> Template:
        """Look up a subagent template for a root that does not exist yet."""
        scopes = VisibleScopes(settings, await self._scope_cache.read(settings, None))
        return Template.of(scopes.view.find(name, "subagent", "a new root"))

    async def close(self) -> None:
        await self._scope_cache.close()

    # For agents

    async def index_for_task(
        self, agent_epoch: AgentEpoch, task: str, room: int, known: dict[str, int]
    ) -> HarnessIndex:
        swarm, member = self._caller(agent_epoch)
        offer = await self._index_for(swarm, task, room)
        view, listed = (await self._scopes_of(swarm)).view, {line.id for line in offer.lines}

        def is_current(id: str) -> bool:
            entry = view.by_id(id)
            return entry is not None and entry.version == known[id] and view.status(entry) == "offered"

        outdated = tuple(id for id in known if id not in listed and not is_current(id))
        self._record_shown(swarm, member, offer, known.keys() - listed - set(outdated))
        return dataclasses.replace(offer, outdated=outdated)

    async def get(self, agent_epoch: AgentEpoch, reference: str, kind: str | None, is_use: bool) -> EntryRow:
        swarm, member = self._caller(agent_epoch)
        scopes = await self._scopes_of(swarm)
        row = scopes.view.row(scopes.view.find(reference, kind, agent_epoch.agent))
        await self.used(agent_epoch, member.assignment, [row["id"]] if is_use else [])
        await scopes.flush()
        return row

    async def find(
        self, agent_epoch: AgentEpoch, kind: str | None, scope: str | None, query: str | None, most: int
    ) -> list[EntryRow]:
        scopes = await self._scopes_of(self._caller(agent_epoch)[0])
        view = scopes.view
        entries = view.visible(agent_epoch.agent, kind, scope)
        found = itertools.islice(entries if query is None else search.ranked(entries, query), most)
        rows = [view.row(entry) for entry in found]
        await scopes.flush()
        return rows

    async def skill(self, agent_epoch: AgentEpoch, package: str) -> str | None:
        swarm, member = self._caller(agent_epoch)
        view = (await self._scopes_of(swarm)).view
        for entry in view.stored():
            if entry.module and entry.module.partition(".")[0] == package and view.status(entry) == "offered":
                await self.used(agent_epoch, member.assignment, [entry.id])
                return entry.bundle
        return None

    async def used(self, agent_epoch: AgentEpoch, assignment: int, ids: list[str]) -> None:
        swarm, member = self._caller(agent_epoch)
        if ids and member.open and member.assignment == assignment:
            self._usage.setdefault(swarm.id, _SwarmUsage()).used.setdefault(agent_epoch.agent, set()).update(ids)

    async def edit(self, agent_epoch: AgentEpoch, request: str, edit: Edit, cause: EditCause) -> EditResult:
        swarm, member = self._caller(agent_epoch)
        scopes, id = await self._scopes_of(swarm), short_id("c", agent_epoch.agent, request)
        if done := await scopes.receipt(id):
            return done
        cause = cause.model_copy(update={"author": member.path, "agent": member.id, "approved": False})
        is_sandboxed = swarm.state.permissions.sandbox is not None
        usual = default_scope(member.parent is None, scopes.settings, is_sandboxed and not cause.is_refinement)
        scope, edit = self._resolve_edit(scopes.view, edit, agent_epoch.agent, usual)
        loaded = await self._claim(scopes, scope)
        if done := await scopes.receipt(id):
            return done
        self._caller(agent_epoch)
        change = editing.plan(loaded.state, id, edit, cause)
        if change is None:
            unchanged = EditResult(outcome="unchanged", scope=scope, entry=loaded.state.entries[edit.target or ""])
            await loaded.flush()
            return unchanged
        if (
            change.deed == "created"
            and cause.is_refinement
            and (wider := _duplicate_in_wider_scope(scopes, scope, change))
        ):
            return wider
        if change.deed != "seconded" and (scope == "user" or (is_sandboxed and scope != "swarm")):
            change = editing.as_proposal(loaded.state, change, edit)
        if change.id == id:
            await self._scope_cache.commit(loaded, change)
        await loaded.flush()
        return receipt(change, scope)

    async def unchecked_entries(
        self, agent_epoch: AgentEpoch, only: str | None, most: int
    ) -> tuple[list[HarnessEntry], list[HarnessEntry]]:
        swarm, _ = self._caller(agent_epoch)
        view = (await self._scopes_of(swarm)).view
        is_sandboxed = swarm.state.permissions.sandbox is not None
        waiting = (
            entry
            for entry in view.unchecked()
            if only in (None, entry.id) and not (is_sandboxed and view.scope_of(entry) != "swarm")
        )
        return view.rules, list(itertools.islice(waiting, most))

    async def record_verdict(self, agent_epoch: AgentEpoch, version: int, verdict: EntryJudged) -> None:
        scopes = await self._scopes_of(self._caller(agent_epoch)[0])
        entry = scopes.view.by_id(verdict.entry)
        if entry and (scope := scopes.view.scope_of(entry)):
            loaded = await self._claim(scopes, scope)
            last = await loaded.last_edit(entry.id) if verdict.objection and entry.agent == agent_epoch.agent else None
            self._caller(agent_epoch)
            entry = loaded.state.entries.get(entry.id)
            if entry and entry.version == version and not entry.objection:  # a refusal is final
                loaded.append(verdict)
                await self._scope_cache.commit(loaded, *editing.roll_back_refused(loaded.state, last, verdict))
            await loaded.flush()

    async def refinement_input(
        self, agent_epoch: AgentEpoch, query: str, most: int
    ) -> tuple[list[EntryRow], list[FailureGroup]]:
        swarm, member = self._caller(agent_epoch)
        view = (await self._scopes_of(swarm)).view
        entries = [entry for entry in view.stored() if view.may_see(entry, agent_epoch.agent) and entry.kind != "rule"]
        doubted = [entry for entry in entries if view.removal_reason(entry)]
        mixed = itertools.chain.from_iterable(itertools.zip_longest(search.ranked(entries, query), entries, doubted))
        chosen = list({entry.id: entry for entry in mixed if entry}.values())[:most]
        rows = [
            view.row(entry) | {"doubt": view.removal_reason(entry), "seconded": view.usage(entry).seconded}
            for entry in (*view.rules, *chosen)
        ]
        return rows, failure_groups.of_descendants(swarm.state, member)

    def _caller(self, agent_epoch: AgentEpoch) -> tuple[LoadedSwarm, AgentRecord]:
        """Return the calling agent, or raise Fenced.

        A call that writes must check again after its last wait, because the agent may have been loaded elsewhere
        since.
        """
        placement = self._placement_of(agent_epoch)
        return placement.swarm, placement.member

    async def _scopes_of(self, swarm: LoadedSwarm) -> VisibleScopes:
        settings = swarm.state.settings.harness
        return VisibleScopes(settings, await self._scope_cache.read(settings, swarm.id))

    async def _index_for(self, swarm: LoadedSwarm, task: str, room: int) -> HarnessIndex:
        """Build an index of entries, or reuse the one that was built for a sibling."""
        scopes = await self._scopes_of(swarm)
        indexes, key = self._usage.setdefault(swarm.id, _SwarmUsage()).indexes, (self.version(swarm), task, room)
        if key not in indexes:
            if len(indexes) >= INDEXES_KEPT:
                del indexes[next(iter(indexes))]
            indexes[key] = index.build(scopes.view, *key)
        offer = indexes[key]
        await scopes.flush()
        return offer

    def _record_shown(
        self, swarm: LoadedSwarm, member: AgentRecord, offer: HarnessIndex, also: Iterable[str] = ()
    ) -> None:
        offered = self._usage.setdefault(swarm.id, _SwarmUsage()).offered
        if offer.lines or member.id in offered:
            offered[member.id] = frozenset((*(line.id for line in offer.lines), *also))

    async def _try_to_record_run(
        self, swarm: LoadedSwarm, result: Result, offered: frozenset[str], used: set[str]
    ) -> None:
        try:
            await self._record_run(swarm, result, offered, used)
        except Fenced:
            raise
        except Exception as error:  # a lost count must not stop the swarm or the supervisor
            logger.error("the run of %s was not counted in the harness", result.path, exc_info=error)

    async def _record_run(self, swarm: LoadedSwarm, result: Result, offered: frozenset[str], used: set[str]) -> None:
        scopes = await self._scopes_of(swarm)
        for loaded in scopes.loaded.values():
            entries = loaded.state.entries
            # The run that wrote an entry is no evidence for or against it.
            ids = {id for id in offered | used if id in entries and entries[id].agent != result.agent}
            if ids:
                await loaded.claim()
                loaded.append(
                    RunEnded(
                        outcome=result.outcome,
                        root=result.agent == swarm.id,
                        offered=tuple(sorted(ids & offered)),
                        used=tuple(sorted(ids & used)),
                    )
                )

    def _announce_soon(self) -> None:
        """Tell loaded agents about a change after a short delay, so that a burst of edits wakes each only once."""

        async def announce() -> None:
            await asyncio.sleep(ANNOUNCE_SECONDS)
            self._is_announcing = False
            self._on_change()

        if not self._is_announcing:
            self._is_announcing = True
            self._tasks.spawn(announce())

    async def _forget_unloaded_swarms(self) -> None:
        awake = self._swarms.loaded
        self._usage = {id: kept for id, kept in self._usage.items() if id in awake}
        await self._scope_cache.forget_idle(
            name
            for id, swarm in awake.items()
            if swarm.state.config
            for name in self._scope_cache.names(swarm.state.settings.harness, id).values()
        )


def _duplicate_in_wider_scope(scopes: VisibleScopes, scope: Scope, change: EntryChanged) -> EditResult | None:
    """Return an "unchanged" receipt if a wider scope already offers the entry that this change would create."""
    for wider, loaded in list(scopes.loaded.items())[list(scopes.loaded).index(scope) + 1 :]:
        duplicate = editing.duplicate_of(loaded.state, change.subject, loosely=True)
        if duplicate and scopes.view.status(duplicate) == "offered":
            return EditResult(outcome="unchanged", scope=wider, entry=duplicate)
    return None
