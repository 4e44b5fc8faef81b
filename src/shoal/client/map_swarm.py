"""The swarm of a user's map: create or resume it, give it items, and read their results. Its root stays idle."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from shoal.client.calls import in_thread, report_waits, stopped_on_interrupt
from shoal.client.map_call import MapCall
from shoal.client.map_results import release_name
from shoal.client.map_resume import Addition, MapResumeFile
from shoal.client.map_tasks import Task
from shoal.client.output import note
from shoal.client.starting import new_id, new_swarm
from shoal.client.types import Agent, Paused
from shoal.runtime.errors import AgentFailed, UnknownAgent
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.json_types import ProgressJson
from shoal.runtime.protocol.responses import AgentRef, MapEndingItem, MapResultItem

RESUME_ADVICE = "Run the same map again to pick it up"


class GivenUp(AgentFailed):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the map was given up, as its first ten items all failed alike: {cause}")


class MapSwarm:
    """The swarm is created with its first items, so a map that is wholly in the cache has none.

    Once it runs, it is stopped if `stack` is left because of an interrupt, unless it uses provider batches.
    """

    def __init__(self, call: MapCall, resume_file: MapResumeFile, stack: contextlib.ExitStack) -> None:
        self.id = resume_file.swarm or new_id()
        self.root: AgentRef | None = None
        self._call = call
        self._gateway = call.gateway
        self._file = resume_file
        self._stack = stack
        self._reported = set[str]()

    @property
    def name(self) -> str:
        return self.root["path"] if self.root else self._call.name or f"map-{self.id[:6]}"

    @property
    def additions(self) -> list[Addition]:
        return self._file.additions

    def resume(self, tasks: list[Task]) -> None:
        """Resume the swarm that the resume file names. If it is gone, forget it."""
        try:
            self._start(self._apply_limits)
        except UnknownAgent:  # it was never created, or has been removed
            self.forget()
            return
        note(f"picked up {self.name}, where it left off; its finished items are not paid for again")
        if not self._file.is_sent:
            self.send(next(task for task in tasks if task.is_ask == self.additions[-1].is_ask))

    def forget(self) -> None:
        self._file.clear()
        self.id, self.root = new_id(), None

    def plan(self, addition: Addition) -> None:
        """Record the next items, so that the same rows are sent at the same positions after a crash."""
        if self._file.swarm is None:
            self._gateway.connect()
            self._file.begin(self.id)
        self._file.add(addition)

    def send(self, task: Task) -> None:
        """Give the swarm the items that were planned last."""
        addition, gateway = self.additions[-1], self._gateway
        # Uploading a directory runs an event loop, so it needs a thread in a notebook, which has a loop running.
        request = in_thread(lambda: task.request(self.id, addition.items)).result()
        request.first, request.is_trial = addition.first, addition.is_trial
        if request.ask:
            request.ask = dataclasses.replace(request.ask, may_give_up=addition.may_give_up)
        if self.root:
            if not task.is_ask:
                self._apply_limits()
            gateway.cancellation.check()
            gateway.call(routes.START_MAP, request, agent=self.id)
        else:
            if self._call.name and self._call.uses_cache:
                release_name(gateway, self._call.name)
            swarm = in_thread(lambda: new_swarm(gateway, None, self.name, workspace=task.root_workspace())).result()
            swarm.id = self.id
            swarm.settings = dataclasses.replace(gateway.settings, **self._call.limits(self.agent_count))

            def create() -> AgentRef:
                gateway.call(routes.CREATE_SWARM, swarm)
                return gateway.call(routes.START_MAP, request, agent=self.id)

            self._start(create)
        self._file.mark_sent()

    @property
    def item_count(self) -> int:
        return self.additions[-1].indices.stop if self.additions else 0

    @property
    def agent_count(self) -> int:
        return sum(len(addition.items) for addition in self.additions if not addition.is_ask)

    def _start(self, start: Callable[[], AgentRef]) -> None:
        on_interrupt = stopped_on_interrupt(self._gateway, start, RESUME_ADVICE, keeps_running=self._call.batch)
        self.root = self._stack.enter_context(on_interrupt)

    def _apply_limits(self) -> AgentRef:
        return self._gateway.resume(self.id, self._call.limits(self.agent_count))

    def read(self, indices: set[int]) -> Iterator[MapResultItem | ProgressJson]:
        """Yield the swarm's progress, and the result of each of these items once. Raises Paused and AgentFailed.

        Failures are held back until an item succeeds. If the map is given up, they were not the items' fault.
        """
        query = routes.Query(agent=self.id, cursor=0)
        awaited, held, has_succeeded = set(indices), list[MapResultItem](), False
        has_later_items = max(indices) + 1 < self.item_count
        for item in self._gateway.stream(routes.MAP_RESULTS, lambda: query):
            if item["kind"] == "progress":
                report_waits(item, self._reported)
                yield item
            elif item["kind"] == "result":
                query["cursor"] = item["cursor"]
                has_succeeded |= item["outcome"] == "done"
                if item["index"] in awaited:
                    awaited.remove(item["index"])
                    held.append(item)
            else:
                self._check_ending(item, awaited)
            if has_succeeded or item["kind"] == "ending":
                yield from held
                held.clear()
                if has_later_items and not awaited:
                    return

    def _check_ending(self, ending: MapEndingItem, awaited: set[int]) -> None:
        if ending["outcome"] == "paused" and (pause := ending["pause"]):
            advice = f"{RESUME_ADVICE}, with a higher limit" if pause["cause"]["code"] == "limit" else RESUME_ADVICE
            raise Paused(f"{self.name} is paused: {pause['reason']}. {advice}", Agent(self.id, self.name))
        if ending["outcome"] == "given_up":
            raise GivenUp(ending["reason"] or "")
        if awaited:
            raise AgentFailed(f"{self.name} was stopped. {RESUME_ADVICE}")
