"""Take checkpoints around an agent's cells, and log what it changed in its files. docs/undo.md describes the result."""

from __future__ import annotations

import asyncio
import contextlib
import os
from pathlib import Path

from shoal.runtime.agent import events
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.directory_tracker import DirectoryTracker, Record
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.tasks import Tasks
from shoal.runtime.base.text import MORE_PATHS, clean
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Damaged, StoreUnavailable, WorkspaceError
from shoal.runtime.kernel import watcher
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage import layout
from shoal.runtime.workspace import activity
from shoal.runtime.workspace.cell_diffs import short_diffs
from shoal.runtime.workspace.checkpoint_folder import CheckpointFolder
from shoal.runtime.workspace.checkpoints import Checkpoint
from shoal.runtime.workspace.tree import ObjectStore, Tree, changed_paths


class Checkpoints:
    """The root takes the checkpoints of the user's directory, and the agents that share it only mark their activity.

    A worktree is saved after each cell anyway, so its owner just logs which versions follow each other.
    """

    def __init__(
        self,
        lease: Lease,
        log: AgentLog,
        workspace: AgentWorkspace,
        store: ObjectStore,
        home: Path,
        waits: Waits,
        tasks: Tasks,
    ) -> None:
        agent = lease.agent_epoch.agent
        self._lease = lease
        self._log = log
        self._workspace = workspace
        self._folders = workspace.folders
        self._store = store
        self._tasks = tasks
        self._folder = CheckpointFolder(home, layout.swarm_of(agent), lease.config.directory)
        self._marker = activity.ActivityMarker(self._folder.activity / agent, self._has_running_code)
        self._is_running = False
        self._directory = DirectoryTracker(lease.config, log, self._folders, self._folder, waits)
        self._has_prepared = False
        self._earlier_in_cell = Checkpoint()
        self._worktree_key: str | None = None
        self._worktree_before_cell: Tree = {}

    @property
    def _shares_directory(self) -> bool:
        is_on = self._lease.config.workspaces.checkpoints and self._folders.copies.policy.kernel_paths is not None
        return is_on and self._folders.workspace.tree is None

    @property
    def _tracks_directory(self) -> bool:
        return self._shares_directory and not self._lease.depth

    @property
    def _owns_worktree(self) -> bool:
        return self._folders.worktree is not None and self._folders.workspace.owner == self._lease.agent_epoch.agent

    @property
    def objects(self) -> ObjectStore:
        """Where the trees of the logged changes are."""
        return self._store if self._folders.worktree else self._folder.objects

    def _has_running_code(self) -> bool:
        return self._is_running or bool(self._log.state.jobs)

    # The course of a turn

    def prepare(self) -> None:
        """After a reload, check the directory while the model thinks, so that the next cell need not wait for that."""
        if not self._has_prepared:
            self._has_prepared = True
            if self._log.state.cells and self._tracks_directory and self._folder.activity.is_dir():
                self._tasks.spawn(self._directory.try_to_take(self._record_work))

    @property
    def may_follow_cell_start(self) -> bool:
        """Whether `before_code` may be called once the model's next cell is logged as started.

        It may not for a turn's first cell, since what it finds then belongs to the turn before. Nor may it where the
        wait can be long, since a crash in that time would give the cell an unknown outcome.
        """
        is_slow = self._folders.worktree is not None or (self._tracks_directory and not self._directory.has_index)
        return not is_slow and self._log.state.cell_turn == self._log.state.undo_turn

    async def before_code(self) -> None:
        """Call this before a cell or a gate runs, once the workspace is prepared."""
        if self._owns_worktree:
            is_synced = self._workspace.was_synced  # catching up is not its own change
            self._worktree_key = self._saved_worktree() if is_synced else self._last_worktree_key()
            self._worktree_before_cell = await self._worktree_files()
        if not self._shares_directory or (await self._workspace.prepare()).read_only:
            return
        starts_turn = self._log.state.cell_turn != self._log.state.undo_turn
        if self._tracks_directory and (starts_turn or self._directory.is_quick):
            await self._directory.try_to_take(self._record_work)
        self._is_running, self._earlier_in_cell = True, Checkpoint()
        self._marker.update()

    def code_stopped(self) -> None:
        """Call this after a gate. The next checkpoint finds what it changed."""
        self._is_running = False
        self._marker.update_if_leased()

    async def after_cell(self, paths: tuple[str, ...]) -> events.CellFiles:
        """Call this after a cell, once the workspace is saved. `paths` are those that were seen to change."""
        was_running = self._is_running
        self.code_stopped()
        if self._owns_worktree:
            self._record_worktree(self._record_work)
            trees = self._worktree_before_cell, await self._worktree_files()
            before, after = ({path: tree[path] for path in paths if path in tree} for tree in trees)
            return await self._describe(paths, Checkpoint(before, after))
        if was_running and self._tracks_directory and self._directory.is_quick:
            latest = await self._directory.try_to_take(self._record_work, all_by_swarm=True)
            return await self._describe(paths, self._earlier_in_cell.followed_by(latest))
        return events.CellFiles(files=paths)

    async def record_pending(self) -> None:
        """Log what has changed since the last checkpoint: by children, jobs or the running cell, or before a crash."""
        self._marker.update_if_leased()
        if self._owns_worktree:
            self._record_worktree(self._record_work)
        elif self._tracks_directory and activity.read_markers(self._folder.activity):
            latest = await self._directory.try_to_take(self._record_work)
            self._earlier_in_cell = self._earlier_in_cell.followed_by(latest)

    async def close(self) -> None:
        self._marker.close()
        await self._directory.close()

    # For an undo

    async def open(self) -> Path:
        """Return the agent's directory, after restoring a worktree on this node if necessary."""
        return await self._folders.open()

    async def catch_up(self) -> None:
        """Bring the checkpoints up to date. Raises WorkspaceError if the agent has none."""
        if self._owns_worktree:
            self._worktree_key = self._last_worktree_key()
        await self.record_now(self._record_work, all_by_swarm=False)

    async def record_now(self, record: Record, all_by_swarm: bool) -> None:
        """Take a checkpoint and pass its change to `record`, even if it is empty. Raises WorkspaceError."""
        if self._owns_worktree:
            if problem := await self._workspace.save():
                raise WorkspaceError(problem)
            self._record_worktree(record)
        else:
            await self._directory.take(record, all_by_swarm)

    # Worktrees

    async def _worktree_files(self) -> Tree:
        return await self._folders.worktree.saved() if self._folders.worktree else {}

    def _saved_worktree(self) -> str | None:
        return state.tree if self._folders.worktree and (state := self._folders.worktree.state) else None

    def _last_worktree_key(self) -> str | None:
        """Return the version of the worktree that the next change is relative to."""
        logged = (change.trees[1] for change in reversed(self._log.state.file_changes) if change.trees)
        was_in_directory = self._lease.profile.workspace.tree is None
        return self._worktree_key or (None if was_in_directory else next(logged, None)) or self._saved_worktree()

    def _record_worktree(self, record: Record) -> None:
        before, after = self._last_worktree_key(), self._saved_worktree()
        record((before, after) if before and after and before != after else None, ())
        self._worktree_key = after

    # Logging

    def _record_work(self, trees: tuple[str, str] | None, lost: tuple[str, ...]) -> None:
        state = self._log.state
        if trees or lost:
            turn = None if state.user_cell else state.cell_turn
            task = state.undo_turn_task if turn == state.undo_turn else ""
            self._log.append(events.FilesChanged(trees=trees, lost=lost, step=state.steps, turn=turn, task=task))

    async def _describe(self, paths: tuple[str, ...], change: Checkpoint) -> events.CellFiles:
        """Summarise a cell. Diffs are stored in the log, so ignored files, which may hold secrets, get none."""
        before, after = change.before, change.after
        if not (paths or before or after):
            return events.CellFiles()
        changed = await asyncio.to_thread(changed_paths, before, after)
        deleted = [path for path in changed if path not in after]
        if not self._folders.worktree:  # the watcher also reports paths that are in no checkpoint
            directory, known = self._lease.config.directory, {MORE_PATHS, *map(clean, changed)}
            others = (path for path in paths if path not in known and not path.endswith("/"))
            deleted += [path for path in others if not os.path.lexists(f"{directory}/{path}")]
        diffs = {}
        if not self._lease.depth or self._log.state.answers_a_person:
            shown = [path for path in changed if path not in self._directory.ignored]
            with contextlib.suppress(Damaged, StoreUnavailable):
                diffs = await short_diffs(self.objects, before, after, shown)
        added = [path for path in changed if path not in before]
        return events.CellFiles(
            files=paths, added=watcher.truncate_paths(added), deleted=watcher.truncate_paths(deleted), diffs=diffs
        )
