"""What every member of a swarm does while it is loaded on a worker, whether it is an agent or a chunk of rows."""

from __future__ import annotations

import abc
import asyncio
import dataclasses
import itertools

from shoal.runtime.agent.factory import AgentDeps, CurrentDirectives
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.model_caller import ModelCaller
from shoal.runtime.agent.recorder import Recorder
from shoal.runtime.agent.state import AGENT_LOG, AgentLog
from shoal.runtime.base.tasks import Signal, Tasks, cancel
from shoal.runtime.base.waits import Waits
from shoal.runtime.protocol.constants import Activity
from shoal.runtime.protocol.supervisor_types import AgentStatus, Lease
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.log import Log
from shoal.runtime.storage.retrying import RetryingStore

STATUS_SECONDS = 0.25
UNCHANGED_STATUS_SECONDS = 1.0
IDLE_STATUS_SECONDS = 3.0
ITEM_WRITE_DELAY_SECONDS = 1.0
"""The `Log.max_delay` of a map's item. Other agents have none, because a person may be following each event."""


class BaseSession(abc.ABC):
    """Claims the log, receives the supervisor's directives and reports its status, while a subclass does the work."""

    def __init__(self, lease: Lease, deps: AgentDeps, activity: Activity) -> None:
        self._lease = lease
        self._deps = deps
        self._waits = Waits()
        self._recorder = Recorder(lease.tracing, deps.clock)
        self._store = RetryingStore(deps.store, self._waits, self._recorder.counts)
        self._blobs = Blobs(self._store, layout.swarm_of(lease.agent_epoch.agent))
        self._changed = Signal()
        self._mailbox = Mailbox(self._changed)
        self._tasks = Tasks(self._fail)
        self._caller = ModelCaller(
            lease.agent_epoch, deps.model, deps.supervisor, self._tasks, self._waits, self._recorder
        )
        self._caller.recall(lease.recalls)
        self._serials = itertools.count(1)
        self._activity = activity
        self._activity_changed = Signal()
        self._directives = CurrentDirectives(lease.config.limits, lease.conduct, lease.harness_version)
        self._last_status: AgentStatus | None = None
        self._failure: BaseException | None = None
        self._log: AgentLog | None = None

    async def run(self) -> AgentStatus:
        """Run until the supervisor asks the agent to unload. Raises Fenced if it has been loaded elsewhere."""
        self._mailbox.add(self._lease.inbox)
        try:
            self._tasks.spawn(self._receive_directives())
            self._tasks.spawn(self._send_statuses())
            main = self._tasks.spawn(self._claim_and_work())
            await self._changed.until(lambda: self._directives.leaving or self._failure)
            await cancel(main)
            if self._failure:
                raise self._failure
            if self._log:
                await self._save()
                await self._log.flush()
                await self._caller.settled()
            status = self._final_status()
        finally:
            if self._log:
                await self._log.close()
            await self._tasks.close()
            await self._close()
        return self._with_measurements(status)  # only now, so that it includes the calls that were just cancelled

    @abc.abstractmethod
    async def _work(self, log: AgentLog) -> None:
        """Do the work, and return to unload. This is cancelled if the supervisor asks for that first."""

    @abc.abstractmethod
    def _status(self) -> AgentStatus: ...

    def _final_status(self) -> AgentStatus:
        return self._status()

    def _with_measurements(self, status: AgentStatus) -> AgentStatus:
        """Call this for a status that is about to be sent."""
        return dataclasses.replace(status, measurements=self._recorder.take())

    async def _save(self) -> None:  # noqa: B027
        """Save whatever is not in the log, before unloading."""

    async def _close(self) -> None:  # noqa: B027
        """Free what the session holds, however it has ended."""

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._changed.notify()

    async def _claim_and_work(self) -> None:
        lease, clock = self._lease, self._deps.clock
        name, epoch = layout.agent_log(lease.agent_epoch.agent), lease.agent_epoch.epoch
        if lease.is_first:
            self._log = Log.new(self._store, name, AGENT_LOG, clock, epoch)
        else:
            self._log = await Log.claim(
                self._store, name, AGENT_LOG, clock, epoch, lease.log_segments, probably_new=not lease.log_segments
            )
        if usage := self._log.state.usage:  # after a crash, this is ahead of what the supervisor has recorded
            self._caller.usage = dict(usage)
            await self._caller.report_usage()
        if lease.is_map_item:
            self._log.max_delay = ITEM_WRITE_DELAY_SECONDS
        await self._work(self._log)
        self._directives.leaving = True
        self._changed.notify()

    async def _receive_directives(self) -> None:
        current, agent_epoch = self._directives, self._lease.agent_epoch
        while not current.leaving:
            known = (current.limits, current.moving, self._caller.recalls, current.autonomy, current.harness_version)
            directives = await self._deps.supervisor.directives(agent_epoch, self._mailbox.newest, *known)
            current.leaving = current.leaving or directives.leave
            current.moving, current.limits = directives.move, directives.limits
            current.autonomy, current.harness_version = directives.conduct, directives.harness
            self._mailbox.add(directives.messages)
            if directives.recalls != self._caller.recalls:
                self._caller.recall(directives.recalls)
                if directives.wants_usage:
                    self._tasks.spawn(self._caller.report_usage())
            if directives.repeat_status:
                self._last_status = None

    async def _send_statuses(self) -> None:
        """Send the agent's status when it changes, at most a few times a second. Look less often while it does not."""
        has_changed = True
        while True:
            if has_changed or await self._activity_changes_soon():
                await asyncio.sleep(STATUS_SECONDS)
            if self._log and self._log.failure:
                raise self._log.failure
            if has_changed := (status := self._status()) != self._last_status or self._recorder.has_news:
                self._last_status, status = status, self._with_measurements(status)
                await self._deps.supervisor.report_status(self._lease.agent_epoch, next(self._serials), status)

    async def _activity_changes_soon(self) -> bool:
        activity = self._activity
        seconds = IDLE_STATUS_SECONDS if activity == "idle" else UNCHANGED_STATUS_SECONDS
        return await self._activity_changed.until(lambda: self._activity != activity, seconds)
