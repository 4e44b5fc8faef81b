"""Run a crew: give work to the explorer, executors and verifier, and check that work before it is merged."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from shoal.runtime.agent import runtime_messages, worktree_sync
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.child_service import ChildService, agent_row
from shoal.runtime.agent.folder_versions import ChildWork
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.merging import Merger
from shoal.runtime.errors import AgentFailed, MergeConflict, UsageError, WorkspaceError
from shoal.runtime.kernel.commands import first_failure
from shoal.runtime.packing import Packed, pack, schema_message, unpack
from shoal.runtime.protocol import kernel_calls as calls
from shoal.runtime.protocol.autonomy import AutonomySettings
from shoal.runtime.protocol.constants import WorkspaceMode
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentInfo, Lease
from shoal.runtime.storage import layout
from shoal.runtime.workspace import changes

EXPLORER, VERIFIER = "explorer", "verifier"
MAX_TRIALS = 3
VERDICT = {
    "type": "object",
    "properties": {"passed": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["passed", "reason"],
}


class GateFailed(WorkspaceError):
    """The gate failed on the merged result, so nothing was merged."""


@dataclass
class CrewService:
    """Handles `rlm.crew` for the coordinator, which is the agent whose children are the crew's members."""

    lease: Lease
    supervisor: SupervisorApi
    workspace: AgentWorkspace
    merger: Merger
    mailbox: Mailbox
    children: ChildService
    autonomy: Callable[[], AutonomySettings]

    def __post_init__(self) -> None:
        self._versions = self.workspace.versions
        self._exploring, self._verifying, self._merging = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()

    # Handlers of kernel calls

    async def on_explore(self, question: Packed) -> calls.LoadedResult:
        self._check_allowed(needs_approval=False)
        with self.mailbox.waiting("crew"):
            async with self._exploring:
                existing = await self._idle_member(EXPLORER, "shared")
                explorer = await self._assign(existing, EXPLORER, EXPLORER, "shared", question.data)
                return await self.children.on_result(explorer["id"])

    async def on_assign(self, name: str, task: Packed) -> calls.AgentInfoJson:
        self._check_allowed(needs_approval=True)
        if name in (EXPLORER, VERIFIER):
            raise UsageError(f"{name!r} is another member's name; give the executor its own")
        with self.mailbox.waiting("crew"):
            if existing := await self._idle_member(name, "worktree"):
                await self._versions.record(existing.id, "catch up", await self.merger.snapshot())
            return await self._assign(existing, name, "executor", "worktree", task.data)

    async def on_verify(self, name: str, task: Packed) -> calls.Review:
        self._check_allowed(needs_approval=True)
        with self.mailbox.waiting("crew"):
            if name == VERIFIER or (executor := await self._idle_member(name, "worktree")) is None:
                raise UsageError(f"you have no executor named {name!r}; give it a task with rlm.crew.assign first")
            async with self._verifying:
                work = await self._versions.work_of(executor.id)
                verdict = await self._review(work, name, task.data.decode())
                # A failed review cancels an earlier pass by recording an empty change, from the tree to itself.
                await self._versions.record(
                    executor.id, "verified", work.tree, work.base if verdict["passed"] else work.tree
                )
            return verdict

    async def on_merge(self, child: str) -> list[str]:
        with self.mailbox.waiting("files"):
            return await self.merge(child)

    async def on_try_merge(self, child: str) -> calls.CrewMerge:
        try:
            with self.mailbox.waiting("crew"):
                return {"paths": await self.merge(child)}
        except MergeConflict:
            return {"problem": "It conflicts with what was merged meanwhile. Your next cell will say where."}
        except GateFailed as error:
            return {"problem": str(error)}

    def _check_allowed(self, needs_approval: bool) -> None:
        if not self.autonomy().crew:
            raise UsageError("this swarm has no crew, which only the user can start (--crew or /crew); use rlm(...)")
        if needs_approval and self.autonomy().planning:
            raise UsageError("only rlm.crew.explore works until the user has approved your plan")

    # Members

    async def _idle_member(self, name: str, mode: WorkspaceMode) -> AgentInfo | None:
        """Wait until the member with this name is idle, and return it. Returns None if there is no such member."""
        children = await self.supervisor.children(self.lease.agent_epoch)
        member = next((child for child in children if child.name == name), None)
        if member and member.workspace != mode:
            raise UsageError(f"your child {name!r} has a {member.workspace!r} workspace, not {mode!r}; remove() it")
        if member and member.status not in ("done", "failed", "stopped"):
            await self.children.on_result(member.id)
        return member

    async def _assign(
        self,
        existing: AgentInfo | None,
        name: str,
        template: str,
        mode: WorkspaceMode,
        text: bytes,
        owes: calls.WireSchema | None = None,
    ) -> calls.AgentInfoJson:
        """Send a task to an existing member, or start a new one from `template`."""
        if existing is None:
            options = {"name": name, "template": template, "workspace": mode}
            return await self.children.on_spawn(Packed("text", text), None, owes, options)
        if mode == "worktree":
            text = await self.workspace.with_relative_paths(text)
        await self.children.on_send(existing.id, Packed("text", text), owes, urgent=False)
        return agent_row(existing)

    # Verifying

    async def _review(self, work: ChildWork, executor: str, task: str) -> calls.Review:
        if not (paths := await self.merger.differences(work.base, work.tree)):
            return {"passed": False, "reason": f"{executor} has changed no file", "changed": False}
        request = (
            f"Verify this work of {executor}. Your directory now holds exactly its version, and `git diff HEAD` shows "
            f"what it changed: {runtime_messages.listed(paths)}.\n\nIts task was:\n{task}"
        )
        existing = await self._idle_member(VERIFIER, "worktree")
        if existing:
            await self._versions.record(existing.id, "review", work.tree, work.base)
        schema = cast(calls.WireSchema, schema_message(VERDICT))
        verifier = await self._assign(existing, VERIFIER, VERIFIER, "worktree", request.encode(), schema)
        if not existing:
            await self._versions.record(verifier["id"], "review", work.tree, work.base)
        result = await self.children.on_result(verifier["id"])
        verdict = unpack(result["value"] or pack(None))
        if result["outcome"] != "done" or not isinstance(verdict, dict):
            raise AgentFailed(f"{verifier['path']} gave no verdict ({result['reason']}); verify again")
        if passed := verdict.get("passed") is True:
            await self._check_reviewed_version(verifier, work)
        return {"passed": passed, "reason": str(verdict.get("reason", "")), "changed": True}

    async def _check_reviewed_version(self, verifier: calls.AgentInfoJson, work: ChildWork) -> None:
        """Raise AgentFailed unless the verifier reviewed exactly `work`. It may have added files, such as tests."""
        if not await worktree_sync.is_applied(self._versions, verifier["id"], "review"):
            raise AgentFailed(f"{verifier['path']} never had that version before it; verify again")
        verifier_tree = (await self._versions.work_of(verifier["id"])).tree
        if altered := await self.merger.differences(work.tree, verifier_tree, additions=False):
            raise AgentFailed(
                f"{verifier['path']} changed {runtime_messages.listed(altered)}, "
                "so what it passed is not the executor's version; "
                "verify again"
            )

    # Merging

    async def merge(self, child: str) -> list[str]:
        """Merge a child's changes. A merge into a crew swarm's own directory must first pass the verifier and gate."""
        autonomy, workspace = self.autonomy(), self.lease.profile.workspace
        is_swarm_directory = workspace.tree is None or workspace.owner == layout.swarm_of(self.lease.agent_epoch.agent)
        if not (autonomy.crew and is_swarm_directory):
            return await self.merger.merge(child)
        await self.merger.check_can_merge()
        async with self._merging:
            work = await self._versions.work_of(child)
            if not await self.merger.differences(work.base, work.tree):
                return []
            passed = (await self._versions.latest(child)).get("verified")
            if passed is None or (passed.base, passed.tree) != (work.base, work.tree):
                raise UsageError(
                    "nothing was merged, as the verifier has not passed this version of the child's work; "
                    "call `await rlm.crew.verify(task, child.name)` first"
                )
            try:
                return await self._merge_if_gate_passes(child, work, autonomy)
            except MergeConflict as error:
                raise MergeConflict(
                    f"{changes.conflict_summary(error)}. Use rlm.crew.execute to have the executor resolve it"
                ) from None

    async def _merge_if_gate_passes(self, child: str, work: ChildWork, autonomy: AutonomySettings) -> list[str]:
        """Run the gate on a trial merge, then merge. Try again if the directory changed while the gate ran."""
        if not autonomy.gates:
            return await self.merger.merge(child, work)
        for _ in range(MAX_TRIALS):
            async with self.merger.trial(work) as trial:
                if failure := await first_failure(autonomy.gates, autonomy.gate_timeout, trial.run_command):
                    raise GateFailed(
                        "nothing was merged, as the gate fails on a copy of the directory with this work merged in. "
                        f"{trial.description}".rstrip()
                        + f"\n{failure}"
                    )
            if not (changed := await self.merger.differences(trial.start, await self.merger.snapshot())):
                return await self.merger.merge(child, work)
        raise WorkspaceError(
            "nothing was merged, as the directory changed each time that the gate ran "
            f"({runtime_messages.listed(changed)}); "
            "stop what writes there, or put it in .gitignore"
        )
