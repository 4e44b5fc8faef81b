"""Combine waiting messages and notes into the single message that the model sees before a step."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable

from shoal.runtime.agent import attachments, events, runtime_messages
from shoal.runtime.agent.first_message import introduce
from shoal.runtime.agent.folders import Folders
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.tasks import Clock, map_concurrently
from shoal.runtime.errors import Damaged
from shoal.runtime.packing import describe_packed, unpack
from shoal.runtime.protocol.messages import Message, Result
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.blobs import Blobs

PREVIEW_CHARACTERS = 4000
LEAST_PREVIEW_CHARACTERS = 200
ALL_PREVIEWS_CHARACTERS = 40_000


def result_key(result: Result) -> str:
    """Return the key of the `Collected` event for a child's result."""
    return f"result {result.agent} {result.assignment}"


def answer_key(question: str) -> str:
    """Return the key of the `Collected` event for the user's answer to a question."""
    return f"result of {question}"


class InboxRenderer:
    """Consumes the mailbox up to the next command or branch, and logs it as one `Received` event."""

    def __init__(
        self,
        lease: Lease,
        log: AgentLog,
        blobs: Blobs,
        mailbox: Mailbox,
        clock: Clock,
        is_in_use: Callable[[str], bool],
        folders: Folders,
    ) -> None:
        """`is_in_use` says whether a running call is using a batch."""
        self._lease = lease
        self._log = log
        self._blobs = blobs
        self._mailbox = mailbox
        self._clock = clock
        self._is_in_use = is_in_use
        self._folders = folders

    @property
    def has_new_input(self) -> bool:
        """Whether a message or note is waiting that should wake the agent."""
        return bool(self._mailbox.messages) or any(note.wakes for note in self._notes())

    def _notes(self) -> list[events.Noted]:
        return [note for note in self._log.state.notes.values() if note.key not in self._mailbox.awaited]

    async def log_new_input(self) -> None:
        state = self._log.state
        messages = list(
            itertools.takewhile(lambda message: message.kind not in ("branch", "command"), self._mailbox.messages)
        )
        shown = [message for message in messages if not self._is_collected_by_code(message)]
        results = sum(message.kind == "result" for message in shown)
        preview = min(PREVIEW_CHARACTERS, max(LEAST_PREVIEW_CHARACTERS, ALL_PREVIEWS_CHARACTERS // max(results, 1)))
        texts = await map_concurrently(shown, lambda message: self._render(message, preview))
        user_texts = [
            await self._blobs.load_text(message.text) if message.relation == "user" and message.text else None
            for message in shown
        ]
        introduction = (
            [await introduce(self._lease, self._folders, self._blobs, self._clock())]
            if texts and not state.assignment
            else []
        )

        notes = self._notes()
        if not (texts or state.in_turn or any(note.wakes for note in notes)):
            notes = []  # these notes alone are not worth a model call, so keep them for later
        if not messages and not notes:
            return
        opening = [(message, text) for message, text in zip(shown, texts, strict=True) if message.opens]
        tasks = [text for message, text in opening if message.kind == "text"]
        parts = [*introduction, *(note.text for note in notes), *texts]
        user_spans = []
        start = sum(len(part) + 2 for part in parts[: len(parts) - len(texts)])  # two newlines follow each part
        for user_text, text in zip(user_texts, texts, strict=True):
            if user_text:
                position = start + text.rfind(user_text)
                user_spans.append((position, position + len(user_text)))
            start += len(text) + 2
        model = next((message.model for message in reversed(messages) if message.model), None)
        attached_at = images = None
        if attached := [attachment for message in shown for attachment in message.attachments or ()]:
            text, images = await attachments.render(attached, self._blobs, model or state.spec)
            attached_at = sum(len(part) + 2 for part in parts)
            parts.append(text)
        self._log.append(
            events.Received(
                text="\n\n".join(parts),
                through=messages[-1].seq if messages else state.consumed,
                notes=tuple(note.key for note in notes),
                hidden=tuple(filter(None, map(_collected_as, messages))),
                assignment=opening[-1][0].opens if opening else None,
                owes=opening[-1][0].owes if opening else None,
                task=tasks[-1] if tasks else None,
                model=model,
                from_user=any(message.relation == "user" for message in messages),
                said=tuple(user_spans) or None,
                attached_at=attached_at,
                images=images or None,
                retracts=any(message.retracts for message in messages),
                afresh=any(message.afresh for message in messages),
            )
        )
        self._mailbox.discard_through(state.consumed)

    def _is_collected_by_code(self, message: Message) -> bool:
        """Return whether the agent's code has received this message's content, or is waiting for it."""
        state = self._log.state
        if message.result:
            return result_key(message.result) in state.collected or message.result.agent in self._mailbox.awaited
        if message.question:
            return answer_key(message.question) in state.collected or message.question in self._mailbox.awaited
        return message.batch is not None and (message.batch not in state.batches or self._is_in_use(message.batch))

    async def _render(self, message: Message, preview: int) -> str:
        if message.result:
            return await self._render_result(message.result, preview)
        if message.batch:
            batch = self._log.state.batches.get(message.batch)
            return (
                f"[{batch.text if batch else 'A map'} has ended. Call it again with equal arguments for its results.]"
            )
        if message.preface:
            return (
                f"{message.preface}\n{await self._blobs.load_lossy_text(message.text)}"
                if message.text
                else message.preface
            )
        if message.text is None:
            return runtime_messages.REMINDER if message.kind == "reminder" else runtime_messages.RESUMED
        text = await self._blobs.load_text(message.text)
        if message.relation != "user":
            text = f"[{'Task' if message.opens else 'Message'} from your {message.relation} {message.sender}]\n{text}"
        if message.role:
            text = f"{await self._blobs.load_text(message.role)}\n\n{text}"
        if message.owes:
            schema = json.dumps(unpack(await self._blobs.load(message.owes.definition))["json_schema"])
            how = "Give your result with rlm.finish(value), or as a reply of JSON alone."
            text += f"\n\n[{how} It must fit this JSON Schema: {schema}]"
        elif message.opens and self._log.state.owes:
            text += "\n\n[Your earlier schema does not apply to this. A reply in text will do.]"
        return text

    async def _render_result(self, result: Result, preview: int) -> str:
        name = result.path.rpartition("/")[2]
        if result.value is None:
            return f"[Your child {name} {'failed' if result.outcome == 'failed' else 'was stopped'}: {result.reason}]"
        try:
            packed = await self._blobs.load(result.value)
        except Damaged as error:
            return f"[Your child {name} finished, but its result cannot be read: {error}]"
        if packed.kind != "bytes" and len(packed.data) <= preview:
            return f"[Result from your child {name}]\n{packed.data.decode()}"
        start = "" if packed.kind == "bytes" else packed.data[:preview].decode(errors="ignore") + "..."
        fetch = f"await rlm.children()[{name!r}].result()"
        return (
            f"[Result from your child {name}: {describe_packed(packed)}. `{fetch}` gives all of it.]\n{start}".strip()
        )


def _collected_as(message: Message) -> str | None:
    if message.result:
        return result_key(message.result)
    return answer_key(message.question) if message.question else None
