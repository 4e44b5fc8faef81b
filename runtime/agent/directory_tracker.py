"""Take a root's checkpoints of the user's directory, and tell the user once if that fails. The work then goes on."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection
from pathlib import Path

from shoal.runtime.agent import events, runtime_messages
from shoal.runtime.agent.folders import Folders
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.text import clean
from shoal.runtime.base.waits import Waits
from shoal.runtime.errors import Damaged, StoreUnavailable, WorkspaceError
from shoal.runtime.kernel import watcher
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.workspace import files
from shoal.runtime.workspace.checkpoint_folder import CheckpointFolder
from shoal.runtime.workspace.checkpoint_scan import DirectoryScanner
from shoal.runtime.workspace.checkpoints import Checkpoint, DirectoryCheckpoints
from shoal.runtime.workspace.watch import WatcherClient

RETRIED_SECONDS = 2.0
"""A checkpoint that failed within this time is tried again in the next turn. Others wait for the agent's next load."""

Record = Callable[[tuple[str, str] | None, tuple[str, ...]], None]
"""Logs a change, given the keys of its trees and the paths that were lost."""


class DirectoryTracker:
    """It does nothing until the first checkpoint is asked for."""

    def __init__(
        self, config: SwarmConfig, log: AgentLog, folders: Folders, folder: CheckpointFolder, waits: Waits
    ) -> None:
        self._config = config
        self._log = log
        self._folders = folders
        self._folder = folder
        self._waits = waits
        self._checkpoints: DirectoryCheckpoints | None = None
        self._retry_in_turn = 0.0
        self._exit_stack = contextlib.AsyncExitStack()

    @property
    def is_quick(self) -> bool:
        return self._checkpoints is None or self._checkpoints.is_quick

    @property
    def has_index(self) -> bool:
        """Whether the last checkpoint succeeded, so that the next need not start from the saved index."""
        return self._checkpoints is not None and self._checkpoints.index is not None

    @property
    def ignored(self) -> Collection[str]:
        """The files in checkpoints that git ignores."""
        return self._checkpoints.index.ignored if self._checkpoints and self._checkpoints.index else ()

    async def try_to_take(self, record: Record, all_by_swarm: bool = False) -> Checkpoint:
        """Like `take`, but return an empty checkpoint if it fails or has lately failed."""
        if self._log.state.assignment >= self._retry_in_turn:
            with contextlib.suppress(WorkspaceError):
                return await self.take(record, all_by_swarm)
        return Checkpoint()

    async def take(self, record: Record, all_by_swarm: bool) -> Checkpoint:
        """Take a checkpoint, and pass the swarm's changes to `record`. Raises WorkspaceError."""
        state, now = self._log.state, asyncio.get_running_loop().time
        began, self._retry_in_turn = now(), 0
        try:
            with self._waits.on("waiting for a checkpoint of its files"):
                checkpoints = await self._open()
                return await checkpoints.take(lambda checkpoint: self._log_durably(checkpoint, record), all_by_swarm)
        except (WorkspaceError, StoreUnavailable, Damaged, OSError) as error:
            self._retry_in_turn = state.assignment + 1 if now() - began < RETRIED_SECONDS else math.inf
            text = clean(f"no checkpoints are being taken, so changes to files cannot be undone: {error}")
            if not state.checkpoint_problem:
                self._log.append(events.CheckpointNotice(text=text, stopped=True))
            raise WorkspaceError(text) from None

    async def _log_durably(self, checkpoint: Checkpoint, record: Record) -> None:
        length = self._log.length
        if self._log.state.checkpoint_problem:
            self._log.append(events.CheckpointNotice(text="checkpoints of the files are being taken from now on"))
        if checkpoint.too_large:
            names = clean(runtime_messages.listed(checkpoint.too_large))
            self._log.append(events.CheckpointNotice(text=f"these are too large for checkpoints and undo: {names}"))
        record(checkpoint.keys, watcher.truncate_paths(checkpoint.lost))
        if self._log.length > length:
            await self._log.flush()

    async def _open(self) -> DirectoryCheckpoints:
        if self._checkpoints is None:
            copies, settings, root = self._folders.copies, self._config.workspaces, Path(self._config.directory)
            home, paths = Path(copies.policy.environment.get("HOME", "/")), copies.policy.kernel_paths
            if home.resolve().is_relative_to(root.resolve()) and not (root / ".git").exists():
                raise WorkspaceError(f"{root} holds your whole home folder; work in a project's folder")
            assert paths is not None
            scanner = DirectoryScanner(
                root,
                settings.include,
                settings.max_bytes,
                self._folder.hashes,
                paths.private,
                lambda: self._folders.copies.policy.sandbox_spec(),
            )
            self._checkpoints = DirectoryCheckpoints(self._folder, scanner, WatcherClient(paths, str(root)))
            self._exit_stack.callback(self._checkpoints.close)
            in_use = files.locked(self._folder.path.with_suffix(".lock"), shared=True)  # this keeps a sweep away
            await self._exit_stack.enter_async_context(in_use)
        return self._checkpoints

    async def close(self) -> None:
        await self._exit_stack.aclose()
