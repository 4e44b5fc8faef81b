"""The state of a swarm, which is computed by applying the events of its log in order.

Its fields are stored in checkpoints by name, so they must not be renamed.

An agent is *settled* when neither it nor any descendant is busy (see `records.py`) or has an open question. An
assignment normally gets its result when its agent settles.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shoal.runtime.base.values import Value
from shoal.runtime.models.types import ModelSpec, Usage
from shoal.runtime.protocol.autonomy import AutonomySettings, Question, Timer
from shoal.runtime.protocol.causes import Pause, StopCause, old_cause, old_pause
from shoal.runtime.protocol.constants import Outcome
from shoal.runtime.protocol.messages import Result
from shoal.runtime.protocol.permissions import Permissions
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch
from shoal.runtime.protocol.supervisor_types import IdleReport
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.storage.log import LogType
from shoal.runtime.swarm import events
from shoal.runtime.swarm.daily_spend import NO_OWNER, DailySpend, day_of
from shoal.runtime.swarm.events import SwarmEvent
from shoal.runtime.swarm.records import NO_SPEND, AgentRecord, Alert, Batch, Hold

RESULTS_KEPT = 16
USER_REQUESTS_KEPT = 256
CRASH_MEMORY_SECONDS = 600
ALERTS_KEPT = 1000
_YEAR_2100 = 4_102_444_800.0


@dataclass
class SwarmState:
    """Everything that is stored about a swarm. Only `apply` changes its fields."""

    config: SwarmConfig | None = None
    members: dict[str, AgentRecord] = field(default_factory=dict)
    batches: dict[str, Batch] = field(default_factory=dict)
    user_requests: dict[str, int] = field(default_factory=dict)
    """The assignment that each recent request from the user opened or steered. Repeats are recognized by this."""
    active_at: float = 0.0
    pause: Pause | None = None
    holds: int = 0
    turns: int = 0
    worked: float = 0.0
    """The seconds that count against its time limit, up to `active_at`."""
    latest_snapshot: str | None = None
    conduct: AutonomySettings = field(default_factory=AutonomySettings)
    """Its autonomy settings."""
    task: Value | None = None
    """The text that opened the root's latest assignment."""
    critic: str | None = None
    questions: dict[str, Question] = field(default_factory=dict)
    timers: dict[str, Timer] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    alerts_raised: int = 0
    deferred_behind: int = 0
    """The number of provider batches that there were when a chunk was last deferred."""
    margin: Spend = NO_SPEND
    """The most that calls can cost whose reservations are not stored yet. It counts as spent only after a crash."""
    daily: DailySpend = field(default_factory=DailySpend)
    owner: str | None = None
    """The user whose keys and environment it runs with."""

    def __post_init__(self) -> None:
        self.touched: dict[str, None] = {}
        """The agents that events have changed since the supervisor last acted on them."""
        self.agent_count = sum(not member.is_chunk for member in self.members.values())
        """The number of members that count against `max_agents`."""
        self.batching = {id: one for id, one in self.members.items() if one.provider_batch or one.is_deferred}
        """The chunks that have a provider batch or are deferred."""
        self.reserving = {id: one for id, one in self.members.items() if one.reserved}
        """The agents that have reservations for calls."""
        self._children: dict[str | None, dict[str, AgentRecord]] = {}
        self._unsettled_children: dict[str, set[str]] = {}
        for member in self.members.values():
            self._children.setdefault(member.parent, {})[member.name] = member
            self._touch(member)

    @property
    def settings(self) -> SwarmConfig:
        assert self.config is not None
        return self.config

    @property
    def permissions(self) -> Permissions:
        return Permissions.of(self.settings, self.conduct)

    @property
    def root(self) -> AgentRecord:
        return next(iter(self.members.values()))

    @property
    def person(self) -> str:
        """The name under which its usage is counted."""
        return self.owner or NO_OWNER

    def costs_on(self, today: int) -> Mapping[str, float]:
        """Return the dollars that it counts against today's limits, by person."""
        return self.daily.costs_on(today) or {self.person: self._reserved_cost()}

    def _reserved_cost(self) -> float:
        calls = sum(spend.cost for member in self.reserving.values() for spend in member.reserved.values())
        return calls + sum(one.provider_batch.reserved.cost for one in self.batching.values() if one.provider_batch)

    def children(self, agent: str | None) -> dict[str, AgentRecord]:
        """Return an agent's children by name."""
        return self._children.get(agent, {})

    def subtree(self, member: AgentRecord) -> Iterator[AgentRecord]:
        """Yield an agent and its descendants, parents first."""
        yield member
        for child in self.children(member.id).values():
            if child.id in self._children:
                yield from self.subtree(child)
            else:  # most agents have no children, and a generator for each would be slow
                yield child

    def lineage(self, member: AgentRecord) -> Iterator[AgentRecord]:
        """Yield an agent and then its ancestors, ending with the root."""
        yield member
        while member.parent:
            member = self.members[member.parent]
            yield member

    def seconds_worked(self, now: float) -> float:
        """Return the time for which the swarm was not settled, paused or only waiting for the user."""
        is_working = bool(self.members) and not self.pause and not self.is_settled(self.root)
        if is_working and not self.waits_only_for_a_person(self.root):
            return self.worked + max(0, now - self.active_at)
        return self.worked

    def waits_only_for_a_person(self, top: AgentRecord) -> bool:
        """Return whether every unsettled agent from `top` down has an open question, or has a descendant with one."""
        if not self.questions:
            return False
        asking = {ancestor.id for q in self.questions.values() for ancestor in self.lineage(self.members[q.agent])}
        below = (agent for agent in asking if any(other is top for other in self.lineage(self.members[agent])))
        return top.id in asking and all(self._unsettled_children.get(agent, asking) <= asking for agent in below)

    def at_path(self, path: str) -> AgentRecord | None:
        found = None
        for name in path.split("/"):
            found = self.children(found.id if found else None).get(name)
            if found is None:
                return None
        return found

    def is_settled(self, member: AgentRecord) -> bool:
        """Return whether neither the agent nor any descendant is busy or has an open question."""
        return not (member.busy or member.id in self._unsettled_children or self.questions_of(member))

    @property
    def is_working(self) -> bool:
        """Whether any of its agents is busy or has an open question, even if it is paused."""
        return self.config is not None and not self.is_settled(self.root)

    @property
    def has_work_or_timers(self) -> bool:
        return self.is_working or bool(self.timers)

    def questions_of(self, member: AgentRecord) -> list[Question]:
        return [question for question in self.questions.values() if question.agent == member.id]

    def model_of(self, member: AgentRecord) -> ModelSpec:
        return member.model or member.profile.model or self.settings.model

    def apply(self, event: SwarmEvent) -> None:
        self.worked, self.active_at = self.seconds_worked(event.at), event.at
        self.daily.advance(day_of(event.at), self.person, self._reserved_cost)
        match event:
            case events.SwarmCreated():
                self.config, self.owner = event.config, event.owner
            case events.OwnerChanged():
                # Only an administrator can take a swarm over, and it must stop loading the last owner's skills.
                self.config = self.settings.model_copy(update={"harness": self.settings.harness.used_by(None)})
                self.owner = event.owner
            case events.LimitsChanged():
                self.config = self.settings.model_copy(update={"limits": event.limits})
                for member in list(self.batching.values()):
                    self._set_batching(member, member.provider_batch, False)
            case events.MapOpened():
                new = Batch(event.batch, event.parent, None, None, opened_at=event.at)
                batch = self.batches.setdefault(event.batch, new)
                batch.concurrency, batch.timeout, batch.is_trial = event.concurrency, event.timeout, event.is_trial
            case events.MapAbandoned():
                self.batches[event.batch].cause = event.cause
            case events.Spawned():
                self._spawned(event)
            case events.Posted():
                self._posted(event)
            case events.MailRead():
                member = self.members[event.agent]
                member.inbox = [message for message in member.inbox if message.seq > event.through]
            case events.WentIdle():
                self._went_idle(self.members[event.agent], event.report)
            case events.Settled():
                self._settled(event.result, event.at)
            case events.Held():
                self._held(self.members[event.agent], event.by_stop)
            case events.Released():
                self.members[event.agent].held = False
                self._touch(self.members[event.agent])
            case events.Removed():
                self._removed(self.members[event.agent])
            case events.Crashed():
                member = self.members[event.agent]
                member.crashes = [at for at in member.crashes if at > event.at - CRASH_MEMORY_SECONDS] + [event.at]
            case events.FolderSaved():
                self.members[event.agent].kept[event.name] = event.kept
            case events.UsageRecorded():
                self._record_usage(self.members[event.agent], event.usage)
            case events.Reserved():
                self._reserved(self.members[event.agent], event)
            case events.Accounted():
                member = self.members[event.agent]
                self._charge(member, event.spend - member.reserved.pop(event.serial))
                if not member.reserved:
                    del self.reserving[member.id]
            case events.MarginSet():
                self.margin = event.spend
            case events.MarginCharged():
                self._charge(self.root, self.margin)
                self.margin = NO_SPEND
            case events.ProviderBatchSet():
                self._set_batching(self.members[event.agent], event.batch, False)
            case events.ProviderBatchSettled():
                self._set_batching(self.members[event.agent], None, False)
                self._charge(self.members[event.agent], event.spend)
            case events.ChunkDeferred():
                self._set_batching(self.members[event.agent], None, bool(event.behind))
                self.deferred_behind = event.behind or self.deferred_behind
            case events.PauseChanged():
                self._paused(event)
            case events.RootRenamed():
                self._rename(self.root, event.name)
            case events.Deferred():
                member = self.members[event.agent]
                member.follow_ups += (event.message,)
                self._remember_request(event.request, member.assignment + len(member.follow_ups))
                self._touch(member)
            case events.AutonomySet():
                self.conduct = event.conduct
                self._remember_request(event.request, self.root.assignment)
            case events.GoalSet():
                self.members[event.agent].goal = event.goal
                self._touch(self.members[event.agent])
            case events.SentBack():
                member = self.members[event.agent]
                member.novel_cells, member.stalls = event.novel_cells, event.stalls
            case events.CriticChosen():
                self.critic = event.agent
            case events.Asked():
                self.questions[event.question.id] = event.question
                self._touch(self.members[event.question.agent])
                self._remember_request(f"asked {event.question.id}", 0)
                self._alert(question=event.question)
            case events.Decided():
                member = self.members[self.questions.pop(event.question).agent]
                self._remember_request(event.request, member.assignment)
                self._touch(member)
            case events.TimerSet():
                self.timers[event.timer.id] = event.timer
            case events.TimerCleared():
                del self.timers[event.timer]
            case events.Alerted():
                self.alerts = [alert for alert in self.alerts if alert.number > event.number]

    def _held(self, top: AgentRecord, by_stop: bool) -> None:
        """Hold an agent and its descendants. One that a separate stop or failure holds keeps that hold."""
        self.holds += 1
        earlier, hold = top.hold, Hold(top.id, self.holds, by_stop)
        for member in self.subtree(top):
            if not member.held or member.hold == earlier:
                member.hold = hold
            member.held, member.jobs, member.crashes = True, False, []
            self._touch(member)

    def _paused(self, event: events.PauseChanged) -> None:
        self.pause = None
        if event.reason:
            stored = event.cause and Pause(reason=event.reason, cause=event.cause, needed_cost=event.needed_cost)
            self.pause = stored or old_pause(event.reason)
            self._alert(reason=self.pause.with_advice)
        self._touch(self.root)

    def _alert(self, result: Result | None = None, question: Question | None = None, reason: str | None = None) -> None:
        if self.settings.hook:
            self.alerts_raised += 1
            self.alerts.append(Alert(self.alerts_raised, self.active_at, result, question, reason))
            del self.alerts[:-ALERTS_KEPT]

    def _remember_request(self, request: str | None, assignment: int) -> None:
        if request:
            self.user_requests[request] = assignment
            if len(self.user_requests) > USER_REQUESTS_KEPT:
                del self.user_requests[next(iter(self.user_requests))]

    def _spawned(self, event: events.Spawned) -> None:
        parent = self.members[event.parent] if event.parent else None
        path, depth = (f"{parent.path}/{event.name}", parent.depth + 1) if parent else (event.name, 0)
        member = AgentRecord(
            event.agent, event.name, path, event.parent, depth, event.profile, event.batch, event.index
        )
        member.born_at = event.at
        self.agent_count += not member.is_chunk
        self.members[member.id] = self._children.setdefault(event.parent, {})[member.name] = member
        if parent and parent.profile.workspace.tree is None and event.profile.workspace.mode != "none":
            self.latest_snapshot = event.profile.workspace.tree or self.latest_snapshot
        if event.batch:
            self.batches[event.batch].items.append(member.id)

    def _posted(self, event: events.Posted) -> None:
        member, message = self.members[event.agent], event.message
        member.inbox.append(message)
        member.posted, member.model = message.seq, message.model or member.model
        if member.follow_ups and message.request == member.follow_ups[0].request:
            member.follow_ups = member.follow_ups[1:]
        if message.branch and message.seq == 1:
            member.source = message.branch.source
        member.reminders += message.kind == "reminder"
        if message.opens:
            resumed = message.kind == "resume"
            if resumed and member.is_map_item:
                member.item_assignment = message.opens
            member.assignment, member.open, member.owes, member.reminders = message.opens, True, message.owes, 0
            member.stalls, member.hold, member.opened_at = 0, None, event.at
            if member.parent is None and message.text:
                self.task = message.text
            if member.batch and member.is_map_item:
                self.batches[member.batch].pending += 1
                self.batches[member.batch].cause = None
            if not resumed:
                follow_up = not member.is_map_item and message.relation == "parent"
                member.reports = member.parent is not None and (member.batch is None or follow_up)
        if event.sender and event.serial:
            self.members[event.sender].last_serial = event.serial
        self._remember_request(event.request, member.assignment)
        self._touch(member)

    def _went_idle(self, member: AgentRecord, report: IdleReport) -> None:
        member.report, member.finished = report, report.consumed
        self._record_usage(member, report.usage)
        member.jobs = report.jobs and not member.held
        member.inbox = [message for message in member.inbox if message.seq > report.consumed]
        member.crashes = []
        self._touch(member)

    def _reserved(self, member: AgentRecord, event: events.Reserved) -> None:
        """Charge a reservation. Any from an earlier epoch belong to calls that were cut off, and stay spent."""
        if event.epoch != member.reserved_epoch:
            member.reserved, member.reserved_epoch = {}, event.epoch
        member.reserved[event.serial], self.reserving[member.id] = event.spend, member
        self.turns += max(0, event.turn - member.turns)
        member.turns = max(member.turns, event.turn)
        self._charge(member, event.spend)

    def _set_batching(self, chunk: AgentRecord, batch: ProviderBatch | None, is_deferred: bool) -> None:
        before, after = (one.reserved if one else NO_SPEND for one in (chunk.provider_batch, batch))
        self._charge(chunk, after - before)
        chunk.provider_batch, chunk.is_deferred = batch, is_deferred
        if batch or is_deferred:
            self.batching[chunk.id] = chunk
        else:
            self.batching.pop(chunk.id, None)
        self._touch(chunk)

    def _record_usage(self, member: AgentRecord, usage: dict[str, Usage]) -> None:
        """Record an agent's usage. Calls made under no limit are charged here, so they count against a later limit."""
        before, member.usage = member.usage, usage
        tokens, cost = sum(used.tokens for used in usage.values()), sum(used.cost for used in usage.values())
        if tokens > member.spent.tokens:
            self._charge(member, Spend(tokens=tokens - member.spent.tokens, cost=max(0, cost - member.spent.cost)))
        self.daily.add_usage(before, usage)

    def _charge(self, member: AgentRecord, spend: Spend) -> None:
        member.spent += spend
        self.daily.charge(spend.cost)
        for ancestor in self.lineage(member):
            ancestor.subtree_spent += spend

    def _settled(self, result: Result, at: float) -> None:
        member = self.members[result.agent]
        if result.cause is None and result.outcome != "done":
            result = result.model_copy(update={"cause": _infer_cause(result, member)})
        member.open, member.ended_at = False, at
        if member.parent is None:
            self._alert(result=result)
        member.results[result.assignment] = result
        member.results.pop(result.assignment - RESULTS_KEPT, None)
        if member.batch and member.index is not None and member.is_map_item:
            batch = self.batches[member.batch]
            batch.pending -= 1
            batch.ended.append((member.index, result))
            is_users = not self.members[batch.parent].assignment
            if batch.pending == 0 and is_users and (batch.cause or not batch.is_trial):
                self._alert(result=self._map_result(batch, result))
        self._touch(member)

    def _map_result(self, batch: Batch, last: Result) -> Result:
        """Summarize a finished map as a result of the root, for the hook."""
        failed = sum(result.outcome != "done" for result in dict(batch.ended).values())
        outcome: Outcome = "failed" if batch.cause else "stopped" if last.outcome == "stopped" else "done"
        reason = batch.cause or (f"{failed:,} of {len(batch.items):,} items have no result" if failed else None)
        return Result(agent=self.root.id, path=self.root.path, assignment=0, outcome=outcome, reason=reason)

    def _removed(self, removed: AgentRecord) -> None:
        # It stays in the tree so that its log can be found, under a name that `spawn` would refuse.
        self._rename(removed, f"{removed.name}~{removed.id.partition('-')[2]}")
        for member in self.subtree(removed):
            member.removed = True
        self.timers = {id: timer for id, timer in self.timers.items() if not self.members[timer.agent].removed}

    def _rename(self, top: AgentRecord, name: str) -> None:
        siblings, old_path, new_path = self._children[top.parent], top.path, top.path.removesuffix(top.name) + name
        del siblings[top.name]
        top.name, siblings[name] = name, top
        for member in self.subtree(top):
            member.path = new_path + member.path.removeprefix(old_path)
        self._touch(top)

    def _touch(self, member: AgentRecord) -> None:
        """Mark an agent and its ancestors as changed, and update which of them are settled."""
        self.touched[member.id] = None
        while member.parent:
            self.touched[member.parent] = None
            unsettled = self._unsettled_children.setdefault(member.parent, set())
            if self.is_settled(member):
                unsettled.discard(member.id)
            else:
                unsettled.add(member.id)
            if not unsettled:
                del self._unsettled_children[member.parent]
            member = self.members[member.parent]


def _infer_cause(result: Result, member: AgentRecord) -> StopCause:
    """Work out the cause of a result that was stored before results had causes."""
    if result.outcome == "failed":
        return StopCause(code="failed", origin=member.id)
    return old_cause(result.reason or "", "failed", member.hold.origin if member.held and member.hold else member.id)


SWARM_LOG: LogType[SwarmState, SwarmEvent] = LogType(
    SwarmState,
    SwarmEvent,
    oldest_checkpoint=3,
    lost_numbers={"cell_timeout": 600.0, "idle_unload": 1800.0, "due": _YEAR_2100},
)
