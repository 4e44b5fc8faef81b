"""Ask the user to approve a cell, or one command outside the sandbox, and run that command.

All of this happens in the agent's actor. Only the user's answer to the supervisor counts as an approval.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shoal.runtime.agent import events
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.batches import new_id
from shoal.runtime.agent.inbox_renderer import answer_key
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.user_questions import UserQuestions
from shoal.runtime.base.text import format_duration, one_line
from shoal.runtime.errors import PermissionDenied, UsageError
from shoal.runtime.packing import Packed
from shoal.runtime.protocol.autonomy import Question
from shoal.runtime.protocol.messages import Message
from shoal.runtime.protocol.permissions import Permissions
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.blobs import Blobs

MAX_COMMAND_CHARACTERS = 10_000
TIMED_OUT = 124
"""The exit code of a command that was ended at its deadline, as with the program `timeout`."""


@dataclass
class Approvals:
    """One agent's requests for approval."""

    lease: Lease
    log: AgentLog
    blobs: Blobs
    mailbox: Mailbox
    questions: UserQuestions
    workspace: AgentWorkspace
    permissions: Callable[[], Permissions]

    @property
    def cells_need_approval(self) -> bool:
        return self.permissions().level == "ask"

    async def approve_next_cell(self) -> None:
        """Wait until the user approves the next tool call's cell. Raises PermissionDenied."""
        state, agent = self.log.state, self.lease.agent_epoch.agent
        # The id depends only on the log, so that after a restart the agent waits for the same request.
        id = f"{agent}-cell{state.steps}-{len(state.unanswered)}"
        text = await self.blobs.save_text(state.unanswered[0].code)
        self.log.append(events.Collected(key=answer_key(id)))  # the model learns the answer from the cell's output
        await self.log.flush()  # otherwise a crash could give this id, and its approval, to another reply's cell
        async with self.questions.asked(Question(id=id, agent=agent, kind="cell", text=text)):
            await self._check_approved(await self.questions.answer_to(id))

    async def on_run_outside(self, command: Packed, reason: str) -> tuple[int, str]:
        text, agent = command.data.decode(), self.lease.agent_epoch.agent
        if len(text) > MAX_COMMAND_CHARACTERS or "\0" in text:
            raise UsageError(f"the command must have at most {MAX_COMMAND_CHARACTERS:,} characters, and no NUL")
        note = f"It runs once, with your full rights, in {(await self.workspace.prepare()).directory}."
        if reason:
            note += f" The agent's reason: {one_line(reason)}"
        request = Question(
            id=new_id(agent), agent=agent, kind="command", text=await self.blobs.save_text(text), note=note
        )
        async with self.questions.asked(request) as id:
            with self.mailbox.waiting(id):
                answer = await self.mailbox.wait_for(
                    id, self.questions.answer_to(id), "if the user approves the command, it runs and you are told"
                )
                if answer and not self._collect(id):
                    raise UsageError("another call made the same request, and has its outcome")
                await self._check_approved(answer)
                return await self._run(id, text)

    async def run_approved(self, approval: Message) -> None:
        """Run an approved command whose call has stopped waiting, as after a restart, and tell the model."""
        assert approval.question is not None and approval.text is not None
        id, command = approval.question, await self.blobs.load_text(approval.text)
        await self.mailbox.waits_changed.until(
            lambda: id not in self.mailbox.awaited or answer_key(id) in self.log.state.collected
        )
        if self._collect(id):
            try:
                code, output = await self._run(id, command)
                outcome = f"It ran outside the sandbox, with exit code {code}. Its output:\n{output or '(none)'}"
            except PermissionDenied as error:
                outcome = f"It was not run: {error}."
            text = f"[The user approved your command `{one_line(command)}`. {outcome}]"
            self.log.append(events.Noted(key=id, text=text, wakes=True))

    def _collect(self, id: str) -> bool:
        """Log that an answer is being acted on. Returns False if it already was, perhaps before a crash."""
        if answer_key(id) in self.log.state.collected:
            return False
        self.log.append(events.Collected(key=answer_key(id)))
        self.mailbox.notify()
        return True

    async def _check_approved(self, answer: Message | None) -> None:
        if answer is None:
            raise PermissionDenied("the request was withdrawn before the user answered it")
        if answer.verdict != "approve":
            if answer.text:
                said = await self.blobs.load_text(answer.text)
                raise PermissionDenied(f"the user did not approve it, and said: {said}")
            raise PermissionDenied("the user declined it. Do not try to do the same in another way")

    async def _run(self, id: str, command: str) -> tuple[int, str]:
        if why := self.permissions().read_only_reason:  # this may have changed since the user's answer
            raise PermissionDenied(why)
        job, timeout = f"outside {id}", self.lease.config.cell_timeout
        self.log.append(events.JobStarted(key=job, text=f"Your approved command `{one_line(command)}`"))
        try:
            await self.log.flush()  # this stores that the approval is used, so a crash cannot repeat the command
            result = await self.workspace.run_outside_sandbox(command, timeout)
        finally:
            # If the agent is unloading, the job stays open, and the next load tells the model that it was cut off.
            if not (self.questions.is_leaving() or self.log.failure):
                self.log.append(events.Collected(key=job))
        if result.code is None:
            return TIMED_OUT, f"{result.output}\n[It was ended at its deadline of {format_duration(timeout)}.]"
        return result.code, result.output
