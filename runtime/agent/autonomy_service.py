"""Handle a kernel's calls about questions to the user, the agent's goal and its heartbeats."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.agent import events
from shoal.runtime.agent.batches import new_id
from shoal.runtime.agent.inbox_renderer import answer_key
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.user_questions import UserQuestions
from shoal.runtime.errors import Interrupted, LimitReached
from shoal.runtime.packing import Packed
from shoal.runtime.protocol import kernel_calls as calls
from shoal.runtime.protocol.autonomy import Question, Timer
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentEpoch
from shoal.runtime.storage.blobs import Blobs

MAX_HEARTBEATS = 20


@dataclass
class AutonomyService:
    """The `on_` methods handle the calls that `protocol/kernel_calls.py` describes."""

    agent_epoch: AgentEpoch
    log: AgentLog
    blobs: Blobs
    supervisor: SupervisorApi
    mailbox: Mailbox
    questions: UserQuestions

    async def _question(self, text: Packed, choices: list[str]) -> Question:
        agent = self.agent_epoch.agent
        return Question(id=new_id(agent), agent=agent, text=await self.blobs.save(text), choices=tuple(choices))

    async def on_ask_user(self, text: Packed, choices: list[str]) -> Packed:
        async with self.questions.asked(await self._question(text, choices)) as id:
            return await self.mailbox.wait_for(id, self._answer_to(id), "ask again if you still need the answer")

    async def _answer_to(self, question: str) -> Packed:
        message = await self.questions.answer_to(question)
        if message is None or message.text is None:
            raise Interrupted("the question was withdrawn")
        self.log.append(events.Collected(key=answer_key(question)))
        return await self.blobs.load(message.text)

    async def on_block(self, text: Packed) -> None:
        await self.supervisor.ask(self.agent_epoch, await self._question(text, []), True)

    async def on_goal(self, complete: bool) -> calls.GoalRow | None:
        goal = await self.supervisor.goal(self.agent_epoch, complete)
        return {"text": await self.blobs.load_text(goal.text), "status": goal.status} if goal else None

    async def on_heartbeat(self, name: str, every: float, text: Packed) -> None:
        agent, timer_id = self.agent_epoch.agent, self._timer_id(name)
        if sum(timer.id != timer_id for timer in await self.supervisor.timers(self.agent_epoch, [])) >= MAX_HEARTBEATS:
            raise LimitReached(f"you have {MAX_HEARTBEATS} heartbeats already; clear some")
        stored = await self.blobs.save(text)
        timer = Timer(id=timer_id, agent=agent, kind="heartbeat", by_user=False, text=stored, due=0, every=every)
        await self.supervisor.start_timer(self.agent_epoch, timer)

    async def on_heartbeats(self, cleared: list[str]) -> list[calls.HeartbeatRow]:
        timers = await self.supervisor.timers(self.agent_epoch, [self._timer_id(name) for name in cleared])
        return [
            {"name": timer.id.partition(":")[2], "every": timer.every, "text": await self.blobs.load_text(timer.text)}
            for timer in timers
        ]

    def _timer_id(self, name: str) -> str:
        return f"{self.agent_epoch.agent}:{name}"
