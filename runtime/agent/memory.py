"""From an agent's state to the requests that it sends, and to the memory that a branch starts from."""

from __future__ import annotations

from shoal.runtime.agent.events import Snapshot
from shoal.runtime.agent.state import AgentState
from shoal.runtime.contracts import Branch
from shoal.runtime.frozen import Frozen
from shoal.runtime.models.chat_request import Conversation
from shoal.runtime.models.types import Entry, Request, ToolOutput, UserText
from shoal.runtime.packing import Packed
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.values import Value


class Memory(Frozen):
    summary: str | None = None
    entries: list[Entry] = []
    task: str = ""
    snapshot: Snapshot = Snapshot()
    cells: int = 0

    async def save(self, blobs: Blobs) -> Value:
        return await blobs.save(Packed("json", self.model_dump_json(exclude_none=True).encode()))

    @classmethod
    async def load(cls, blobs: Blobs, branch: Branch) -> Memory:
        return cls.model_validate_json((await blobs.load(branch.memory)).data)


class Recall:
    """Reads what a state only refers to. A live agent and `shoal replay` both build requests with it."""

    def __init__(self, state: AgentState, blobs: Blobs) -> None:
        self._state = state
        self._blobs = blobs
        self._base: tuple[Branch, list[Entry]] | None = None
        self._summary: UserText | None = None
        self._conversation: Conversation | None = None

    async def entries(self) -> list[Entry]:
        """The conversation since the summary."""
        state = self._state
        if state.base is None or not state.inherited:
            return state.entries[:]
        if self._base is None or self._base[0] != state.base:
            self._base = (state.base, (await Memory.load(self._blobs, state.base)).entries)
        return self._base[1][len(self._base[1]) - state.inherited :] + state.entries

    async def request(self) -> Request:
        state = self._state
        if self._conversation is None:
            assert state.born is not None
            system = await self._blobs.load_text(state.born.system_prompt)
            self._conversation = Conversation(state.born.model, system, state.born.tool_description)
        entries = await self.entries()
        if state.summary is not None:
            if self._summary is None or self._summary.text is not state.summary:
                self._summary = UserText(text=state.summary)
            entries.insert(0, self._summary)
        return self._conversation.request(entries)

    async def memory(self, instead_of_output: str) -> Memory:
        """The agent as it stands. Calls that have no output yet are given this one."""
        entries, state = await self.entries(), self._state
        entries += [ToolOutput(call=call.id, text=instead_of_output) for call in state.unanswered]
        return Memory(
            summary=state.summary, entries=entries, task=state.task, snapshot=state.snapshot, cells=state.cells
        )
