"""Connect a loaded agent to the harness: tell its model about entries, and handle its kernel's harness calls."""

from __future__ import annotations

import asyncio
import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from pydantic import ValidationError

from shoal.runtime.agent import events, harness_announcements
from shoal.runtime.agent.harness_events import RefinementAsked, RefinementEnded
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.refiner import Refiner
from shoal.runtime.agent.rule_checker import RuleChecker
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.step_runner import StepRunner
from shoal.runtime.base.tasks import Signal, Tasks
from shoal.runtime.base.text import clean, clip, one_line
from shoal.runtime.errors import UsageError
from shoal.runtime.harness import bundles, index
from shoal.runtime.harness.search import QUERY_CHARACTERS
from shoal.runtime.harness.template import Template
from shoal.runtime.packing import Packed
from shoal.runtime.protocol.constants import MAX_HARNESS_ENTRIES, Scope
from shoal.runtime.protocol.harness_entries import (
    Citation,
    Edit,
    EditCause,
    EntryRow,
    HarnessEntry,
    HarnessIndex,
    IndexLine,
)
from shoal.runtime.protocol.harness_settings import default_scope
from shoal.runtime.protocol.supervisor_api import HarnessApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage import envelope
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store

MAX_EDIT_BYTES = 200_000
MODULE = re.compile(r"[^\W\d]\w{0,99}(?:\.[^\W\d]\w{0,99}){0,9}")


@dataclass
class AgentHarness:
    """One agent's access to the harness. The turn loop calls `before_step`, and the session calls `after_turn`."""

    lease: Lease
    log: AgentLog
    blobs: Blobs
    store: Store
    harness_api: HarnessApi
    step_runner: StepRunner
    mailbox: Mailbox
    tasks: Tasks
    changed: Signal
    is_sandboxed: Callable[[], bool]
    version: int = 0
    """The harness version that the supervisor last reported."""

    def __post_init__(self) -> None:
        self._agent_epoch = self.lease.agent_epoch
        self._state = self.log.state.harness
        self._index: HarnessIndex = self.lease.harness
        self._announced_for: object = None
        self._serials = itertools.count()
        self._backlog_check: asyncio.Task[list[str]] | None = None
        self._checked_rules: list[IndexLine] = []
        self._checker = RuleChecker(self._agent_epoch, self.log, self.blobs, self.harness_api, self.step_runner)
        self._refiner = Refiner(
            self.lease,
            self.log,
            self.store,
            self.harness_api,
            self.step_runner,
            self._checker,
            self.tasks,
            self.changed,
        )
        self._refiner.resume()

    @property
    def is_busy(self) -> bool:
        """Whether a refinement or a check against the rules is pending.

        When this changes and `changed` is notified, an idle agent runs `before_step` and `after_turn` again.
        """
        return bool(self._state.asked) or self._is_checking_backlog

    @property
    def _is_checking_backlog(self) -> bool:
        return self._backlog_check is not None and not self._backlog_check.done()

    async def before_step(self) -> None:
        """Log a note about any entries that are new, changed or withdrawn since the model was last told."""
        state = self.log.state
        if not (state.in_turn or self.mailbox.messages or any(note.wakes for note in state.notes.values())):
            return  # no step follows, so an announcement would be out of date when it is read
        opening = next((m for m in reversed(self.mailbox.messages) if m.opens and m.text), None)
        context = (self._state.forgettings, opening.opens if opening else state.assignment)
        if self.version <= self._index.version and self._announced_for == context:
            return
        if self.version > self._index.version or self._index.unlisted:
            task = await self.blobs.load_text(opening.text) if opening and opening.text else state.task
            max_characters = index.index_characters(state.spec.window)
            self._index = await self.harness_api.index_for_task(
                self._agent_epoch, task[:QUERY_CHARACTERS], max_characters, dict(self._state.shown)
            )
        self._announced_for = context
        if announcement := harness_announcements.announcement(
            self._index, self._state.shown, self._agent_epoch.agent, self._state.forgettings > 0
        ):
            shown, text = announcement
            self.log.append(shown)
            if text:
                self.log.append(
                    events.Noted(key=f"{harness_announcements.NOTE_KEY}{self.log.length}", text=text, wakes=False)
                )
        self._check_backlog()

    def _check_backlog(self) -> None:
        """In the root agent, check the entries that are older than a rule. This runs once for each set of rules."""
        rules = [line for line in self._index.lines if line.is_rule]
        if (
            self._index.has_unchecked
            and not self.lease.depth
            and rules != self._checked_rules
            and not self._is_checking_backlog
        ):
            self._checked_rules, self._backlog_check = rules, self.tasks.spawn(self._checker.check())
            self._backlog_check.add_done_callback(lambda _: self.changed.notify())

    async def after_turn(self) -> None:
        """Report which entries the model used, and apply any refinement that is ready."""
        if self.log.state.in_turn:  # the turn has not ended; the agent is moving to another node
            return
        if self._state.named:
            await self.harness_api.used(self._agent_epoch, self.log.state.assignment, list(self._state.named))
        await self._refiner.after_turn()

    async def on_refine_command(self, argument: str) -> None:
        """Handle the user's `refine` command.

        Nothing is awaited after the events are logged, so they are stored in the same write as the command's end.
        """
        request = json.loads(argument)
        try:
            self._refiner.ask(request["id"], request["focus"], "refinement")
        except UsageError as error:
            asked = RefinementAsked(id=request["id"], trigger="refinement", text="")
            self.log.append(asked, RefinementEnded(id=asked.id, text=str(error), ok=False))

    async def template(self, name: str) -> Template:
        """Load the subagent template that has this id or title."""
        return Template.of(HarnessEntry.model_validate(await self.on_get(name, "subagent")))

    # Handlers of kernel calls. A sandboxed kernel is not trusted, so its arguments are checked here.

    async def on_get(self, reference: str, kind: str | None) -> EntryRow:
        return await self.harness_api.get(self._agent_epoch, clean(str(reference)), kind, True)

    async def on_find(self, kind: str | None, scope: str | None, query: str | None, most: int | None) -> list[EntryRow]:
        query = None if query is None else clean(query[:QUERY_CHARACTERS])
        return await self.harness_api.find(
            self._agent_epoch, kind, scope, query, 3 * MAX_HARNESS_ENTRIES if most is None else most
        )

    async def on_files(self, reference: str) -> Packed:
        bundle = (await self.harness_api.get(self._agent_epoch, reference, "skill", False))["bundle"]
        return Packed("bytes", await self.blobs.read(bundle))

    async def on_module(self, package: str) -> Packed | None:
        bundle = await self.harness_api.skill(self._agent_epoch, package)
        return Packed("bytes", await self.blobs.read(bundle)) if bundle else None

    async def on_edit(self, fields: Packed, files: Packed | None, reason: str, read: dict[str, int]) -> EntryRow:
        edit = _parse_edit(fields)
        if edit.action == "create":
            scope = edit.scope or default_scope(not self.lease.depth, self.lease.config.harness, self.is_sandboxed())
            edit = edit.model_copy(update={"target": None, "version": None})
        else:
            row = await self.harness_api.get(self._agent_epoch, edit.target or "", edit.kind, False)
            scope, version = row["scope"], edit.version or read.get(row["id"]) or self._state.shown.get(row["id"])
            edit = edit.model_copy(update={"version": version, "scope": scope if scope in get_args(Scope) else None})
        bundle = await self._save_bundle(files.data, scope == "swarm") if files else None
        cause = EditCause(trigger="call", reason=one_line(clean(reason), 500), evidence=self._cite_running_cell())
        request = f"{self.lease.agent_epoch.epoch} {next(self._serials)}"
        receipt = await self.harness_api.edit(
            self._agent_epoch, request, edit.model_copy(update={"bundle": bundle}), cause
        )
        with self.mailbox.waiting("rules"):
            problems = await self._checker.check(receipt.entry.id)
        if receipt.entry.objection and receipt.outcome in ("seconded", "unchanged"):
            problems.append(f"it breaks a pinned rule: {receipt.entry.objection}")
        status = "withheld" if problems else "offered"
        if receipt.outcome == "proposed":
            status = "proposed"
        return receipt.entry.model_dump() | {"scope": receipt.scope, "status": status, "problems": problems}

    async def on_refine(self, focus: str) -> None:
        self._refiner.ask(f"call-{self.log.length}", focus, "refinement")
        await self.log.flush()

    async def _save_bundle(self, data: bytes, with_swarm: bool) -> str:
        """Check and store a skill's files, and return their key. With `with_swarm`, they are deleted with the swarm."""
        if len(data) > 2 * bundles.MAX_SOURCE_BYTES:
            raise UsageError(f"a skill's source can have {bundles.MAX_SOURCE_BYTES:,} bytes")
        bundles.unpack(data)
        if with_swarm:
            return await self.blobs.write(data)
        await self.store.put(bundles.key(data), envelope.seal(data))
        return bundles.key(data)

    def _cite_running_cell(self) -> tuple[Citation, ...]:
        state = self.log.state
        return tuple(
            Citation(agent=self._agent_epoch.agent, path=self.lease.path, step=state.steps, text=clip(call.code, 400))
            for call in state.unanswered[:1]
        )


def _parse_edit(fields: Packed) -> Edit:
    if len(fields.data) > MAX_EDIT_BYTES:
        raise UsageError(f"this edit has {len(fields.data):,} bytes; an entry is short, so name a file instead")
    try:
        edit = Edit.model_validate_json(clean(json.dumps(json.loads(fields.data), ensure_ascii=False)))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{problem['loc'][0]}={problem['input']!r:.60} is not valid: {problem['msg']}") from None
    if edit.module is not None and not MODULE.fullmatch(edit.module):
        raise UsageError(f"{edit.module!r:.60} is not the name of a module")
    return edit
