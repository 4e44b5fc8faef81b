"""Run a chunk of a map of asks on a worker. A chunk has a log and an epoch, but no kernel or conversation."""

from __future__ import annotations

import dataclasses
import functools

from shoal.runtime.agent import events
from shoal.runtime.agent.answer_log import AnswerLog, shared_first_error
from shoal.runtime.agent.base_session import BaseSession
from shoal.runtime.agent.chunk import ROWS_BATCH, Chunk, OnWaste
from shoal.runtime.agent.chunk_sender import ChunkSender, DirectSender, ReplyPending, RowTimeout
from shoal.runtime.agent.factory import AgentDeps
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.batch import run_batch
from shoal.runtime.base.text import pluralize
from shoal.runtime.base.values import Value
from shoal.runtime.models.typed_asks import StructuredOutput
from shoal.runtime.models.types import AskDetails, Reply, Usage
from shoal.runtime.protocol.ask_maps import RowOutcome, pack_outcomes, unpack_outcomes
from shoal.runtime.protocol.supervisor_types import AgentStatus, IdleReport, Lease, RowCounts


class ChunkSession(BaseSession):
    """One period in which a chunk is loaded.

    Every load goes through all of the rows. A request that has a logged reply is not sent again.
    """

    def __init__(self, lease: Lease, deps: AgentDeps) -> None:
        assert lease.profile.asks
        self._asks = lease.profile.asks
        if self._asks.timeout:
            deps = dataclasses.replace(deps, model=RowTimeout(deps.model, self._asks.timeout))
        super().__init__(lease, deps, "model")
        self._model = lease.profile.model or lease.config.model
        self._outcomes: dict[int, RowOutcome] = {}

    async def _work(self, log: AgentLog) -> None:
        lease, state = self._lease, log.state
        if state.born is None:
            no_prompt = Value.of_text("")
            log.append(events.Created(path=lease.path, model=self._model, system_prompt=no_prompt, tool_description=""))
        log.append(events.Loaded(node=lease.node))
        self._mailbox.discard_through(state.consumed)
        while True:
            await self._consume_messages(log)
            cause = None
            if state.finished:
                self._outcomes = dict(enumerate(unpack_outcomes(await self._blobs.load(state.finished))))
            else:
                cause = await self._run_rows(log)
            if not (state.finished or cause) or await self._report_idle(log, cause):
                return
            await self._changed.until(lambda: self._mailbox.messages)

    async def _consume_messages(self, log: AgentLog) -> None:
        """Log the messages as read. They only start the chunk or resume it."""
        if messages := self._mailbox.messages:
            through, opened = messages[-1].seq, max(message.opens or 0 for message in messages)
            task = None if log.state.task else await self._blobs.load_text(self._asks.prompt)
            log.append(events.Received(text="", through=through, assignment=opened or None, task=task))
            self._mailbox.discard_through(through)

    async def _run_rows(self, log: AgentLog) -> str | None:
        """Log the chunk's result, if every row gets an outcome now. Returns why the map is given up, if it is."""
        chunk = await Chunk.load(self._blobs, self._lease.profile)
        positions = range(len(chunk.rows))
        if ROWS_BATCH not in log.state.batches:
            log.append(events.BatchOpened(batch=ROWS_BATCH, key=ROWS_BATCH, text=pluralize(len(positions), "row")))
        log.append(events.JobStarted(key=ROWS_BATCH, text=pluralize(len(positions), "row")))
        output = None if chunk.json_schema is None else StructuredOutput(self._model, chunk.json_schema)
        answers, sender = AnswerLog(log, self._blobs, ROWS_BATCH, self._model, output), self._sender(log, output)
        self._outcomes = {}

        async def get_reply(number: int, prompt: str, details: AskDetails, on_waste: OnWaste) -> Reply:
            send = functools.partial(sender.send, number, prompt, self._track_waste(log, number, on_waste))
            return await answers.get(number, prompt, details, send)

        async def run_row(position: int) -> str | None:
            if self._directives.moving:
                return None
            RowTimeout.start_row()
            try:
                outcome = self._outcomes[position] = await chunk.outcome(position, get_reply)
            except ReplyPending:
                return None
            return outcome.get("error")

        give_up = shared_first_error if self._asks.may_give_up else lambda _: None
        cause = (await run_batch(positions, run_row, sender.concurrency, give_up)).stop_reason
        log.append(events.Collected(key=ROWS_BATCH))
        if cause:
            log.append(events.TurnFailed(text=cause))
        elif len(self._outcomes) == len(positions):
            result = await self._blobs.save(pack_outcomes([self._outcomes[position] for position in positions]))
            log.append(events.Finished(value=result), events.BatchClosed(batch=ROWS_BATCH))
        return cause

    def _sender(self, log: AgentLog, output: StructuredOutput | None) -> ChunkSender:
        return DirectSender(self._caller, self._model, self._asks.concurrency)

    def _track_waste(self, log: AgentLog, number: int, count: OnWaste) -> OnWaste:
        """Have a request's wasted calls logged, and counted for its row. Returns the callback for the sender."""

        def log_and_count(why: str, usage: Usage) -> None:
            log.append(events.CallWasted(text=why, model=self._model.name, usage=usage))
            count(why, usage)

        return log_and_count

    async def _report_idle(self, log: AgentLog, cause: str | None) -> bool:
        """Tell the supervisor how the chunk ended, and return whether to unload."""
        await log.flush()
        await self._caller.settled()
        state, status = log.state, self._with_measurements(dataclasses.replace(self._status(), activity="idle"))
        report = IdleReport(
            consumed=state.consumed,
            assignment=state.assignment,
            finished=state.finished,
            error=cause,
            gives_up=cause is not None,
            usage=status.usage,
            log_segments=log.segments,
            rows=status.rows,
        )
        return await self._deps.supervisor.report_idle(self._lease.agent_epoch, next(self._serials), status, report)

    def _status(self) -> AgentStatus:
        failed = sum("error" in outcome for outcome in self._outcomes.values())
        return AgentStatus(
            activity=self._activity,
            usage=dict(self._log.state.usage) if self._log else {},
            wait=self._waits.reason(),
            rows=RowCounts(ended=len(self._outcomes), failed=failed),
        )
