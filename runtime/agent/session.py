"""Run an agent's turns on a worker, until it unloads."""

from __future__ import annotations

import asyncio
import dataclasses
from typing import Any

from shoal.runtime.agent import events, runtime_messages
from shoal.runtime.agent.agent_harness import AgentHarness
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.base_session import BaseSession
from shoal.runtime.agent.checkpoints import Checkpoints
from shoal.runtime.agent.context import BranchMemory
from shoal.runtime.agent.factory import AgentDeps, StartupParts, build_turn
from shoal.runtime.agent.kernel_manager import KernelManager
from shoal.runtime.agent.partial_replies import PartialReplies
from shoal.runtime.agent.state import AgentLog, AgentState
from shoal.runtime.agent.text_results import TextResults
from shoal.runtime.base.values import Value
from shoal.runtime.protocol.constants import Activity
from shoal.runtime.protocol.supervisor_types import AgentStatus, IdleReport, Lease


class Session(BaseSession):
    """One period in which an agent is loaded, and runs turns."""

    def __init__(self, lease: Lease, deps: AgentDeps) -> None:
        super().__init__(lease, deps, "cell")
        self.partial_replies = PartialReplies()
        self._workspace = AgentWorkspace(lease, self._store, deps.supervisor, deps.folder, self._waits, deps.kernels)
        self._activity_began = self._model_seconds = 0.0
        self._harness: AgentHarness
        self._consumed_at = (0, 0)  # a log length, and the last message consumed at that length
        self._durably_consumed = 0
        self._kernel_manager: KernelManager | None = None
        self._checkpoints: Checkpoints | None = None

    async def _save(self) -> None:
        if self._kernel_manager and self._checkpoints:
            await self._kernel_manager.stop_and_save()
            await self._kernel_manager.discard_kernel()
            await self._workspace.save(scratch_too=True)
            await self._checkpoints.record_pending()

    def _final_status(self) -> AgentStatus:
        return dataclasses.replace(self._status(), unsaved=_unsaved_variables(self._log.state) if self._log else None)

    async def _close(self) -> None:
        if self._kernel_manager:
            await self._kernel_manager.discard_kernel()
        if self._checkpoints:
            await self._checkpoints.close()
        await self._workspace.close()

    @property
    def log_segments(self) -> int | None:
        return self._log.segments if self._log and not self._log.failure else None

    async def manage_jobs(self, action: str, job: str, offset: int) -> Any:
        """List, tail or kill the agent's shell jobs for the user. Raises KernelError."""
        return await self._kernel_manager.manage_jobs(action, job, offset) if self._kernel_manager else []

    async def record_changes(self) -> None:
        """Store the changes to files that running code has made so far, so that a diff includes them."""
        if self._log and self._checkpoints and not self._directives.leaving:
            await self._workspace.save()
            await self._checkpoints.record_pending()
            await self._log.flush()

    async def _work(self, log: AgentLog) -> None:
        """Alternate between running a turn and waiting for input."""
        lease = self._lease
        parts = StartupParts(
            lease,
            self._deps,
            self._directives,
            self._store,
            self._blobs,
            self._workspace,
            self._mailbox,
            self._caller,
            self._recorder,
            self.partial_replies,
            self._tasks,
            self._changed,
            self._set_activity,
        )
        self._log_loading(log)
        checkpoints = self._checkpoints = Checkpoints(
            lease, log, self._workspace, self._store, self._deps.folder, self._waits, self._tasks
        )
        turn = build_turn(parts, log, checkpoints)
        self._kernel_manager, self._harness = turn.kernel_manager, turn.commands.agent_harness
        self.partial_replies.read_output = turn.kernel_manager.partial_output
        self._log_interrupted_work(log)
        self._mailbox.discard_through(log.state.consumed)
        text_results = TextResults(log, self._blobs, turn.kernel_manager)
        while True:
            await self._apply_branch(log, turn.kernel_manager)
            await turn.run()
            if turn.inbox.has_new_input and not log.state.error and not self._directives.moving:
                continue
            await self._harness.after_turn()
            before = self._idle_state(log)
            if log.state.in_turn or await self._report_idle(log, checkpoints, await text_results.value()):
                return
            await self._changed.until(
                lambda: (
                    turn.inbox.has_new_input
                    or turn.kernel_manager.has_revoked_access
                    or self._idle_state(log) != before  # noqa: B023
                )
            )

    def _idle_state(self, log: AgentLog) -> object:
        """Return the state that the supervisor must be told about if it changes between turns."""
        return log.state.finished, bool(log.state.jobs), len(log.state.detached_jobs), self._harness.is_busy

    def _log_loading(self, log: AgentLog) -> None:
        lease, config = self._lease, self._lease.config
        if log.state.born is None:
            model, prompt, tool = lease.profile.model or config.model, config.system_prompt, config.tool_description
            log.append(events.Created(path=lease.path, model=model, system_prompt=prompt, tool_description=tool))
        log.append(events.Loaded(node=lease.node))

    def _log_interrupted_work(self, log: AgentLog) -> None:
        """Log the user cell, jobs and kernel that were lost when the agent last unloaded or crashed."""
        state = log.state
        if state.user_cell:
            log.append(
                events.UserCellEnded(request=state.user_cell, text="[A crash cut this off; it was not run again.]")
            )
        for key, job in list(state.jobs.items()):
            if key in state.batches and state.cell_is_running:
                log.append(events.Collected(key=key))  # the interrupted cell's output will mention it
            else:
                batches = runtime_messages.interrupted_batches(state)
                text = f"[{job} was cut off when you were stopped, or by a crash.{batches}]"
                log.append(events.Noted(key=key, text=text, wakes=True))
        for key, job in list(state.detached_jobs.items()):
            log.append(events.Noted(key=key, text=f"[{job} was cut off by a crash.]", wakes=False))
        if state.cells and not state.cell_is_running:
            self._note_new_kernel(log, "Your kernel was shut down since your last step.")

    def _note_new_kernel(self, log: AgentLog, why: str) -> None:
        text = f"[{why} {runtime_messages.new_kernel(log.state, self._deps.clock())}]"
        log.append(events.Noted(key="kernel", text=text, wakes=False))

    async def _apply_branch(self, log: AgentLog, kernel_manager: KernelManager) -> None:
        """If the next message is a fork or rewind, replace the conversation and variables with those of its branch."""
        if not self._mailbox.messages or (branch := self._mailbox.messages[0].branch) is None:
            return
        seq = self._mailbox.messages[0].seq
        await kernel_manager.discard_kernel()
        kernel_manager.on_cell_end(False)
        memory = await BranchMemory.load(self._blobs, branch)
        log.append(
            events.Branched(
                through=seq,
                branch=branch,
                rewound=seq > 1,
                entries=len(memory.entries),
                summary=memory.summary,
                task=memory.task,
                snapshot=memory.snapshot,
                cells=memory.cells,
            )
        )
        self._note_new_kernel(log, "Your history was branched here, which alone does not put files back.")
        self._mailbox.discard_through(seq)

    async def _report_idle(self, log: AgentLog, checkpoints: Checkpoints, value_in_text: Value | None) -> bool:
        """Save the agent's folders, tell the supervisor how the turn ended, and return whether to unload."""
        state = log.state
        if (unsaved := await self._workspace.save(scratch_too=True)) and not state.error:
            log.append(events.TurnFailed(text=unsaved))  # otherwise the parent would merge incomplete work
        await checkpoints.record_pending()
        report = IdleReport(
            consumed=state.consumed,
            assignment=state.assignment,
            finished=state.finished,
            value_in_text=value_in_text,
            error=state.error.text if state.error else None,
            at_limit=bool(state.error and state.error.limit),
            jobs=bool(state.jobs) or any(note.wakes for note in state.notes.values()),
            usage=dict(state.usage),
            # Only a root stays loaded for a detached job. A wide map whose items did so would fill its nodes.
            lingers=self._harness.is_busy or (self._lease.depth == 0 and bool(state.detached_jobs)),
            novel_cells=state.novel_cells,
            asks=runtime_messages.ends_in_question(state.last_text or ""),
            gate=state.gate,
        )
        text = await self._blobs.save_text(state.last_text) if state.last_text else None
        await log.flush()
        await self._caller.settled()
        self._set_activity("idle")
        report = report.model_copy(update={"text": text, "log_segments": log.segments})
        return await self._deps.supervisor.report_idle(
            self._lease.agent_epoch, next(self._serials), self._with_measurements(self._status()), report
        )

    def _set_activity(self, activity: Activity) -> None:
        now = asyncio.get_running_loop().time()
        if self._activity == "model":
            self._model_seconds = now - self._activity_began
        self._activity, self._activity_began = activity, now
        if self._log and self._log.durable >= self._consumed_at[0]:
            self._durably_consumed = self._consumed_at[1]
            self._consumed_at = (self._log.length, self._log.state.consumed)
        self._activity_changed.notify()

    def _status(self) -> AgentStatus:
        jobs = self._kernel_manager.jobs if self._kernel_manager else None
        return AgentStatus(
            activity=self._activity,
            model_seconds=self._model_seconds,
            consumed=self._durably_consumed,
            usage=dict(self._log.state.usage) if self._log else {},
            kernel_pid=self._kernel_manager.kernel_pid if self._kernel_manager else None,
            doing=self._kernel_manager.doing if self._kernel_manager else "",
            wait=self._waits.reason(),
            awaited=self._waits.current_work() or (jobs.describe_wait(self._activity == "idle") if jobs else ""),
            jobs=len(jobs.running) if jobs else 0,
            read=self._log.state.consumed if self._log else 0,
        )


def _unsaved_variables(state: AgentState) -> str | None:
    """Describe the variables that unloading will lose, if there are any."""
    snapshot = state.snapshot
    if snapshot.taken and snapshot.cells < state.cells:
        return "the variables of its last cell could not be saved"
    skipped = runtime_messages.listed(f"{name} ({why})" for name, why in snapshot.skipped.items())
    return f"these variables cannot be saved: {skipped}" if skipped else None
