"""The rules of a swarm: how agents are created, exchange messages, get results, stop and resume.

A rule reads the state and emits events, and does no I/O. A caller may repeat any request after a crash, so each rule
is safe to repeat. A rule that refuses a request must raise before it emits anything, so that the refusal changes
nothing. The other modules of this package that take a SwarmRules follow the same conventions.

A rule whose name ends in `_in_steps` is a generator, which does nothing until it is iterated (see
`incremental_rules.py`).
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal

from shoal.runtime.base.text import one_line
from shoal.runtime.base.values import Value
from shoal.runtime.errors import LimitReached, NotFamily, UsageError
from shoal.runtime.models.types import Usage, total_calls
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.constants import CauseCode, Outcome
from shoal.runtime.protocol.messages import USER, Branch, FolderVersion, Message, Relation, Result, Schema, Task
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.protocol.supervisor_types import IdleReport, MapRequest
from shoal.runtime.protocol.swarm_config import Limits, SwarmConfig
from shoal.runtime.swarm import chunks, completion, events, family, goals, plans, questions
from shoal.runtime.swarm.events import SwarmEvent
from shoal.runtime.swarm.incremental_rules import Steps, run_to_end
from shoal.runtime.swarm.records import AgentRecord, Batch
from shoal.runtime.swarm.state import SwarmState

MAX_REMINDERS = 2
MAX_CRASHES = 5
MAX_INITIAL_FAILURES = 10


class SwarmRules:
    """Applies the rules to one swarm's state. `emit` must apply the event to `state` before it returns."""

    def __init__(self, state: SwarmState, emit: Callable[[SwarmEvent], None]) -> None:
        self.state = state
        self.emit = emit

    # Creating agents

    def create_swarm(self, root: str, name: str, config: SwarmConfig, task: Task, owner: str | None = None) -> None:
        """Create the swarm and its root, unless they exist."""
        if self.state.config is None:
            self.emit(events.SwarmCreated(config=config, owner=owner))
            self.add(events.Spawned(agent=root, name=name, profile=task.profile), task)

    def spawn(self, parent: AgentRecord, child: str, name: str | None, task: Task) -> AgentRecord:
        """Create a child with the id `child`, unless it exists, and return it."""
        if child not in self.state.members:
            self._check_spawn_limits(parent, 1)
            name = family.unused_name(self.state, parent, "agent") if name is None else name
            family.check_name(name)
            if name in self.state.children(parent.id):
                raise UsageError(
                    f"you already have a child named {name!r}; reach it with rlm.children()[{name!r}], "
                    "remove() it, or choose another name"
                )
            self.add(events.Spawned(agent=child, name=name, parent=parent.id, profile=task.profile), task)
        return self.state.members[child]

    def open_map_in_steps(self, parent: AgentRecord, request: MapRequest) -> Steps:
        """Start a map, or add to it those items that it lacks.

        If it has them all, resume its stopped items, except those that the user stopped individually.
        """
        batch = self.state.batches.get(request.id)
        count = len(batch.items) if batch else 0
        if request.first > count:
            raise UsageError(f"the map has {count:,} items, so the next cannot have the index {request.first:,}")
        new_items = request.items[count - request.first :]
        if batch and not new_items:
            self._check_running(parent)
            for item in (self.state.members[item] for item in batch.items):
                if item.is_map_item and item.result and item.result.outcome == "stopped" and not _user_stopped(item):
                    self.resume(item)
                yield
            return
        if request.task.profile.asks:  # chunks are not agents, so the limits on agents do not apply
            self._check_running(parent)
            request = chunks.with_shared_limits(request, len(new_items))
        else:
            self._check_spawn_limits(parent, len(new_items))
        stem = request.name if batch and request.name else family.unused_map_stem(self.state, parent, request.name)
        self.emit(
            events.MapOpened(
                batch=request.id,
                parent=parent.id,
                concurrency=request.concurrency,
                timeout=request.timeout,
                is_trial=request.is_trial,
            )
        )
        for index, context in enumerate(new_items, count):
            profile = request.task.profile.model_copy(update={"context": context})
            if index > count:
                profile = chunks.for_later_chunk(profile)
            agent, name = f"{request.id}-{index}", f"{stem}-{index}"
            spawned = events.Spawned(
                agent=agent, name=name, parent=parent.id, profile=profile, batch=request.id, index=index
            )
            self.add(spawned, request.task)
            yield

    def _check_spawn_limits(self, parent: AgentRecord, count: int) -> None:
        self._check_running(parent)
        limits = self.state.settings.limits
        if parent.depth >= limits.max_depth:
            raise LimitReached(
                f"you are at the depth limit of {limits.max_depth} (--max-depth) and cannot have children; "
                "use plain code or rlm.ask"
            )
        if count > (left := limits.max_agents - self.state.agent_count):
            raise LimitReached(
                f"this needs {count:,} more agent(s) and only {max(left, 0):,} of the swarm's {limits.max_agents:,} "
                "(--max-agents) are left; put more work in each item, or use rlm.ask_all"
            )

    def _check_running(self, member: AgentRecord) -> None:
        if member.held:
            raise LimitReached("you have been stopped")

    def add(self, spawned: events.Spawned, task: Task) -> None:
        """Create an agent and post its task, without checking limits or names."""
        if (workspace := spawned.profile.workspace).mode == "worktree":
            own = spawned.profile.model_copy(
                update={"workspace": workspace.model_copy(update={"owner": spawned.agent})}
            )
            spawned = spawned.model_copy(update={"profile": own})
        self.emit(spawned)
        member = self.state.members[spawned.agent]
        if task.branch:
            self.post(member, Message(kind="branch", branch=task.branch))
        if task.prompt:
            sender = self.state.members[spawned.parent].path if spawned.parent else USER
            relation: Relation = "parent" if spawned.parent else "user"
            first = Message(
                kind="text",
                sender=sender,
                relation=relation,
                role=task.role,
                text=task.prompt,
                opens=1,
                owes=task.owes,
                attachments=task.attachments,
            )
            self.post(member, first)

    # Messages

    def send(
        self, sender: AgentRecord, serial: tuple[int, int], address: str, text: Value, owes: Schema | None, urgent: bool
    ) -> None:
        """Post a message to a parent, sibling or child.

        A sender sends one message at a time, each with a higher `serial`, so one that is not higher is a repeat.
        """
        if serial <= sender.last_serial:
            return
        self._check_running(sender)
        receiver = family.find_relative(self.state, sender, address)
        family.check_is_agent(receiver)
        relation = family.relation(sender, receiver)
        if relation == "child" and not receiver.assignment:
            raise NotFamily(
                "your parent is the user's own program and reads no messages; give your answer as your result"
            )
        if owes and relation != "parent":
            raise UsageError("only a follow-up to your own child can name a schema")
        if owes and receiver.open and owes.key != (receiver.owes and receiver.owes.key):
            raise UsageError(f"{receiver.name} is still working; await its result() before you name another schema")
        self.check_mailbox(receiver)
        message = Message(kind="text", sender=sender.path, relation=relation, text=text, urgent=urgent, owes=owes)
        message = self.prepare_delivery(receiver, message)
        self.emit(events.Posted(agent=receiver.id, message=message, sender=sender.id, serial=serial))

    def rewind(self, member: AgentRecord, request: str, branch: Branch) -> None:
        """Tell a settled agent to go back to an earlier point in its history."""
        family.check_is_agent(member)
        if request not in self.state.user_requests:
            if not self.state.is_settled(member) or member.removed:
                raise UsageError(f"{member.path} is working; `shoal stop` it first, or use `shoal fork`")
            message = Message(seq=member.posted + 1, kind="branch", branch=branch)
            self.emit(events.Posted(agent=member.id, message=message, request=request))

    def check_mailbox(self, receiver: AgentRecord) -> None:
        if receiver.has_full_mailbox:
            raise LimitReached(f"{receiver.path} has {len(receiver.inbox):,} messages waiting; send fewer, longer ones")

    def prepare_delivery(self, receiver: AgentRecord, message: Message) -> Message:
        """Return the message with its sequence number, ready to post.

        A message from the parent or the user also releases a held agent, and opens an assignment if none is open.
        """
        instructs = message.relation in ("parent", "user")
        if instructs and receiver.held:
            self.emit(events.Released(agent=receiver.id))
        opens = receiver.assignment + 1 if instructs and not receiver.open else None
        return message.model_copy(update={"seq": receiver.posted + 1, "opens": opens})

    def notify(self, receiver: AgentRecord, preface: str, text: Value | None = None, *, retracts: bool = False) -> None:
        """Wake an agent with a notice from the runtime. With `retracts`, the result that it gave no longer counts."""
        self.post(receiver, Message(kind="notice", preface=preface, text=text, retracts=retracts))

    def post(self, receiver: AgentRecord, message: Message) -> None:
        self.emit(events.Posted(agent=receiver.id, message=message.model_copy(update={"seq": receiver.posted + 1})))

    # Ending assignments

    def report_idle(self, member: AgentRecord, report: IdleReport) -> None:
        """Record that an agent is idle, and end the assignments that this settles. Old reports are ignored."""
        if report == member.report or report.consumed < member.finished:
            return
        self.emit(events.WentIdle(agent=member.id, report=report))
        if report.error and member.open and report.assignment == member.assignment:
            self.fail(member, report.error)
        else:
            self.settle_upwards(member)

    def settle_upwards(self, member: AgentRecord | None) -> None:
        """Try to end the open assignment of the agent and of each ancestor in turn, for as long as they are settled."""
        while member and self.state.is_settled(member):
            if member.open:
                self._conclude(member)
            member = self.state.members.get(member.parent or "")

    def _conclude(self, member: AgentRecord) -> None:
        """Give a settled agent its result, unless a plan, a goal, a gate or a missing value calls for more work."""
        report = member.report
        assert report is not None, "an agent that is not held settles only by reporting"
        value = report.finished or report.text
        if value and member.parent is None and self.state.conduct.planning:
            plans.submit(self, member, value)
        elif goals.blocks_finish(self, member):
            pass
        elif result := report.finished or (report.value_in_text if member.owes else report.text):
            if not completion.blocks_finish(self, member, report):
                self.close(member, "done", value=result)
        elif member.owes and member.reminders < MAX_REMINDERS:
            self.post(member, Message(kind="reminder"))
        elif member.owes:
            last_reply = f"; it said: {one_line(report.text.inline)}" if report.text and report.text.inline else ""
            why = "it never gave a value that fits the schema, though reminded twice"
            self.close(member, "failed", reason=why + last_reply, code="failed")
        else:
            self.close(member, "failed", reason="the model ended its turn with an empty reply", code="failed")

    def close(
        self,
        member: AgentRecord,
        outcome: Outcome,
        value: Value | None = None,
        reason: str | None = None,
        code: CauseCode | None = None,
        origin: AgentRecord | None = None,
        tell_parent: bool = True,
        at_limit: bool = False,
    ) -> None:
        """End the agent's assignment. Any outcome other than "done" needs a `reason` and a `code`."""
        report = member.report
        gate = report.gate if report and report.assignment == member.assignment else None
        result = Result(
            agent=member.id,
            path=member.path,
            assignment=member.assignment,
            outcome=outcome,
            value=value,
            reason=reason,
            cause=StopCause(code=code, origin=(origin or member).id) if code else None,
            at_limit=at_limit or bool(report and report.at_limit and report.error == reason),
            schema_key=member.owes.key if member.owes else None,
            protected=gate.protected if gate else (),
        )
        self.emit(events.Settled(result=result))
        if member.parent and tell_parent:
            self._tell_parent(member, self.state.members[member.parent], result)
        if member.follow_ups and outcome == "done":
            self.emit(events.Posted(agent=member.id, message=self.prepare_delivery(member, member.follow_ups[0])))

    def _tell_parent(self, member: AgentRecord, parent: AgentRecord, result: Result) -> None:
        """Pass a result on: as the review of a plan, as a message, or as part of a map."""
        if member.id == self.state.critic and self.state.conduct.planning:
            plans.handle_review(self, parent, result)
        elif member.reports:
            self.post(parent, Message(kind="result", sender=member.path, relation="child", result=result))
        elif member.batch and member.is_map_item:
            batch = self.state.batches[member.batch]
            if cause := self._common_cause(batch, member):
                self.emit(events.MapAbandoned(batch=batch.id, cause=cause))
                run_to_end(self._stop_items_in_steps(batch, "its map was given up"))
            if batch.pending == 0 and parent.assignment:  # otherwise the user started the map
                self.post(parent, Message(kind="map_ended", batch=batch.id))

    def _common_cause(self, batch: Batch, latest: AgentRecord) -> str | None:
        """Return the reason for which a map's first items have all failed, or None if they have not failed alike."""
        if latest.is_chunk:
            report = latest.report
            return report.error if report and report.gives_up and report.assignment == latest.assignment else None
        first = batch.items[:MAX_INITIAL_FAILURES]
        if len(first) < MAX_INITIAL_FAILURES or latest.id not in first:
            return None
        items = [self.state.members[item] for item in first]
        results = [item.results.get(item.item_assignment) for item in items]
        reasons = [result.reason or "" for result in results if result and result.outcome == "failed"]
        return reasons[0] if len(reasons) == len(first) and have_same_cause(reasons) else None

    # Stopping and resuming

    def stop_in_steps(self, member: AgentRecord, by: Literal["user", "parent"]) -> Steps:
        """Stop an agent and its descendants. The parent is told, unless it asked for the stop."""
        reason = "stopped by the user" if by == "user" else "stopped by its parent"
        yield from self._hold_in_steps(member, "stopped", by, reason, tell_parent=by == "user")
        self.settle_upwards(member)

    def fail(self, member: AgentRecord, reason: str) -> None:
        """Fail an assignment that cannot continue. Its descendants are stopped, as nobody would collect their work."""
        run_to_end(self._hold_in_steps(member, "failed", "failed", reason, tell_parent=True))
        self.settle_upwards(member)

    def stop_map_in_steps(self, batch: Batch) -> Steps:
        yield from self._stop_items_in_steps(batch, "its parent left the map")
        self.settle_upwards(self.state.members[batch.parent])

    def _stop_items_in_steps(self, batch: Batch, reason: str) -> Steps:
        for item in (self.state.members[item] for item in batch.items):
            if item.open and item.is_map_item:
                yield from self._hold_in_steps(item, "stopped", "map_ended", reason, tell_parent=False)

    def _hold_in_steps(
        self, top: AgentRecord, outcome: Outcome, code: CauseCode, reason: str, *, tell_parent: bool
    ) -> Steps:
        """Hold an agent and its descendants, withdraw their questions and end their open assignments."""
        subtree = list(self.state.subtree(top))
        by_stop = outcome == "stopped"
        is_repeat = top.hold is not None and top.hold.origin == top.id and top.hold.by_stop >= by_stop
        if not (is_repeat and all(member.held for member in subtree)):
            self.emit(events.Held(agent=top.id, by_stop=by_stop))
        for member in subtree:
            questions.withdraw_all(self, member)
            yield
        for member in subtree[1:]:
            if member.open:
                inherited = reason if by_stop else f"{top.path} failed"
                self.close(member, "stopped", reason=inherited, code=code, origin=top, tell_parent=False)
                yield
        if top.open:
            self.close(top, outcome, reason=reason, code=code, tell_parent=tell_parent)

    def resume(self, top: AgentRecord) -> None:
        run_to_end(self.resume_in_steps(top))

    def resume_in_steps(self, top: AgentRecord) -> Steps:
        """Resume an agent, and the descendants that the same stop or failure held.

        A result never changes, so work that was cut short continues as the next assignment. A descendant that failed
        or was stopped separately is left as it is.
        """
        if top.goal and top.goal.status == "paused":
            goals.set_status(self, top, "active")
        hold, was_stopped = top.hold, top.result is not None and top.result.outcome == "stopped"
        resumed = [member for member in self.state.subtree(top) if hold and member.hold == hold and member is not top]
        if top.held or was_stopped:
            resumed.insert(0, top)
        for member in resumed:
            if member.removed:
                continue
            cause = member.result and member.result.cause
            if member.held:
                self.emit(events.Released(agent=member.id))
            if cause and (member is top or cause.origin != member.id):
                self.post(member, Message(kind="resume", opens=member.assignment + 1, owes=member.owes))
            yield
        goals.ensure_assignment(self, top)

    # Folders, pauses and budgets

    def record_folder(self, member: AgentRecord, name: str, kept: FolderVersion) -> None:
        """Record a saved version of a folder, unless a newer one is recorded."""
        if name not in member.kept or kept.serial > member.kept[name].serial:
            self.emit(events.FolderSaved(agent=member.id, name=name, kept=kept))

    def pause(self, pause: Pause) -> None:
        """Pause the swarm. If it is paused already, it keeps the first reason, unless that one ends by itself."""
        current = self.state.pause
        if current is None or (current.cause.code == "daily_limit" and pause.cause.code != "daily_limit"):
            self.emit(events.PauseChanged(reason=pause.reason, cause=pause.cause, needed_cost=pause.needed_cost))

    def end_pause(self) -> None:
        if self.state.pause:
            self.emit(events.PauseChanged())

    def reserve(self, member: AgentRecord, epoch: int, serial: int, spend: Spend, turn: int) -> None:
        self.emit(events.Reserved(agent=member.id, epoch=epoch, serial=serial, spend=spend, turn=turn))

    def settle(self, member: AgentRecord, serial: int, spend: Spend | None) -> None:
        """Replace a call's reservation with what it spent. If that is unknown (None), all of it is spent."""
        self.emit(events.Accounted(agent=member.id, serial=serial, spend=spend or member.reserved[serial]))

    def settle_all(self, member: AgentRecord) -> None:
        """Count as spent every reservation that an agent has for calls."""
        for serial in list(member.reserved):
            self.settle(member, serial, None)

    def set_margin(self, spend: Spend) -> None:
        self.emit(events.MarginSet(spend=spend))

    def charge_margin(self) -> None:
        """Count as spent any margin that the log's last owner left."""
        if self.state.margin != Spend():
            self.emit(events.MarginCharged())

    def record_usage(self, member: AgentRecord, usage: dict[str, Usage]) -> None:
        """Record an agent's usage, if it is newer than what is recorded."""
        if total_calls(usage) > total_calls(member.usage):
            self.emit(events.UsageRecorded(agent=member.id, usage=usage))

    def set_limits(self, limits: Limits) -> None:
        if limits != self.state.settings.limits:
            self.emit(events.LimitsChanged(limits=limits))

    # Removal and crashes

    def remove(self, member: AgentRecord) -> None:
        if not member.removed:
            run_to_end(self._hold_in_steps(member, "stopped", "removed", "removed by its parent", tell_parent=False))
            self.emit(events.Removed(agent=member.id))
            self.settle_upwards(member)

    def crashed(self, member: AgentRecord, cause: str) -> None:
        """Record that an agent's worker died. An agent that keeps crashing fails."""
        self.emit(events.Crashed(agent=member.id))
        if len(member.crashes) >= MAX_CRASHES:
            self.fail(member, f"its actor died {MAX_CRASHES} times while it was working ({cause})")


def _user_stopped(member: AgentRecord) -> bool:
    """Return whether the user stopped this agent itself, and not one of its ancestors."""
    return member.result is not None and member.result.cause == StopCause(code="user", origin=member.id)


def have_same_cause(reasons: list[str]) -> bool:
    """Return whether failures have one cause, ignoring numbers and all but the start of each reason."""
    return len({re.sub(r"\d+", "", reason)[:60] for reason in reasons}) == 1
