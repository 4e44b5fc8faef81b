"""Handle a kernel's calls about other agents: starting children and maps, messages, results and files."""

from __future__ import annotations

import asyncio
import itertools
from dataclasses import dataclass, field
from typing import Any, cast

from shoal.runtime.agent import events, runtime_messages
from shoal.runtime.agent.agent_harness import AgentHarness
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.batches import Batches, new_id
from shoal.runtime.agent.chunk import chunk_task
from shoal.runtime.agent.inbox_renderer import result_key
from shoal.runtime.agent.kernel_manager import KernelManager
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.merging import Merger
from shoal.runtime.agent.options import Options, checked_for_ask_map
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.step_runner import StepRunner
from shoal.runtime.agent.worktree_sync import CATCH_UP_TASK
from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.base.text import MAX_MESSAGE_CHARACTERS, pluralize
from shoal.runtime.base.values import Value
from shoal.runtime.errors import Damaged, LimitReached, UsageError
from shoal.runtime.packing import Packed, schema_message
from shoal.runtime.protocol import kernel_calls as calls
from shoal.runtime.protocol.constants import WorkspaceMode
from shoal.runtime.protocol.messages import Branch, Profile, Result, Schema, Task, Workspace
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentInfo, Lease, MapRequest
from shoal.runtime.storage.blobs import Blobs


@dataclass
class ChildService:
    """The `on_` methods handle the calls that `protocol/kernel_calls.py` describes."""

    lease: Lease
    log: AgentLog
    blobs: Blobs
    supervisor: SupervisorApi
    mailbox: Mailbox
    batches: Batches
    step_runner: StepRunner
    kernel_manager: KernelManager
    workspace: AgentWorkspace
    merger: Merger
    agent_harness: AgentHarness
    _sending: asyncio.Lock = field(default_factory=asyncio.Lock)
    _copying: asyncio.Lock = field(default_factory=asyncio.Lock)
    _last_copy: dict[tuple[WorkspaceMode, str], Workspace] = field(default_factory=dict)
    _serials: itertools.count[int] = field(default_factory=lambda: itertools.count(1))

    async def on_spawn(
        self, prompt: Packed, context: Packed | None, owes: calls.WireSchema | None, options: dict[str, Any]
    ) -> calls.AgentInfoJson:
        check_subcalls(self.lease)
        checked = Options.checked(options)
        task = await self._task(prompt, owes, checked, "shared", context is not None)
        if context is not None:
            profile = task.profile.model_copy(update={"context": await self.blobs.save(context)})
            task = task.model_copy(update={"profile": profile})
        agent_epoch = self.lease.agent_epoch
        return agent_row(await self.supervisor.spawn(agent_epoch, new_id(agent_epoch.agent), checked.name, task))

    async def _task(
        self,
        prompt: Packed,
        owes: calls.WireSchema | None,
        options: Options,
        default_workspace: WorkspaceMode,
        has_context: bool,
    ) -> Task:
        """Build a child's task from its prompt, its options and any template that they name."""
        if options.template:
            template = await self.agent_harness.template(options.template)
            options, prompt = (
                options.with_template(template),
                Packed("text", f"{template.prompt}\n\n".encode() + prompt.data),
            )
            if template.json_schema and not owes:
                owes = cast(calls.WireSchema, schema_message(template.json_schema))
        model = await options.chosen_model(self.lease, self.lease.config.child_model or self.log.state.spec)
        with self.mailbox.waiting("files"):  # copying a large directory does not count against the cell's deadline
            workspace = await self._workspace(options.workspace or default_workspace, options.copy_name)
        profile = Profile(
            model=None if model == self.lease.config.model else model,
            context=self.lease.profile.context if options.fork else None,
            workspace=workspace,
            resources=options.resources,
            labels=options.labels,
            max_tokens=options.max_tokens,
            max_cost=options.max_cost,
        )
        if workspace.mode in ("snapshot", "worktree"):
            prompt = Packed("text", await self.workspace.with_relative_paths(prompt.data))
        branch = await self._branch_here(has_context) if options.fork else None
        return Task(
            prompt=await self._save_text(prompt), owes=await self._save_schema(owes), profile=profile, branch=branch
        )

    async def _workspace(self, mode: WorkspaceMode, name: str | None) -> Workspace:
        """Return a child's workspace. Consecutive children with the same copy `name` share one copy.

        Making a copy scans every file, which is too slow to repeat for hundreds of children that are started one by
        one.
        """
        if name is None:
            return await self.workspace.workspace_for(mode)
        async with self._copying:
            if (mode, name) not in self._last_copy:
                self._last_copy = {(mode, name): await self.workspace.workspace_for(mode)}
            return self._last_copy[mode, name]

    async def _branch_here(self, has_context: bool) -> Branch:
        """Capture this agent's conversation and variables for a fork. A fork with its own context gets that instead."""
        await self.kernel_manager.save_now()
        memory = await self.step_runner.request_builder.memory(runtime_messages.FORKED_HERE)
        if has_context:
            variables = {name: saved for name, saved in memory.snapshot.variables.items() if name != "context"}
            memory = memory.model_copy(update={"snapshot": memory.snapshot.model_copy(update={"variables": variables})})
        offset, step = self.log.length, self.log.state.steps
        await self.log.flush()
        return Branch(
            source=self.lease.agent_epoch.agent, offset=offset, step=step, memory=await memory.save(self.blobs)
        )

    async def _save_text(self, text: Packed) -> Value:
        if len(text.data) > MAX_MESSAGE_CHARACTERS:
            raise UsageError(
                f"this text is {len(text.data):,} bytes, and a prompt or message can be {MAX_MESSAGE_CHARACTERS:,}; "
                "pass data as context= or through rlm.finish, or name a file"
            )
        return await self.blobs.save(text)

    async def _save_schema(self, owes: calls.WireSchema | None) -> Schema | None:
        return Schema(key=owes["key"], definition=await self.blobs.save(owes["definition"])) if owes else None

    async def on_result(self, child: str) -> calls.LoadedResult:
        async def wait() -> calls.LoadedResult:
            outcome: Result | int | None = None
            while not isinstance(outcome, Result):
                outcome = await self.supervisor.result(self.lease.agent_epoch, child, outcome)
            loaded = await self._load_result(outcome)
            self.log.append(events.Collected(key=result_key(outcome)))
            return loaded

        return await self.mailbox.wait_for(child, wait(), "call result() again, or end your turn to be told of it")

    async def _load_result(self, result: Result) -> calls.LoadedResult:
        outcome, reason, value = result.outcome, result.reason, None
        try:
            value = await self.blobs.load(result.value) if result.value else None
        except Damaged as error:
            outcome, reason = "failed", str(error)
        return calls.LoadedResult(
            path=result.path, outcome=outcome, reason=reason, schema_key=result.schema_key, value=value
        )

    async def on_stop_child(self, child: str, remove: bool) -> None:
        await self.supervisor.stop_child(self.lease.agent_epoch, child, remove)

    async def on_diff(self, child: str) -> Packed:
        with self.mailbox.waiting("files"):
            return Packed("bytes", await self.merger.diff(child))

    async def on_catch_up(self, child: str) -> None:
        versions = self.workspace.versions
        await versions.work_of(child)  # raises unless the child has a worktree
        with self.mailbox.waiting("files"):
            await versions.record(child, "catch up", await self.merger.snapshot())
        await self.on_send(child, Packed("text", CATCH_UP_TASK.encode()), None, urgent=False)

    async def on_fetch(self, child: str, path: str) -> str:
        with self.mailbox.waiting("files"):
            return await self.workspace.fetch(child, path)

    async def on_children(self) -> list[calls.AgentInfoJson]:
        return [agent_row(child) for child in await self.supervisor.children(self.lease.agent_epoch)]

    async def on_family(self) -> calls.Family:
        return cast(calls.Family, await self.supervisor.family(self.lease.agent_epoch))

    async def on_send(self, to: str, text: Packed, owes: calls.WireSchema | None, urgent: bool) -> None:
        async with self._sending:
            await self.workspace.save(scratch_too=True)  # the message may refer to a file
            stored, schema = await self._save_text(text), await self._save_schema(owes)
            await self.supervisor.send(self.lease.agent_epoch, next(self._serials), to, stored, schema, urgent)

    # Maps

    async def on_open_map(
        self, key: str, prompt: Packed, items: list[Packed], owes: calls.WireSchema | None, options: dict[str, Any]
    ) -> calls.OpenedMap:
        check_subcalls(self.lease)
        checked = Options.checked(options)
        task = await self._task(prompt, owes, checked, "snapshot", has_context=True)
        return await self._open_map(key, task, items, len(items), checked)

    async def on_open_ask_map(
        self,
        key: str,
        prompt: Packed,
        chunks: list[Packed],
        rows: int,
        columns: list[str],
        json_schema: dict[str, Any] | None,
        options: dict[str, Any],
    ) -> calls.OpenedMap:
        check_subcalls(self.lease)
        checked, asks = checked_for_ask_map(options, columns)
        config = self.lease.config
        model = await checked.chosen_model(self.lease, config.ask_model or self.log.state.spec)
        owes = await self._save_schema(
            None if json_schema is None else cast(calls.WireSchema, schema_message(json_schema))
        )
        task = await chunk_task(self.blobs, prompt.data.decode(), owes, asks, model, config)
        task = task.model_copy(update={"profile": task.profile.model_copy(update={"labels": checked.labels})})
        return await self._open_map(key, task, chunks, rows, checked)

    async def _open_map(
        self, key: str, task: Task, items: list[Packed], size: int, checked: Options
    ) -> calls.OpenedMap:
        values = await map_concurrently(items, self.blobs.save)
        batch, resumed = self.batches.reserve(key, f"the rlm.map of {pluralize(size, 'item')}")
        request = MapRequest(
            id=batch,
            task=task,
            items=values,
            name=checked.name,
            concurrency=checked.concurrency,
            timeout=checked.timeout,
        )
        try:
            await self.log.flush()  # otherwise a crash could leave children that no call can resume
            done = await self.supervisor.open_map(self.lease.agent_epoch, request)
        except BaseException as error:
            self.batches.release(batch)
            if isinstance(error, LimitReached | UsageError) and not resumed:
                self.log.append(events.BatchClosed(batch=batch))
            raise
        return {"batch": batch, "resumed": resumed, "done": done}

    async def on_collect(self, batch: str, cursor: int, whole: bool) -> calls.MapResults:
        async def wait() -> calls.MapResults:
            while True:
                progress = await self.supervisor.collect(self.lease.agent_epoch, batch, cursor, whole)
                if progress.results or progress.cause:
                    loaded = await map_concurrently((result for _, result in progress.results), self._load_result)
                    results = [(index, result) for (index, _), result in zip(progress.results, loaded, strict=True)]
                    return {"results": results, "cursor": progress.cursor, "cause": progress.cause}

        return await self.mailbox.wait_for(batch, wait(), "an equal call picks it up")

    async def on_release_map(self, batch: str) -> None:
        self.batches.release(batch)

    async def on_close_map(self, batch: str, unfinished: bool) -> None:
        self.batches.deliver(batch)
        if unfinished:
            await self.supervisor.stop_map(self.lease.agent_epoch, batch)


def agent_row(agent: AgentInfo) -> calls.AgentInfoJson:
    return cast(calls.AgentInfoJson, agent.model_dump())


def check_subcalls(lease: Lease) -> None:
    """Raise UsageError if the swarm's settings forbid children and plain model calls."""
    if not lease.config.subcalls:
        raise UsageError("this run has no children and no rlm.ask; use plain code, and read for yourself")
