"""Put a question to the user, and wait until it is answered or withdrawn."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.base.tasks import Tasks
from shoal.runtime.errors import LimitReached, PermissionDenied, UsageError
from shoal.runtime.protocol.autonomy import Question
from shoal.runtime.protocol.messages import Message
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentEpoch


@dataclass
class UserQuestions:
    """One agent's questions. The supervisor holds them, and posts each answer to the agent's mailbox."""

    agent_epoch: AgentEpoch
    supervisor: SupervisorApi
    mailbox: Mailbox
    tasks: Tasks
    is_leaving: Callable[[], bool]

    @contextlib.asynccontextmanager
    async def asked(self, question: Question) -> AsyncIterator[str]:
        """Open a question, and yield the id to wait on. Cancelling the `with` block withdraws the question."""
        asking = asyncio.ensure_future(self.supervisor.ask(self.agent_epoch, question, False))
        try:
            yield await asyncio.shield(asking)
        except asyncio.CancelledError:
            if not self.is_leaving():  # if the agent is unloading, the answer arrives later as a message
                self.tasks.spawn(self._withdraw(asking))
            raise

    async def _withdraw(self, asking: asyncio.Future[str]) -> None:
        # If the question was refused, there is nothing to withdraw.
        with contextlib.suppress(UsageError, LimitReached, PermissionDenied):
            await self.supervisor.withdraw(self.agent_epoch, await asking)

    async def answer_to(self, question: str) -> Message | None:
        """Wait for the message that answers a question. Returns None if the question was withdrawn."""
        while (posted := await self.supervisor.until_closed(self.agent_epoch, question)) is None:
            pass
        await self.mailbox.waits_changed.until(lambda: self.mailbox.newest >= posted)
        return next((message for message in self.mailbox.messages if message.question == question), None)
