"""An agent's workspace on this node: the environment of its kernel and commands."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from shoal.runtime.agent.folder_versions import FolderVersions
from shoal.runtime.agent.folders import Folders, as_workspace_error
from shoal.runtime.agent.worktree_sync import apply_sync_requests
from shoal.runtime.base.text import one_line
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import UsageError, WorkspaceError
from shoal.runtime.kernel import sandbox, sandbox_caches, watcher
from shoal.runtime.kernel.commands import CommandResult, shell_command
from shoal.runtime.kernel.interface import ExecEnvironment
from shoal.runtime.kernel.launch import KernelPaths
from shoal.runtime.protocol.constants import WorkspaceMode
from shoal.runtime.protocol.messages import Workspace
from shoal.runtime.protocol.permissions import Permissions
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.interface import Store
from shoal.runtime.workspace import fingerprints, kernel_environment, relocation
from shoal.runtime.workspace.copies import unpack
from shoal.runtime.workspace.exec_policy import ExecPolicy, environment_for_node
from shoal.runtime.workspace.listing import list_files
from shoal.runtime.workspace.python_environment import PythonEnvironment, find_environment
from shoal.runtime.workspace.tree import Tree, changed_paths, read_tree, write_tree
from shoal.runtime.workspace.watch import WatcherClient


def waiting_for_gate(waits: Waits, command: str) -> contextlib.AbstractContextManager[object]:
    return waits.on(f"waiting for the gate `{one_line(command, 80)}`", is_work=True)


class AgentWorkspace:
    """Prepares an agent's directory on first use, tracks what cells change in it, and saves it to the store."""

    def __init__(
        self,
        lease: Lease,
        store: Store,
        supervisor: SupervisorApi,
        folder: Path,
        waits: Waits,
        kernels: KernelPaths | None = None,
    ) -> None:
        config = lease.config
        self._lease = lease
        self._store = store
        self.waits = waits
        self.versions = FolderVersions(lease.agent_epoch, supervisor)
        self.permissions = Permissions.of(config, lease.conduct)
        """The permissions that kernels and commands start with. Change them with `set_permissions`."""
        self._policy = ExecPolicy(
            environment_for_node(lease.credentials.environment),
            kernels,
            self.permissions.sandbox,
            config.directory,
            config.kernel_memory,
            project_environment=config.project_environment,
            user=lease.credentials.user,
        )
        self.folders = Folders(lease, store, supervisor, folder, self._policy)
        self._exec_env: ExecEnvironment | None = None
        self._python: PythonEnvironment | None = None
        """The environment of the user's directory when `_exec_env` was made. A cell may create one later."""
        self._preparing = asyncio.Lock()
        self._watch: WatcherClient | None = None
        self._tree_before_cell: Tree = {}
        self._notified: set[str] = set()
        self._ignored: list[str] | None = None
        self.was_synced = False
        """Whether the parent's request changed the worktree just before the latest cell."""
        self.notice = ""
        """Text to show the model with the next cell's output."""

    async def set_permissions(self, permissions: Permissions) -> None:
        """Apply new permissions. A running kernel keeps the access that it started with, so discard it first."""
        async with self._preparing:
            if permissions.sandbox != self.permissions.sandbox:
                await self.save(scratch_too=True)
                self._policy = dataclasses.replace(self._policy, sandbox=permissions.sandbox)
                self.folders.change_policy(self._policy)
            if permissions.needs_new_kernel(self.permissions):
                self._exec_env = None
            self.permissions = permissions

    async def prepare(self) -> ExecEnvironment:
        """Set up the directory if necessary, and return the environment to run code in. Raises WorkspaceError."""
        async with self._preparing:
            python = None if self._lease.profile.workspace.tree else self._policy.project_python()
            if self._exec_env is None or python != self._python:
                with (
                    self.waits.on(self._describe_preparation(), is_work=True),
                    as_workspace_error("prepare its workspace"),
                ):
                    directory = await self._open()
                    prepare = self._for_reading if self.permissions.read_only_reason else self._for_working
                    self._exec_env, self._python = await prepare(directory), python
                self.notice += "".join(f"[{warning}]\n" for warning in self.warnings(Path(self._exec_env.directory)))
            return self._exec_env

    async def prepare_kernel(self) -> ExecEnvironment:
        """Like `prepare`, but also apply the setting `kernel_python`."""
        exec_env = await self.prepare()
        if self._lease.config.kernel_python == "project" and exec_env.project_environment:
            python = find_environment(Path(exec_env.directory), exec_env.environment)
            if python and not python.matches_this_python:
                with self.waits.on(
                    f"waiting for Shoal's libraries to be installed for {python.python_name}", is_work=True
                ):
                    return kernel_environment.apply(await self.folders.kernel_environment(python), exec_env)
        return exec_env

    def _describe_preparation(self) -> str:
        if self._lease.profile.workspace.tree is None:
            return "waiting for its workspace to be opened"
        setup = self._lease.config.workspaces.setup
        return "waiting for its workspace to be copied and set up" + (f" by `{one_line(setup, 80)}`" if setup else "")

    async def run_setup(self) -> None:
        """Prepare a copy that has a set-up command, so that a failure costs no model call. Raises WorkspaceError."""
        workspace = self._lease.profile.workspace
        if self._lease.config.workspaces.setup and workspace.tree and workspace.mode != "none":
            await self.prepare()

    def warnings(self, directory: Path) -> tuple[str, ...]:
        """Return what went wrong when the copy in `directory` was given its dependencies."""
        provided = self.folders.provided.get(directory)
        return provided.warnings if provided else ()

    async def _open(self) -> Path:
        before = self.folders.workspace
        directory = await self.folders.open()
        if self.folders.workspace != before:
            self.notice += (
                f"[{self._lease.config.directory} is not on this machine, so you now work in a copy of its latest "
                "snapshot. The user gets your changes with `shoal diff`.]\n"
            )
        self._notify_once(self.folders.history_notice)
        if self.folders.is_rebuilt and not os.path.isdir(self._lease.config.directory):
            description = self.folders.dependencies.describe(self.folders.workspace.lacks)
            self._notify_once(f"Your worktree was made anew on this machine, with no ignored files. {description}")
        return directory

    def _notify_once(self, text: str) -> None:
        if text and text not in self._notified:
            self._notified.add(text)
            self.notice += f"[{text}]\n"

    async def _for_working(self, directory: Path) -> ExecEnvironment:
        folders, is_user_directory = self.folders, self.folders.workspace.tree is None
        if is_user_directory and self._policy.kernel_paths:
            self._watch = self._watch or WatcherClient(self._policy.kernel_paths, str(directory))
            await self._watch.open()
        return self.exec_env_at(directory, read_only=not (is_user_directory or folders.worktree))

    async def _for_reading(self, directory: Path) -> ExecEnvironment:
        """Make the directory read-only with bubblewrap. Without that, only planning gets here, and it uses a copy."""
        if no_sandbox := await asyncio.to_thread(sandbox.unavailable):
            directory = await self.folders.read_only_copy((await self.folders.snapshot()).tree)
            why = no_sandbox.partition(";")[0]
            self.notice += (
                f"[You are planning in a read-only, throwaway copy of your directory, because {why}. "
                "Use relative paths. It has no git history, and no ignored files but installed packages.]\n"
            )
        exec_env = self.exec_env_at(directory, read_only=True, force_sandbox=not no_sandbox)
        if self._policy.sandbox and exec_env.sandbox_spec:  # or each reader of an analysis would index the tree again
            spec = sandbox_caches.with_index_cache(exec_env.sandbox_spec, await self.folders.index_cache())
            exec_env = dataclasses.replace(exec_env, sandbox_spec=spec)
        return dataclasses.replace(exec_env, read_only_reason=self.permissions.read_only_reason)

    def exec_env_at(self, directory: Path, *, read_only: bool, force_sandbox: bool = False) -> ExecEnvironment:
        scratch, packages, original = self.folders.scratch.root, self.folders.packages, self._lease.config.directory
        readable = [directory] if read_only else []
        if packages:
            readable.append(packages)
        sandbox_spec: sandbox.SandboxSpec | None
        if force_sandbox:
            sandbox_spec = self._policy.read_only_sandbox(scratch, directory, readable)
        else:
            sandbox_spec = self._policy.sandbox_spec([scratch] if read_only else [scratch, directory], readable)
        is_private_copy = str(directory) != original and (self.permissions.read_only_reason or not read_only)
        exec_env = dataclasses.replace(
            self._policy.exec_env(directory, scratch, sandbox_spec),
            packages=str(packages) if packages else None,
            read_only=read_only,
            off_limits=original if is_private_copy else None,
        )
        if read_only:  # the many copies of a map do not each compile the libraries again
            environment = sandbox_caches.with_caches_in(scratch, exec_env.environment, bytecode=force_sandbox)
            exec_env = dataclasses.replace(exec_env, environment=environment)
        provided = self.folders.provided.get(directory)
        return self.folders.dependencies.apply(provided, exec_env) if provided else exec_env

    async def run_command(self, command: str, timeout: float) -> CommandResult:
        """Run a gate's command with the same environment and limits as a cell. Raises WorkspaceError."""
        exec_env = await self.prepare()
        with waiting_for_gate(self.waits, command):
            return await self._policy.run(exec_env, shell_command(command), timeout)

    async def run_outside_sandbox(self, command: str, timeout: float) -> CommandResult:
        """Run a shell command that the user has approved, with the user's rights. Raises WorkspaceError."""
        exec_env = self._policy.outside_sandbox(await self.prepare())
        with self.waits.on(f"waiting for the approved command `{one_line(command, 80)}`", is_work=True):
            return await self._policy.run(exec_env, shell_command(command), timeout)

    async def fingerprint(self, patterns: Sequence[str]) -> dict[str, str]:
        """Return a digest of each file that matches these .gitignore patterns. Raises WorkspaceError."""
        async with self._preparing:
            directory = await self._open()
        with as_workspace_error("read the protected files"):
            return await asyncio.to_thread(fingerprints.fingerprint, directory, patterns)

    async def before_cell(self) -> None:
        """Sync a child's worktree if asked to, and start tracking changes. Call it after the kernel has started."""
        self._ignored = None
        if worktree := self.folders.worktree:
            agent = self._lease.agent_epoch.agent
            if self.folders.workspace.owner == agent and self._lease.depth:
                before = worktree.state
                self.notice += await apply_sync_requests(self.versions, agent, self.folders, worktree)
                self.was_synced = worktree.state != before
            self._tree_before_cell = await worktree.saved()
        elif self._watch and not self.permissions.read_only_reason:
            await self._watch.begin()

    async def changed_files(self) -> tuple[str, ...]:
        """Return the paths that any process has changed since `before_cell`. Call it after `save`."""
        if worktree := self.folders.worktree:
            before, after = self._tree_before_cell, await worktree.saved()
            if before is after:
                return ()
            self.notice += await self.folders.checkout_notice()
            return watcher.truncate_paths(await asyncio.to_thread(changed_paths, before, after))
        return await self._watch.changes() if self._watch and not self.permissions.read_only_reason else ()

    async def save(self, *, scratch_too: bool = False) -> str | None:
        """Save the worktree, and optionally the scratch folder, to the store.

        Returns the reason if the worktree could not be saved. A failure of either folder is put in `notice`.
        """
        folders = self.folders
        for folder in (folders.scratch if scratch_too and folders.is_open else None, folders.worktree):
            if folder and folder.root.exists():
                try:
                    await folders.save(folder)
                except WorkspaceError as error:
                    name = folders.name_of(folder)
                    self.notice = (
                        f"[Your {name} was not saved, so your parent cannot get its latest changes: {error}]\n"
                    )
                    if folder is folders.worktree:
                        return f"its worktree could not be saved: {error}"
        return None

    async def close(self) -> None:
        if self._watch:
            self._watch.close()
        await self.folders.close()

    # Children

    async def workspace_for(self, mode: WorkspaceMode) -> Workspace:
        """Return the workspace for a new child. The supervisor later makes each child the owner of its worktree."""
        own = self._lease.profile.workspace
        if own.mode == "none":
            if mode == "worktree":
                raise UsageError("you have no workspace, so there is nothing to make a worktree from")
            return own
        if mode == "none":
            return Workspace(mode=mode, tree=await write_tree(self._store, {}))
        if mode == "shared":
            return own.model_copy(update={"mode": mode})
        await self.prepare()
        with self.waits.on("waiting for its directory to be copied for its children", is_work=True) as wait:

            def announce(size: str) -> None:
                wait.text += f": {size}"
                self._notify_once(f"Your children get a copy of {size}. If they need no files, use workspace='none'.")

            saved = await self.folders.snapshot(announce)
            git = await self.folders.save_repository(with_history=mode == "worktree")
        self._ignored = None
        self._notify_once(git.info.warning)
        return Workspace(mode=mode, tree=saved.tree, lacks=saved.lacks, repository=git.repository, history=git.history)

    async def with_relative_paths(self, text: bytes) -> bytes:
        """Make paths into this directory relative, so that a child that works in a copy stays inside that copy."""
        directory = Path((await self.prepare()).directory)
        if os.fsencode(directory) not in text:
            return text
        if self._ignored is None:
            include, spec = self._lease.config.workspaces.include, self._policy.sandbox_spec(readable=[directory])
            self._ignored = (await asyncio.to_thread(list_files, directory, include, spec)).ignored
        return relocation.with_relative_paths(text, str(directory), self._ignored)

    async def fetch(self, child: str, path: str) -> str:
        """Copy a file or folder from a child's scratch folder into this agent's, and return the new path."""
        versions = await self.versions.latest(child)
        tree = await read_tree(self._store, versions["scratch"].tree) if "scratch" in versions else {}
        name = os.path.normpath(path.rpartition(f"/scratch/{child}/files")[2].lstrip("/"))
        wanted = {
            relative: file
            for relative, file in tree.items()
            if name in (".", relative) or relative.startswith(f"{name}/")
        }
        if not wanted:
            listing = ", ".join(sorted(tree)[:20]) or "nothing"
            raise UsageError(f"its scratch folder has no {path!r}; at its last message or result it held: {listing}")
        scratch, target = self.folders.scratch.root, f"from/{child}"
        with as_workspace_error("fetch it"):
            await unpack(self._store, scratch, {f"{target}/{relative}": file for relative, file in wanted.items()})
        return str(scratch / target / name)
