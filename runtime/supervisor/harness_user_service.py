"""Serve a user's calls to the harness. Each call is safe to repeat, and returns only what is safely stored."""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import cast

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.errors import UsageError
from shoal.runtime.harness import editing, search
from shoal.runtime.harness.scope_log import EntryChanged, ScopeState
from shoal.runtime.harness.view import HarnessView
from shoal.runtime.protocol.constants import Scope
from shoal.runtime.protocol.harness_entries import Edit, EditCause, EditResult, short_id
from shoal.runtime.protocol.harness_settings import HarnessSettings
from shoal.runtime.protocol.json_types import EntryChangedJson
from shoal.runtime.protocol.responses import ListedEntry, ScopedEntry
from shoal.runtime.supervisor.scope_cache import LoadedScope, ScopeCache


class ScopeSelector(Frozen):
    """Chooses the scopes of a request: the user's, the project's in `settings`, and that of the swarm with this id."""

    settings: HarnessSettings = HarnessSettings()
    swarm: str | None = None


@dataclass
class VisibleScopes:
    """The scopes that a caller can see."""

    settings: HarnessSettings
    loaded: dict[Scope, LoadedScope]

    @property
    def view(self) -> HarnessView:
        states = {scope: loaded_scope.state for scope, loaded_scope in self.loaded.items()}
        return HarnessView(
            states, self.settings.folders, any(loaded_scope.broken for loaded_scope in self.loaded.values())
        )

    def scope_of_change(self, change: str) -> Scope | None:
        return next(
            (scope for scope, loaded_scope in self.loaded.items() if change in loaded_scope.state.changes), None
        )

    async def flush(self) -> None:
        for loaded_scope in self.loaded.values():
            await loaded_scope.flush()

    async def receipt(self, change: str) -> EditResult | None:
        """Return the outcome of a change, or None if it has not been made."""
        scope = self.scope_of_change(change)
        return receipt(await self.loaded[scope].change(change), scope) if scope else None


def receipt(change: EntryChanged, scope: Scope) -> EditResult:
    outcome = "unchanged" if change.deed == "rejected" else change.deed
    return EditResult(outcome=outcome, change=change.id, scope=scope, entry=change.subject)


class HarnessUserService:
    def __init__(self, scope_cache: ScopeCache) -> None:
        self._scope_cache = scope_cache

    async def _visible_scopes(self, where: ScopeSelector) -> VisibleScopes:
        scopes = VisibleScopes(where.settings, await self._scope_cache.read(where.settings, where.swarm))
        for loaded_scope in scopes.loaded.values():
            if loaded_scope.broken:
                raise loaded_scope.broken
        return scopes

    async def _claim(self, scopes: VisibleScopes, scope: Scope) -> LoadedScope:
        if scope not in scopes.loaded:
            fix = "name the swarm with --swarm" if scope == "swarm" else "this swarm was started with no project"
            raise UsageError(f"there is no {scope} scope here; {fix}")
        if scope == "project":
            await self._scope_cache.link(scopes.settings)
        await scopes.loaded[scope].claim()
        return scopes.loaded[scope]

    async def list_entries(
        self, where: ScopeSelector, kind: str | None, scope: str | None, query: str | None
    ) -> list[ListedEntry]:
        """List or search entries. Each has its counts, and the reason if it is worth removing."""
        scopes = await self._visible_scopes(where)
        view = scopes.view
        entries = view.visible(None, kind, scope)
        rows = [
            view.row(entry) | {"tally": dataclasses.asdict(view.usage(entry)), "doubt": view.removal_reason(entry)}
            for entry in (entries if query is None else search.ranked(entries, query))
        ]
        await scopes.flush()
        return cast(list[ListedEntry], rows)

    async def read_entry(self, where: ScopeSelector, reference: str) -> ScopedEntry:
        scopes = await self._visible_scopes(where)
        row = scopes.view.row(scopes.view.find(reference, None, None))
        await scopes.flush()
        return cast(ScopedEntry, row)

    async def history(
        self, where: ScopeSelector, reference: str | None, only: Scope | None, limit: int
    ) -> list[EntryChangedJson]:
        """Return the latest changes, oldest first. `reference` names a change, or an entry, even a deleted one."""
        scopes = await self._visible_scopes(where)
        states = {scope: loaded_scope.state for scope, loaded_scope in scopes.loaded.items() if only in (None, scope)}
        changes_seen = [(scope, *item) for scope, state in states.items() for item in state.changes.items()]
        if reference:
            named = [item for item in changes_seen if reference in (item[1], item[2].entry)]
            if not named and reference.startswith("c-"):
                raise _no_change(reference)
            entry = None if named else scopes.view.find(reference, None, None).id
            changes_seen = named or [item for item in changes_seen if item[2].entry == entry]
        wanted = [
            item for _, items in itertools.groupby(changes_seen, lambda item: item[0]) for item in list(items)[-limit:]
        ]
        changes = await map_concurrently(wanted, lambda item: scopes.loaded[item[0]].change(item[1]))
        rows = [change.model_dump() | {"scope": item[0]} for change, item in zip(changes, wanted, strict=True)]
        return cast(list[EntryChangedJson], sorted(rows, key=lambda row: row["at"])[-limit:])

    async def deleted(self, where: ScopeSelector, scope: Scope | None) -> list[str]:
        scopes = await self._visible_scopes(where)
        ids = [
            id
            for name, loaded_scope in scopes.loaded.items()
            if scope in (None, name)
            for id in loaded_scope.state.deleted
        ]
        await scopes.flush()
        return ids

    async def proposals(self, where: ScopeSelector) -> list[EntryChangedJson]:
        scopes = await self._visible_scopes(where)
        rows = [
            proposal.model_dump() | {"scope": scope}
            for scope, loaded_scope in scopes.loaded.items()
            for proposal in loaded_scope.state.proposals.values()
        ]
        await scopes.flush()
        return cast(list[EntryChangedJson], rows)

    async def edit_all(
        self, where: ScopeSelector, request: str, edits: list[Edit], cause: EditCause
    ) -> list[EditResult]:
        """Make all of the edits or none, so they must be in one scope. An edit that changes nothing has no result."""
        scopes = await self._visible_scopes(where)
        ids = [short_id("c", request, n) for n in range(len(edits))]
        if not any(map(scopes.scope_of_change, ids)):
            resolved = [self._resolve_edit(scopes.view, edit, None, "project") for edit in edits]
            if len(targets := {scope for scope, _ in resolved}) != 1:
                raise UsageError("edits that are made together must be in one scope; choose it with --scope")
            loaded_scope = await self._claim(scopes, scope := targets.pop())
            if not any(map(scopes.scope_of_change, ids)):
                changes = editing.plan_all(loaded_scope.state, ids, [edit for _, edit in resolved], cause)
                await self._scope_cache.commit(loaded_scope, *changes)
                return [receipt(change, scope) for change in changes]
        return list(filter(None, await map_concurrently(ids, scopes.receipt)))

    @staticmethod
    def _resolve_edit(view: HarnessView, edit: Edit, agent: str | None, default: Scope) -> tuple[Scope, Edit]:
        """Return the scope that an edit applies to, and the edit with its target resolved to an id."""
        if edit.action == "create":
            return edit.scope or default, edit
        scope, entry = view.find_editable(edit.target or "", edit.kind, agent, edit.scope)
        return scope, edit.model_copy(update={"target": entry.id})

    async def roll_back(self, where: ScopeSelector, request: str, change: str, force: bool) -> EditResult:
        scopes, id = await self._visible_scopes(where), short_id("c", request)
        if (scope := scopes.scope_of_change(change)) is None:
            raise _no_change(change)
        loaded_scope = await self._claim(scopes, scope)
        original = await loaded_scope.change(change)
        if not scopes.scope_of_change(id):
            await self._scope_cache.commit(
                loaded_scope, editing.roll_back(loaded_scope.state, id, original, force, EditCause(trigger="rollback"))
            )
        return receipt(await loaded_scope.change(id), scope)

    async def decide(self, where: ScopeSelector, request: str, reference: str, approve: bool) -> EditResult:
        """Approve or reject a proposal, or an entry that has not passed the check against the rules."""
        scopes, id = await self._visible_scopes(where), short_id("c", request)
        if done := await scopes.receipt(id):
            return done
        scope = scopes.scope_of_change(reference) or scopes.view.find_editable(reference, None, None, None)[0]
        loaded_scope = await self._claim(scopes, scope)
        is_change = reference in loaded_scope.state.changes
        last = None if is_change else await loaded_scope.last_edit(scopes.view.find(reference, None, None).id)
        if not scopes.scope_of_change(id):
            await self._scope_cache.commit(
                loaded_scope, _decision(scopes.view, loaded_scope.state, id, reference, last, approve)
            )
        return receipt(await loaded_scope.change(id), scope)


def _decision(
    view: HarnessView, state: ScopeState, id: str, reference: str, last: EntryChanged | None, approve: bool
) -> EntryChanged:
    """`last` is the latest edit to the entry, if `reference` names one."""
    if proposal := state.proposals.get(reference):
        if approve:
            return editing.approve(state, id, proposal)
        return proposal.model_copy(update={"id": id, "deed": "rejected", "cause": EditCause(), "answers": reference})
    entry = state.entries.get(last.entry) if last else None
    if not (last and entry) or view.status(entry) == "offered":
        raise UsageError(f"{reference} is not waiting for your approval; `shoal harness pending` lists what is")
    if approve:
        return editing.approve_entry(state, id, entry)
    return editing.roll_back(state, id, last, False, EditCause(trigger="rollback", reason="rejected"))


def _no_change(id: str) -> UsageError:
    return UsageError(f"there is no change {id!r:.60} here; see `shoal harness history`, with --swarm for a swarm's")
