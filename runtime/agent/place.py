"""An agent's files on this node: its directory, its scratch folder, and what it takes from its children's."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from shoal.runtime.contracts import Kept, Lease, Workspace, WorkspaceMode
from shoal.runtime.errors import UsageError, WorkspaceError
from shoal.runtime.kernel.capture import SPILLED_OUTPUT
from shoal.runtime.kernel.interface import Ground
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.swarm.agent_desk import AgentDesk
from shoal.runtime.workspace import changes, files, saving
from shoal.runtime.workspace.copies import Copies, unpack
from shoal.runtime.workspace.kept import KeptFolder, create_worktree
from shoal.runtime.workspace.listing import list_files, walk
from shoal.runtime.workspace.tree import read_tree


class Place:
    def __init__(self, lease: Lease, store: Store, supervisor: AgentDesk, folder: Path) -> None:
        self._lease = lease
        self._store = store
        self._supervisor = supervisor
        self._settings = lease.config.workspaces
        self._environment = _for_this_node(lease.credentials.environment)
        self._copies = Copies(folder / "workspaces", store, self._environment)
        self._scratch = KeptFolder(
            folder / "scratch" / lease.ticket.agent, store, lambda root: walk(root, [SPILLED_OUTPUT]).names
        )
        self._workspace = lease.profile.workspace
        self._worktree: KeptFolder | None = None
        self._ground: Ground | None = None
        self._held = contextlib.AsyncExitStack()
        self.remark = ""
        """Something to tell the model with its next output."""

    async def prepare(self) -> Ground:
        """Raises WorkspaceError."""
        if self._ground is None:
            with _explained("prepare its workspace"):
                if scratch := self._lease.kept.get("scratch"):
                    await self._scratch.catch_up(scratch)
                wanted = self._settings.packages
                packages = await self._held.enter_async_context(self._copies.packages(wanted)) if wanted else None
                directory = await self._directory()
            is_read_only = self._workspace.tree is not None and self._worktree is None
            self._ground = Ground(
                directory=str(directory),
                scratch=str(self._scratch.root),
                environment=self._environment,
                packages=str(packages) if packages else None,
                read_only=is_read_only,
                off_limits=self._lease.config.directory if self._worktree else None,
            )
        return self._ground

    async def _directory(self) -> Path:
        lease, workspace = self._lease, self._workspace
        kept = lease.kept.get("worktree")
        if workspace.tree is None:
            base = kept.base if kept else lease.latest_snapshot
            if base is None or os.path.isdir(lease.config.directory):
                return Path(lease.config.directory)
            # The head was replaced by a machine that lacks the user's directory.
            workspace = self._workspace = Workspace(tree=base, owner=layout.swarm_of(lease.ticket.agent))
            self.remark = (
                f"[{lease.config.directory} is not on this machine, so you now work in a copy of its latest snapshot. "
                "The user gets your changes with `shoal diff`.]\n"
            )
        assert workspace.tree is not None
        if workspace.owner is None:
            return await self._held.enter_async_context(self._copies.read_only(workspace.tree, self._settings.setup))
        home = self._copies.folder / "worktrees" / workspace.owner
        await self._held.enter_async_context(files.locked(home.with_suffix(".lock"), shared=True))
        worktree = KeptFolder(home, self._store, lambda root: list_files(root, self._settings.include).names)
        await create_worktree(worktree, self._copies, workspace.tree, self._settings.setup)
        if kept:
            await worktree.catch_up(kept)
        self._worktree = worktree
        return worktree.root

    async def save(self, *, scratch_too: bool = False) -> str | None:
        """Returns why the worktree could not be saved. The model is told of that, and of the same for its scratch."""
        folders = {"scratch": self._scratch if scratch_too and self._ground else None, "worktree": self._worktree}
        for name, folder in folders.items():
            try:
                if folder and folder.root.exists():
                    await self._save(folder, name)
            except WorkspaceError as error:
                self.remark = f"[Your {name} was not saved, so your parent cannot get its latest changes: {error}]\n"
                if folder is self._worktree:
                    return f"its worktree could not be saved: {error}"
        return None

    async def _save(self, folder: KeptFolder, name: str) -> None:
        ticket = self._lease.ticket
        owner = (folder is self._worktree and self._workspace.owner) or ticket.agent
        with _explained(f"save the {name}"):
            await folder.save(self._settings.max_bytes, lambda kept: self._supervisor.keep(ticket, owner, name, kept))

    async def close(self) -> None:
        await self._held.aclose()

    # Children

    async def workspace_for(self, mode: WorkspaceMode) -> Workspace:
        """The supervisor makes each child of a worktree order the owner of its own."""
        own = self._lease.profile.workspace
        if mode == "shared":
            return own.model_copy(update={"mode": mode})
        await self.prepare()
        if self._worktree:
            await self._save(self._worktree, "worktree")
            state = self._worktree.state
            assert state is not None
            return Workspace(mode=mode, tree=state.tree, lacks=own.lacks)
        if own.tree:
            return Workspace(mode=mode, tree=own.tree, lacks=own.lacks)
        settings, cache = self._settings, self._copies.folder / "scans"
        with _explained("copy the directory"):
            saved = await saving.snapshot(
                self._store,
                Path(self._lease.config.directory),
                cache,
                settings.include,
                settings.max_bytes,
                self._supervisor.after_gc,
            )
        return Workspace(mode=mode, tree=saved.tree, lacks=saved.lacks)

    async def _unmerged(self, child: str) -> tuple[Kept | None, str]:
        """A child's latest save, and the tree that it is to be compared with."""
        workspace, kept = await self._supervisor.kept_by(self._lease.ticket, child)
        if workspace.mode != "worktree" or workspace.tree is None:
            raise UsageError(
                f"only a child with workspace='worktree' has changes of its own; this one is {workspace.mode!r}"
            )
        return kept.get("worktree"), kept["merged"].tree if "merged" in kept else workspace.tree

    async def diff(self, child: str) -> bytes:
        latest, base = await self._unmerged(child)
        return await changes.patch(self._store, base, latest.tree) if latest else b""

    async def merge(self, child: str) -> list[str]:
        ground = await self.prepare()
        if ground.read_only:
            raise UsageError(
                "your own copy is read-only, so nothing can be merged into it; pass `await child.diff()` up"
            )
        async with files.locked(self._copies.folder / "merging"):
            latest, base = await self._unmerged(child)
            if latest is None:
                return []
            with _explained("merge"):
                paths = await changes.merge(self._store, base, latest.tree, Path(ground.directory))
            await self.save()
            await self._supervisor.keep(self._lease.ticket, child, "merged", latest)
            return paths

    async def fetch(self, child: str, path: str) -> str:
        """Copy a file or folder of a child's scratch folder into this agent's own, and say where it is."""
        _, kept = await self._supervisor.kept_by(self._lease.ticket, child)
        tree = await read_tree(self._store, kept["scratch"].tree) if "scratch" in kept else {}
        name = os.path.normpath(path.rpartition(f"/scratch/{child}/files")[2].lstrip("/"))
        wanted = {found: file for found, file in tree.items() if name in (".", found) or found.startswith(f"{name}/")}
        if not wanted:
            there = ", ".join(sorted(tree)[:20]) or "nothing"
            raise UsageError(f"its scratch folder has no {path!r}; at its last message or result it held: {there}")
        target = self._scratch.root / "from" / child
        with _explained("fetch it"):
            await unpack(self._store, target, wanted)
        return str(target / name)


@contextlib.contextmanager
def _explained(attempt: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"cannot {attempt}: {error}") from None


def _for_this_node(users: dict[str, str]) -> dict[str, str]:
    """The user's environment may name folders that only the user's machine has."""
    environment = dict(users)
    for name in ("HOME", "TMPDIR"):
        if name in environment and not os.path.isdir(environment[name]):
            del environment[name]
            environment.update({name: os.environ[name]} if name in os.environ else {})
    if not shutil.which("sh", path=environment.get("PATH", "")):
        environment["PATH"] = os.environ.get("PATH", os.defpath)
    if os.environ.get("CUDA_VISIBLE_DEVICES"):  # the GPUs that Ray gave this actor
        environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
    return environment
