"""Serve the calls that agents make to the supervisor."""

from __future__ import annotations

import dataclasses
from typing import Any

from shoal.runtime.base.tasks import Clock
from shoal.runtime.base.values import Value
from shoal.runtime.errors import UsageError
from shoal.runtime.models.types import Usage, total
from shoal.runtime.protocol.autonomy import AutonomySettings, GoalRecord, Question, Timer
from shoal.runtime.protocol.causes import Pause
from shoal.runtime.protocol.messages import FolderVersion, Result, Schema, Task, Workspace
from shoal.runtime.protocol.permits import BlockRequest, CallOutcome, Permit, PermitBlock, PermitRequest, Spend
from shoal.runtime.protocol.provider_batches import ProviderBatch, ProviderBatchRequest, Rejection
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import (
    AgentDirectives,
    AgentEpoch,
    AgentInfo,
    AgentStatus,
    IdleReport,
    MapProgress,
    MapRequest,
)
from shoal.runtime.protocol.swarm_config import Limits
from shoal.runtime.supervisor import views
from shoal.runtime.supervisor.admission import Admission
from shoal.runtime.supervisor.cleanup import Cleaner
from shoal.runtime.supervisor.daily_budgets import DailyBudgets
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.swarm import budget, events, family, goals, provider_batches, questions, timers
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.rules import SwarmRules

POLL_SECONDS = 20.0
WAIT_SECONDS = 5.0  # short, because a wait that its caller has cancelled still counts until it ends
MESSAGES_PER_POLL = 5000
READ_MAIL_KEPT = 100


class AgentService(SupervisorApi):
    """Implements SupervisorApi, which documents the calls.

    Each call checks the caller's epoch first. A call that reports a change flushes the swarm's log before it returns,
    so that an agent never acts on something that a crash could undo.
    """

    def __init__(
        self, scheduler: Scheduler, admission: Admission, daily: DailyBudgets, cleaner: Cleaner, clock: Clock
    ) -> None:
        self._daily = daily
        self._admission = admission
        self._clock = clock
        self._scheduler = scheduler
        self._cleaner = cleaner
        self._caller = scheduler.placement_of

    async def _deciding_caller(self, agent_epoch: AgentEpoch) -> Placement:
        """Return the placement of a caller that will change its swarm, once no other decision is partly applied."""
        await self._caller(agent_epoch).swarm.until_decided()
        return self._caller(agent_epoch)

    async def check_in(self) -> None:
        """Do nothing. The answer alone tells the worker that there is a supervisor."""

    async def directives(
        self,
        agent_epoch: AgentEpoch,
        after: int,
        limits: Limits,
        moving: bool,
        recalls: int,
        conduct: AutonomySettings,
        harness: int,
    ) -> AgentDirectives:
        placement = self._caller(agent_epoch)
        swarm, member = placement.swarm, placement.member

        def has_changes() -> bool:
            has_mail = placement.active and member.posted > after
            return (
                has_mail
                or placement.leaving
                or (placement.moving, placement.recalls) != (moving, recalls)
                or placement.just_adopted
                or (swarm.state.settings.limits, swarm.state.conduct) != (limits, conduct)
                or self._scheduler.harness.version(swarm) != harness
            )

        await swarm.until(member.id, has_changes, POLL_SECONDS)
        unseen = [message for message in member.inbox if message.seq > after] if placement.active else []
        directives = AgentDirectives(
            [] if placement.leaving else unseen[:MESSAGES_PER_POLL],
            placement.leaving,
            placement.moving,
            swarm.state.settings.limits,
            placement.recalls,
            placement.just_adopted,
            swarm.state.conduct,
            self._scheduler.harness.version(swarm),
            placement in self._daily.awaited_reports,
        )
        placement.just_adopted = False
        await swarm.log.flush()
        return directives

    async def report_status(self, agent_epoch: AgentEpoch, serial: int, status: AgentStatus) -> None:
        self._record_status(self._caller(agent_epoch), serial, status)

    def _record_status(self, placement: Placement, serial: int, status: AgentStatus) -> None:
        """Record a status unless a newer one has arrived. Calls may be reordered or repeated."""
        status = self._scheduler.take_measurements(placement, status)
        if serial <= placement.status_serial:
            return
        placement.status_serial = serial
        placement.status = status
        placement.swarm.model_seconds = status.model_seconds or placement.swarm.model_seconds
        inbox = placement.member.inbox
        if len(inbox) > READ_MAIL_KEPT and inbox[READ_MAIL_KEPT].seq <= status.consumed:
            placement.swarm.log.append(events.MailRead(agent=placement.member.id, through=status.consumed))
        if status.activity != "idle" and not placement.active:  # the end of a job woke it
            self._scheduler.set_active(placement, True)
        self._scheduler.reschedule()

    async def report_idle(self, agent_epoch: AgentEpoch, serial: int, status: AgentStatus, report: IdleReport) -> bool:
        placement = await self._deciding_caller(agent_epoch)
        swarm, member = placement.swarm, placement.member
        self._record_status(placement, serial, status)
        if serial > placement.report_serial:
            placement.report_serial = serial
            swarm.decide(lambda rules: rules.report_idle(member, report))
            self._admission.note_idle(placement)
            self._scheduler.set_active(placement, member.finished < member.posted)
        leaving = placement.leaving
        await swarm.log.flush()
        return leaving

    async def admit(self, agent_epoch: AgentEpoch, serial: int, permit_request: PermitRequest) -> Permit | None:
        return await self._admission.admit(await self._deciding_caller(agent_epoch), serial, permit_request)

    async def settle(self, agent_epoch: AgentEpoch, serial: int, outcome: CallOutcome) -> None:
        caller = await self._deciding_caller(agent_epoch)
        self._admission.settle(caller, serial, outcome)
        await caller.swarm.log.flush()

    async def report_usage(self, agent_epoch: AgentEpoch, recalls: int, usage: dict[str, Usage]) -> None:
        await self._admission.report_usage(await self._deciding_caller(agent_epoch), recalls, usage)

    async def renew_block(self, agent_epoch: AgentEpoch, serial: int, request: BlockRequest) -> PermitBlock | None:
        caller = await self._deciding_caller(agent_epoch)
        block = self._admission.renew_block(caller, serial, request)
        if block is None or block.permit.max_output:
            await caller.swarm.log.flush()  # the reservation must survive a restart
        return block

    async def provider_batch(self, agent_epoch: AgentEpoch) -> ProviderBatch | None:
        caller = await self._deciding_caller(agent_epoch)
        return await caller.swarm.commit(lambda _: caller.member.provider_batch)

    async def reserve_provider_batch(
        self, agent_epoch: AgentEpoch, request: ProviderBatchRequest
    ) -> ProviderBatch | None:
        while self._daily.awaits_reports((caller := await self._deciding_caller(agent_epoch)).swarm):
            await self._daily.reports_changed.until(lambda: not self._daily.awaits_reports(caller.swarm), WAIT_SECONDS)
        epoch, now, daily = agent_epoch.epoch, self._clock(), self._daily.budget_of(caller.swarm)
        if caller.leaving:  # this may be a delayed duplicate, whose batch nobody would send
            return None
        batch = caller.swarm.decide(
            lambda rules: provider_batches.reserve(rules, caller.member, epoch, request, now, daily)
        )
        if batch is None:
            self._scheduler.unload(caller)
        await caller.swarm.log.flush()
        return batch

    async def report_provider_batch(self, agent_epoch: AgentEpoch, label: str, id: str) -> None:
        caller = await self._deciding_caller(agent_epoch)
        await caller.swarm.commit(
            lambda rules: provider_batches.update(rules, caller.member, label, stage="sent", id=id)
        )

    async def settle_provider_batch(
        self, agent_epoch: AgentEpoch, label: str, spend: Spend, rejection: Rejection | None
    ) -> None:
        caller = await self._deciding_caller(agent_epoch)
        if rejection:
            self._scheduler.unload(caller)
        await caller.swarm.commit(lambda rules: provider_batches.settle(rules, caller.member, label, spend, rejection))

    async def pause(self, agent_epoch: AgentEpoch, pause: Pause) -> None:
        swarm = (await self._deciding_caller(agent_epoch)).swarm
        self._admission.pause(swarm, pause)
        await swarm.log.flush()

    async def token(self, agent_epoch: AgentEpoch, base_url: str, refused: str | None) -> str:
        swarm = self._caller(agent_epoch).swarm
        assert swarm.credentials is not None
        return await swarm.tokens.get(swarm.credentials, base_url, refused)

    async def spawn(self, agent_epoch: AgentEpoch, child: str, name: str | None, task: Task) -> AgentInfo:
        caller = await self._deciding_caller(agent_epoch)
        await self._check_possible(task, caller)
        member = await caller.swarm.commit(lambda rules: rules.spawn(caller.member, child, name, task))
        return self._agent_info(caller, member)

    async def open_map(self, agent_epoch: AgentEpoch, order: MapRequest) -> int:
        caller = await self._deciding_caller(agent_epoch)
        await self._check_possible(order.task, caller)
        await caller.swarm.decide_in_steps(lambda rules: rules.open_map_in_steps(caller.member, order))
        batch = caller.swarm.state.batches[order.id]
        done = len(batch.items) - batch.pending
        await caller.swarm.log.flush()
        return done

    async def _check_possible(self, task: Task, caller: Placement) -> None:
        """Raise UsageError if no node has the labels and resources that a child needs."""
        if task.profile.labels or task.profile.resources:
            await self._scheduler.measure()  # a node may have joined a moment ago
            self._scheduler.node_selector.check_possible(task.profile, self._caller(caller.agent_epoch))

    async def collect(self, agent_epoch: AgentEpoch, batch_id: str, cursor: int, whole: bool) -> MapProgress:
        caller = self._caller(agent_epoch)
        state = caller.swarm.state
        batch = state.batches[batch_id]

        def ready() -> bool:
            return batch.pending == 0 or (not whole and len(batch.ended) > cursor)

        if not await self._scheduler.wait_without_running(caller, ready, WAIT_SECONDS):
            return MapProgress(results=[], cursor=cursor)
        current = [
            (index, result)
            for index, result in batch.ended[cursor:]
            if result.assignment == state.members[result.agent].item_assignment
        ]
        progress = MapProgress(results=current, cursor=len(batch.ended), cause=batch.cause)
        await caller.swarm.log.flush()
        return progress

    async def stop_map(self, agent_epoch: AgentEpoch, batch_id: str) -> None:
        swarm = (await self._deciding_caller(agent_epoch)).swarm
        if batch := swarm.state.batches.get(batch_id):
            await swarm.decide_in_steps(lambda rules: rules.stop_map_in_steps(batch))
            await swarm.log.flush()

    async def result(self, agent_epoch: AgentEpoch, child_id: str, assignment: int | None) -> Result | int:
        caller = self._caller(agent_epoch)
        child = family.own_child(caller.swarm.state, caller.member, child_id)
        wanted = assignment or child.assignment
        ended = await self._scheduler.wait_without_running(
            caller, lambda: child.assignment > wanted or not child.open, WAIT_SECONDS
        )
        result = child.results.get(wanted)
        if ended and result is None:
            raise UsageError(f"that result of {child.name} has been replaced by later ones; call result() again")
        await caller.swarm.log.flush()
        return result if ended and result else wanted

    async def send(
        self, agent_epoch: AgentEpoch, serial: int, to: str, text: Value, owes: Schema | None, urgent: bool
    ) -> None:
        caller = await self._deciding_caller(agent_epoch)
        await caller.swarm.commit(
            lambda rules: rules.send(caller.member, (agent_epoch.epoch, serial), to, text, owes, urgent)
        )

    async def stop_child(self, agent_epoch: AgentEpoch, child_id: str, remove: bool) -> None:
        caller = await self._deciding_caller(agent_epoch)
        child = family.own_child(caller.swarm.state, caller.member, child_id)
        if remove:
            await caller.swarm.commit(lambda rules: rules.remove(child))
        else:
            await caller.swarm.decide_in_steps(lambda rules: rules.stop_in_steps(child, by="parent"))
            await caller.swarm.log.flush()

    async def ask(self, agent_epoch: AgentEpoch, question: Question, blocks_goal: bool) -> str:
        caller = await self._deciding_caller(agent_epoch)
        return await caller.swarm.commit(lambda rules: questions.ask(rules, caller.member, question, blocks_goal))

    async def until_closed(self, agent_epoch: AgentEpoch, question: str) -> int | None:
        caller = self._caller(agent_epoch)
        state = caller.swarm.state
        closed = await self._scheduler.wait_without_running(
            caller, lambda: question not in state.questions, WAIT_SECONDS
        )
        posted = caller.member.posted
        await caller.swarm.log.flush()
        return posted if closed else None

    async def withdraw(self, agent_epoch: AgentEpoch, question: str) -> None:
        caller = await self._deciding_caller(agent_epoch)

        def withdraw(rules: SwarmRules) -> None:
            questions.withdraw(rules, caller.member, question)
            rules.settle_upwards(caller.member)

        await caller.swarm.commit(withdraw)

    async def goal(self, agent_epoch: AgentEpoch, complete: bool) -> GoalRecord | None:
        caller = await self._deciding_caller(agent_epoch)
        if complete:
            if caller.swarm.state.conduct.planning:
                raise UsageError("a goal cannot be reached by planning; reply with your plan")
            await caller.swarm.commit(lambda rules: goals.set_status(rules, caller.member, "complete"))
        return caller.member.goal

    async def start_timer(self, agent_epoch: AgentEpoch, timer: Timer) -> None:
        swarm = (await self._deciding_caller(agent_epoch)).swarm
        await swarm.commit(lambda rules: timers.start(rules, timer, self._clock()))

    async def timers(self, agent_epoch: AgentEpoch, cleared: list[str]) -> list[Timer]:
        swarm = (await self._deciding_caller(agent_epoch)).swarm
        own = [timer for timer in swarm.state.timers.values() if timer.agent == agent_epoch.agent and not timer.by_user]
        await swarm.commit(lambda rules: timers.clear(rules, *(timer.id for timer in own if timer.id in cleared)))
        return [timer for timer in own if timer.id not in cleared]

    async def check_epoch(self, agent_epoch: AgentEpoch) -> None:
        self._caller(agent_epoch)

    async def after_gc(self, agent_epoch: AgentEpoch) -> None:
        await self._cleaner.wait_for_gc()
        self._caller(agent_epoch)

    async def record_folder(self, agent_epoch: AgentEpoch, agent: str, name: str, kept: FolderVersion) -> None:
        swarm = (await self._deciding_caller(agent_epoch)).swarm
        await swarm.commit(lambda rules: rules.record_folder(swarm.state.members[agent], name, kept))

    async def saved_folders(self, agent_epoch: AgentEpoch, child_id: str) -> tuple[Workspace, dict[str, FolderVersion]]:
        caller = self._caller(agent_epoch)
        child = (
            caller.member
            if child_id == agent_epoch.agent
            else family.own_child(caller.swarm.state, caller.member, child_id)
        )
        kept = dict(child.kept)
        await caller.swarm.log.flush()
        return child.profile.workspace, kept

    async def children(self, agent_epoch: AgentEpoch) -> list[AgentInfo]:
        caller = self._caller(agent_epoch)
        return self._agent_infos_under(caller, caller.member.id)

    async def family(self, agent_epoch: AgentEpoch) -> dict[str, Any]:
        caller = self._caller(agent_epoch)
        me = caller.member
        parent = caller.swarm.state.members[me.parent] if me.parent else None
        return {
            "me": self._agent_info(caller, me).model_dump(),
            "parent": self._agent_info(caller, parent).model_dump() if parent else None,
            "siblings": [info.model_dump() for info in self._agent_infos_under(caller, me.parent) if info.id != me.id],
            "children": [info.model_dump() for info in self._agent_infos_under(caller, me.id)],
        }

    async def usage(self, agent_epoch: AgentEpoch, own: dict[str, Usage]) -> dict[str, float | None]:
        caller = self._caller(agent_epoch)
        caller.status = dataclasses.replace(caller.status, usage=own)
        state = caller.swarm.state
        _, usage = views.tally(state, state.root, self._scheduler.placements)
        return {
            **total(usage).model_dump(),
            "agents": state.agent_count,
            **budget.left(state, caller.member, self._clock(), self._daily.budget_of(caller.swarm)),
        }

    def _agent_info(self, caller: Placement, member: AgentRecord) -> AgentInfo:
        return views.agent_info(caller.swarm.state, member, self._scheduler.placements.get(member.id))

    def _agent_infos_under(self, caller: Placement, parent: str | None) -> list[AgentInfo]:
        return [
            self._agent_info(caller, child)
            for child in caller.swarm.state.children(parent).values()
            if not (child.removed or child.is_chunk)
        ]
