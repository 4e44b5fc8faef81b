"""Create, restore and save an agent's folders on this node."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from shoal.runtime.errors import WorkspaceError
from shoal.runtime.kernel.capture import SPILLED_OUTPUT
from shoal.runtime.kernel.safe_paths import remove_folder
from shoal.runtime.kernel.sandbox_caches import CACHES
from shoal.runtime.protocol.messages import Workspace
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.workspace import files, kernel_environment, saving
from shoal.runtime.workspace.copies import SharedFolders
from shoal.runtime.workspace.dependencies import Dependencies, Provided, read_record
from shoal.runtime.workspace.exec_policy import ExecPolicy
from shoal.runtime.workspace.listing import list_all_files, list_files
from shoal.runtime.workspace.persistent_folder import PersistentFolder, create_worktree
from shoal.runtime.workspace.python_environment import PythonEnvironment
from shoal.runtime.workspace.saved_repository import RepositoryInfo, SavedRepository, read_repository, save_repository
from shoal.runtime.workspace.worktree_git import WorktreeRepository


class Folders:
    """An agent's working directory, its scratch folder and its extra packages."""

    def __init__(self, lease: Lease, store: Store, supervisor: SupervisorApi, folder: Path, policy: ExecPolicy) -> None:
        self._lease = lease
        self._store = store
        self._supervisor = supervisor
        self._settings = lease.config.workspaces
        self._exit_stack = contextlib.AsyncExitStack()
        self._directory: Path | None = None
        self.copies = SharedFolders(folder / "workspaces", store, policy)
        self.dependencies = Dependencies(
            Path(lease.config.directory), policy, self._settings.setup, self.copies.folder / "node_modules"
        )
        self.provided: dict[Path, Provided] = {}
        """The dependencies of each open copy, by its directory."""
        self.scratch = PersistentFolder(
            folder / "scratch" / lease.agent_epoch.agent,
            store,
            lambda root: list_all_files(root, [SPILLED_OUTPUT, CACHES]).names,
        )
        self.workspace = lease.profile.workspace
        self.worktree: PersistentFolder | None = None
        self.packages: Path | None = None
        self.repository = RepositoryInfo()
        """The repository that the worktree was made from."""
        self.history_notice = ""
        """What a newly created worktree lacks of the repository and its history."""
        self.is_rebuilt = False
        """Whether the agent has run before, and its worktree had to be created again from the store."""

    @property
    def is_open(self) -> bool:
        return self._directory is not None

    async def open(self) -> Path:
        """Prepare the folders on first use, and return the working directory. Raises WorkspaceError."""
        if self._directory is None:
            await self.copies.policy.check()
            with as_workspace_error("prepare its workspace"):
                if scratch := self._lease.kept.get("scratch"):
                    await self.scratch.catch_up(scratch)
                if packages := self._settings.packages:
                    self.packages = await self._exit_stack.enter_async_context(self.copies.packages(packages))
                self._directory = await self._make_directory()
        return self._directory

    def change_policy(self, policy: ExecPolicy) -> None:
        """Have the next `open` prepare the folders again, as copies and packages are not shared with a sandbox."""
        self.copies.policy, self._directory = policy, None
        self.dependencies = dataclasses.replace(self.dependencies, policy=policy)

    async def _make_directory(self) -> Path:
        lease, workspace = self._lease, self.workspace
        saved = lease.kept.get("worktree")
        if workspace.tree is None:
            base = saved.base if saved else lease.latest_snapshot
            if base is None or os.path.isdir(lease.config.directory):
                return Path(lease.config.directory)
            # The head node was replaced by a machine without the user's directory, so work in a copy.
            workspace = self.workspace = Workspace(tree=base, owner=layout.swarm_of(lease.agent_epoch.agent))
        assert workspace.tree is not None
        if workspace.mode == "none":  # it gets no dependencies either
            return await self._exit_stack.enter_async_context(self.copies.read_only(workspace.tree))
        if workspace.owner is None:
            return await self.read_only_copy(workspace.tree)
        home = self.copies.folder / "worktrees" / workspace.owner
        await self._exit_stack.enter_async_context(files.locked(home.with_suffix(".lock"), shared=True))
        self.repository = await read_repository(self._store, workspace.repository)
        worktree = self._worktree_at(home, self.repository)
        base = saved.base if saved and saved.base else workspace.tree
        self.is_rebuilt = bool(lease.log_segments) and worktree.state is None
        self.history_notice = await create_worktree(worktree, self.copies, base, self.repository, workspace.history)
        if saved:
            await worktree.catch_up(saved)
        await self.provide_dependencies(worktree)
        self.worktree = worktree
        return worktree.root

    async def provide_dependencies(self, worktree: PersistentFolder) -> None:
        """Give a worktree its dependencies and run the set-up command, unless it still has them."""
        self.provided[worktree.root] = await self.dependencies.provide(worktree.home, worktree.root)

    @contextlib.asynccontextmanager
    async def temporary_worktree(self, tree: str) -> AsyncIterator[PersistentFolder]:
        """Create a worktree that has no dependencies yet, and delete it afterwards."""
        home = self.copies.folder / "worktrees" / f"{self._lease.agent_epoch.agent}-trial"
        async with files.locked(home.with_suffix(".lock")):
            await asyncio.to_thread(remove_folder, home)  # a crash may have left one
            try:
                saved = await self.save_repository(with_history=False)
                worktree = self._worktree_at(home, saved.info)
                await create_worktree(worktree, self.copies, tree, saved.info, saved.history)
                yield worktree
            finally:
                await asyncio.to_thread(remove_folder, home)

    def _worktree_at(self, home: Path, info: RepositoryInfo) -> PersistentFolder:
        copies, include = self.copies, self._settings.include
        return PersistentFolder(
            home,
            self._store,
            lambda root: list_files(root, include, copies.policy.sandbox_spec(readable=[root])).names,
            info.prefix,
        )

    async def read_only_copy(self, tree: str) -> Path:
        dependencies = self.dependencies
        copy = self.copies.read_only(tree, lambda root: dependencies.provide(root.parent, root), dependencies.stamp())
        root = await self._exit_stack.enter_async_context(copy)
        self.provided[root] = read_record(root.parent) or Provided(home=root.parent)
        return root

    async def index_cache(self) -> Path:
        return await self._exit_stack.enter_async_context(self.copies.index_cache())

    async def kernel_environment(self, project: PythonEnvironment) -> Path:
        """Return a virtual environment in which a kernel can run on the project's Python. Raises WorkspaceError."""
        if why := kernel_environment.refusal(project):
            raise WorkspaceError(why)
        with as_workspace_error("prepare a kernel for the project's Python"):
            shared = self.copies.kernel_environment(project, self._settings.packages)
            return await self._exit_stack.enter_async_context(shared)

    async def save(self, folder: PersistentFolder) -> None:
        """Store the folder's contents, and record the new version with the supervisor."""
        agent_epoch, name = self._lease.agent_epoch, self.name_of(folder)
        owner = self.workspace.owner if folder is self.worktree and self.workspace.owner else agent_epoch.agent
        with as_workspace_error(f"save the {name}"):
            await folder.save(
                self._settings.max_bytes, lambda saved: self._supervisor.record_folder(agent_epoch, owner, name, saved)
            )

    def name_of(self, folder: PersistentFolder) -> str:
        return "worktree" if folder is self.worktree else "scratch"

    async def snapshot(self, on_large: Callable[[str], object] | None = None) -> saving.SavedTree:
        """Store the working directory's current contents, and return the tree. See `saving.snapshot` for `on_large`."""
        workspace = self._lease.profile.workspace
        directory = await self.open()
        if self.worktree:
            await self.save(self.worktree)
            state = self.worktree.state
            assert state is not None
            return saving.SavedTree(state.tree, workspace.lacks)
        if workspace.tree:
            return saving.SavedTree(workspace.tree, workspace.lacks)
        with as_workspace_error("copy the directory"):
            return await saving.snapshot(
                self._store,
                directory,
                self.copies.folder / "scans",
                self._settings.include,
                self._settings.max_bytes,
                lambda: self._supervisor.after_gc(self._lease.agent_epoch),
                self.copies.policy.sandbox_spec(),
                on_large,
            )

    async def checkout_notice(self) -> str:
        """Return a warning if the worktree has an older commit checked out, which would count as a change."""
        if self.worktree and self.repository.head:
            spec = self.copies.policy.sandbox_spec(readable=[self.worktree.root])
            with contextlib.suppress(WorkspaceError):  # the agent may have broken its git repository
                if await asyncio.to_thread(WorktreeRepository(self.worktree.top, self.repository, spec).has_left_start):
                    return (
                        "[HEAD no longer includes the commit that you started from. Your changes are whatever differs "
                        "from that commit, so return to it before you finish, or you will undo newer work.]\n"
                    )
        return ""

    async def save_repository(self, with_history: bool) -> SavedRepository:
        """Store what a worktree needs from the user's repository. An agent in a copy passes on what it was given."""
        directory, own = await self.open(), self.workspace
        if own.tree:
            return SavedRepository(await read_repository(self._store, own.repository), own.repository, own.history)
        with as_workspace_error("read the git repository"):
            return await save_repository(
                self._store,
                directory,
                self.copies.folder / "scans",
                self._settings.history_bytes if with_history and self._lease.has_other_nodes else 0,
                lambda: self._supervisor.after_gc(self._lease.agent_epoch),
                self.copies.policy.sandbox_spec(),
            )

    async def close(self) -> None:
        await self._exit_stack.aclose()


@contextlib.contextmanager
def as_workspace_error(action: str) -> Iterator[None]:
    """Turn an OSError into a WorkspaceError that names the action that failed."""
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"cannot {action}: {error}") from None
