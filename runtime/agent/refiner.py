"""Run refinements. In a refinement, a model reviews the agent's history and proposes one edit to the harness.

The edit is planned in the background and applied between turns. Each stage is logged and the edit uses the refinement's
id, so after a crash the refinement continues and its edit is applied only once.
"""

from __future__ import annotations

import asyncio
import itertools
from dataclasses import dataclass, field

from shoal.runtime.agent import refinement_proposals, trajectory
from shoal.runtime.agent.harness_events import RefinementAsked, RefinementEnded, RefinementPlanned
from shoal.runtime.agent.rule_checker import RuleChecker
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.step_runner import StepRunner
from shoal.runtime.base.tasks import Signal, Tasks
from shoal.runtime.base.text import clean, one_line
from shoal.runtime.errors import Damaged, LimitReached, ModelError, NewerFormat, UsageError
from shoal.runtime.models.types import AssistantText
from shoal.runtime.protocol.constants import MAX_FOCUS_CHARACTERS
from shoal.runtime.protocol.harness_entries import EditResult, Trigger, kind_label
from shoal.runtime.protocol.supervisor_api import HarnessApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.interface import Store

MAX_WAITING = 5
MAX_PROMPT_CHARACTERS = 120_000
CHARACTERS_PER_TOKEN = 1.5  # this fills about half of the context window
ENTRIES_SHARE = 0.2
ENTRIES_SHOWN = 60
AUTO_STEPS = 25
AUTO_STEPS_AFTER_ERROR = 3


@dataclass
class Refiner:
    """Runs one agent's refinements in the order in which they were requested."""

    lease: Lease
    log: AgentLog
    store: Store
    harness_api: HarnessApi
    step_runner: StepRunner
    checker: RuleChecker
    tasks: Tasks
    changed: Signal
    _turn_ended: Signal = field(default_factory=Signal)
    _edits: dict[str, asyncio.Task[EditResult | str]] = field(default_factory=dict)
    _worker: asyncio.Task[None] | None = None

    def ask(self, id: str, focus: str, trigger: Trigger) -> None:
        """Queue a refinement, unless one with this id is waiting. Raises UsageError if too many are."""
        asked = self.log.state.harness.asked
        if len(asked) >= MAX_WAITING:
            raise UsageError(f"{MAX_WAITING} refinements are already waiting for this turn to end")
        if id not in asked:
            self.log.append(RefinementAsked(id=id, trigger=trigger, text=one_line(clean(focus), MAX_FOCUS_CHARACTERS)))
        self.resume()

    def resume(self) -> None:
        """Start working on the queued refinements, if that is not already happening."""
        if self.log.state.harness.asked and (self._worker is None or self._worker.done()):
            self._worker = self.tasks.spawn(self._work())

    async def after_turn(self) -> None:
        """Queue an automatic refinement if one is due, and apply planned edits before the agent reports its result."""
        if self._is_due():
            self.ask(f"auto-{self.log.length}", "", "auto_refinement")
        for plan in list(self.log.state.harness.planned.values()):
            if plan.edit:
                await asyncio.wait([self._edit(plan)])
        self._turn_ended.notify()

    def _is_due(self) -> bool:
        state = self.log.state
        steps = state.harness.steps
        if not self.lease.config.harness.auto_refine or self.lease.depth or state.harness.asked:
            return False
        if steps >= AUTO_STEPS:
            return True
        if steps < AUTO_STEPS_AFTER_ERROR:
            return False
        recent = itertools.islice(reversed(state.entries), 2 * steps)
        return any(trajectory.mentions_error(entry.text) for entry in recent if not isinstance(entry, AssistantText))

    async def _work(self) -> None:
        """Run the refinements one at a time, so that each sees the previous one's edit."""
        state = self.log.state.harness
        while asked := next(iter(state.asked.values()), None):
            if asked.id not in state.planned:
                await self._plan(asked)
            if plan := state.planned.get(asked.id):
                self.log.append(await self._apply(plan))
            self._edits.pop(asked.id, None)
            self.changed.notify()

    async def _plan(self, asked: RefinementAsked) -> None:
        """Ask the model for an edit, and log its proposal or the reason why the refinement ended."""
        state, lease, length = self.log.state, self.lease, self.log.length
        agent, spec = lease.agent_epoch.agent, state.spec
        max_characters = min(MAX_PROMPT_CHARACTERS, int(spec.window * CHARACTERS_PER_TOKEN))
        await self.log.flush()
        recent = " ".join(entry.text[:300] for entry in state.entries[-10:])
        rows, failures = await self.harness_api.refinement_input(
            lease.agent_epoch, f"{asked.text} {state.task[:1000]} {recent}", ENTRIES_SHOWN
        )
        entries = refinement_proposals.entry_lines(rows, int(ENTRIES_SHARE * max_characters))
        try:
            history = await trajectory.read(
                self.store, agent, lease.path, length, failures, asked.text, int((1 - ENTRIES_SHARE) * max_characters)
            )
            if not history.citable:
                self.log.append(RefinementEnded(id=asked.id, text="no edit: there is no history yet", ok=True))
                return
            prompt = refinement_proposals.build_prompt(entries, history, asked.text, not lease.depth)
            answer = await self.step_runner.ask_typed(spec, prompt, refinement_proposals.Proposal)
        except (ModelError, LimitReached, Damaged) as error:
            self.log.append(RefinementEnded(id=asked.id, text=f"nothing changed: {error}", ok=False))
            return
        plan = RefinementPlanned(id=asked.id, text="", model=spec.name, usage=answer.reply.usage)
        try:
            proposal = answer.value()
            edit = cause = None
            if proposal.edit:
                edit, cause = refinement_proposals.checked_edit(proposal, entries, history, asked.trigger)
            plan = plan.model_copy(update={"text": one_line(proposal.reason, 500), "edit": edit, "cause": cause})
        except ModelError as error:
            plan = plan.model_copy(update={"text": str(error), "rejected": True})
        self.log.append(plan)
        await self.log.flush()

    async def _apply(self, plan: RefinementPlanned) -> RefinementEnded:
        """Wait for the turn to end, apply the edit, and return the event that ends the refinement."""
        if plan.edit is None:
            text = f"the proposal was rejected: {plan.text}" if plan.rejected else f"no edit: {plan.text}"
            return RefinementEnded(id=plan.id, text=text, ok=not plan.rejected)
        await self._turn_ended.until(lambda: plan.id in self._edits or not self.log.state.in_turn)
        receipt = await self._edit(plan)
        if isinstance(receipt, str):
            return RefinementEnded(id=plan.id, text=f"the proposal was rejected: {receipt}", ok=False)
        problems = await self.checker.check(receipt.entry.id)
        text = _describe(receipt) + "".join(f"; it is not offered, as {problem}" for problem in problems)
        return RefinementEnded(id=plan.id, text=text, ok=not problems, change=receipt.change)

    def _edit(self, plan: RefinementPlanned) -> asyncio.Task[EditResult | str]:
        """Start the edit once only. The task returns its receipt, or the reason why it was rejected."""

        async def edit() -> EditResult | str:
            assert plan.edit and plan.cause
            await self.log.flush()
            try:
                return await self.harness_api.edit(self.lease.agent_epoch, plan.id, plan.edit, plan.cause)
            except (UsageError, Damaged, NewerFormat) as error:
                return str(error)

        if plan.id not in self._edits:
            self._edits[plan.id] = self.tasks.spawn(edit())
        return self._edits[plan.id]


def _describe(receipt: EditResult) -> str:
    what = f"{kind_label(receipt.entry.kind)} {receipt.entry.id} ({receipt.entry.title})"
    if receipt.outcome in ("seconded", "unchanged"):
        return f"no edit: the {receipt.scope} scope already has {what}"
    if receipt.outcome == "proposed":
        return f"proposed an edit to {what} in the {receipt.scope} scope; see `shoal harness pending`"
    return f"{receipt.outcome} {what} in the {receipt.scope} scope, as change {receipt.change}"
