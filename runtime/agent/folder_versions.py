"""Read and write the folder versions that the supervisor records for an agent and its children."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.messages import FolderVersion
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentEpoch


@dataclass(frozen=True)
class ChildWork:
    """A child's unmerged changes, as the difference between two trees."""

    base: str
    tree: str
    repository: str | None
    """See `Workspace.repository`."""


@dataclass(frozen=True)
class FolderVersions:
    """Each agent's versions have names, such as "worktree", "scratch", "merged" and "verified"."""

    agent_epoch: AgentEpoch
    supervisor: SupervisorApi

    async def latest(self, agent: str) -> dict[str, FolderVersion]:
        """Return the agent's latest version under each name."""
        return (await self.supervisor.saved_folders(self.agent_epoch, agent))[1]

    async def work_of(self, agent: str) -> ChildWork:
        """Return a child's unmerged changes. Raises UsageError if it has no worktree."""
        workspace, versions = await self.supervisor.saved_folders(self.agent_epoch, agent)
        if workspace.mode != "worktree" or workspace.tree is None:
            raise UsageError(
                f"only a child with workspace='worktree' has changes of its own; this one is {workspace.mode!r}"
            )
        base, tree = (versions[name].tree if name in versions else workspace.tree for name in ("merged", "worktree"))
        return ChildWork(base, tree, workspace.repository)

    async def put(self, agent: str, name: str, version: FolderVersion) -> None:
        await self.supervisor.record_folder(self.agent_epoch, agent, name, version)

    async def record(self, agent: str, name: str, tree: str, base: str | None = None) -> None:
        """Record `tree` as the next version under `name`."""
        last = (await self.latest(agent)).get(name)
        await self.put(agent, name, FolderVersion(serial=last.serial + 1 if last else 1, tree=tree, base=base))
