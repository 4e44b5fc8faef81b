"""Build the folders that a node's agents share: read-only copies of trees, and installed Python packages."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from shoal.runtime.base import durable
from shoal.runtime.base.text import clip
from shoal.runtime.errors import WorkspaceError
from shoal.runtime.kernel.interface import ExecEnvironment
from shoal.runtime.kernel.safe_paths import remove_folder
from shoal.runtime.workspace import files, kernel_environment
from shoal.runtime.workspace.checkpoint_folder import INDEX
from shoal.runtime.workspace.exec_policy import ExecPolicy
from shoal.runtime.workspace.python_environment import PythonEnvironment
from shoal.runtime.workspace.tree import ObjectStore, Tree, read_files, read_tree

COMMAND_SECONDS = 900.0
UNUSED_SECONDS = 86_400
UNUSED_CHECKPOINTS_SECONDS = 30 * 86_400
MAX_UNUSED_FOLDERS = {
    "copies": 8,
    "packages": 4,
    "worktrees": 64,
    "scans": 64,
    "node_modules": 4,
    "checkpoints": 200,
    "indexes": 16,
}
RECORD_OF_DEPENDENCIES = "dependencies.json"


async def unpack(objects: ObjectStore, root: Path, tree: Tree) -> None:
    """Write the files of a tree into `root`."""
    root.mkdir(parents=True, exist_ok=True)
    async for pack in read_files(objects, tree.items()):
        await asyncio.to_thread(files.write_files, root, [(path, file.mode, data) for path, file, data in pack])


def cache_name(key: str, policy: ExecPolicy) -> str:
    """Return the name of a cached folder. One built in a sandbox is never used outside one, nor the reverse.

    Users share none either, because a set-up command or an installer may leave their secrets in it.
    """
    key += f"\0{policy.user}\0"
    key += policy.sandbox.model_dump_json() if policy.sandbox else ""
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:16]


async def run_checked(what: str, command: list[str], policy: ExecPolicy, exec_env: ExecEnvironment) -> None:
    """Run a command that prepares a folder. If it fails, raise a WorkspaceError that calls it `what`."""
    result = await policy.run(exec_env, command, COMMAND_SECONDS)
    if result.code is None:
        raise WorkspaceError(f"{what} took over {COMMAND_SECONDS:.0f} s")
    if result.code:
        where = " in the sandbox" if policy.sandbox else ""
        output = " ".join(result.output[-2000:].split())
        raise WorkspaceError(f"{what} failed{where} with exit code {result.code}: {clip(output, 600)}")


class SharedFolders:
    """A node's cache of shared folders. Users of a folder share its lock file, and `sweep` locks it exclusively."""

    def __init__(self, folder: Path, objects: ObjectStore, policy: ExecPolicy) -> None:
        self.folder = folder
        self.objects = objects
        self.policy = policy

    def read_only(
        self, tree: str, prepare: Callable[[Path], Awaitable[object]] | None = None, variant: str = ""
    ) -> contextlib.AbstractAsyncContextManager[Path]:
        """Yield a read-only copy of a tree. `prepare` may add to a new copy, and `variant` identifies what it adds."""

        async def build(root: Path) -> None:
            await unpack(self.objects, root, await read_tree(self.objects, tree))
            if prepare:
                await prepare(root)
            await asyncio.to_thread(files.make_read_only, root)

        return self._shared("copies", f"{tree} {variant}", build)

    def packages(self, requirements: tuple[str, ...]) -> contextlib.AbstractAsyncContextManager[Path]:
        """Yield a folder in which these requirements are installed."""

        async def build(root: Path) -> None:
            uv = self._find_uv()
            pip = [uv, "pip", "install", "--python", sys.executable] if uv else [sys.executable, "-m", "pip", "install"]
            command = [*pip, "--quiet", "--target", str(root), "--", *requirements]
            await self._install("installing the setting `packages`", command, root)

        return self._shared("packages", f"{sys.version} {requirements}", build)

    def kernel_environment(
        self, project: PythonEnvironment, packages: tuple[str, ...]
    ) -> contextlib.AbstractAsyncContextManager[Path]:
        """Yield a virtual environment of the project's Python that has what a kernel needs, and `packages`."""

        async def build(root: Path) -> None:
            what = f"installing Shoal's libraries for {project.python_name} (kernel_python)"
            for command in kernel_environment.commands(project, root, self._find_uv(), packages):
                await self._install(what, command, root)

        return self._shared("packages", kernel_environment.cache_key(project, packages), build)

    @contextlib.asynccontextmanager
    async def index_cache(self) -> AsyncIterator[Path]:
        """Yield the folder in which this project's sandboxed kernels cache the indexes of `repo`."""
        home = self.folder / "indexes" / cache_name(str(self.policy.project), self.policy)
        async with files.locked(home.with_suffix(".lock"), shared=True):
            (home / "files").mkdir(parents=True, exist_ok=True)
            yield home / "files"

    def _find_uv(self) -> str | None:
        return shutil.which("uv", path=self.policy.environment.get("PATH")) or shutil.which("uv")

    async def _install(self, what: str, command: list[str], root: Path) -> None:
        policy = self.policy.for_installing()
        await run_checked(what, command, policy, policy.exec_env(root, None, policy.sandbox_spec([root])))

    @contextlib.asynccontextmanager
    async def _shared(self, kind: str, cache_key: str, build: Callable[[Path], Awaitable[None]]) -> AsyncIterator[Path]:
        """Yield the folder for `cache_key`, building it first if no process on this node has done so."""
        home = self.folder / kind / cache_name(cache_key, self.policy)
        async with files.locked(home.with_suffix(".lock"), shared=True):
            if not (home / "ready").exists():
                async with files.locked(home / "building"):
                    if not (home / "ready").exists():
                        # Build it in its final location, because a virtual environment cannot be moved.
                        await asyncio.to_thread(remove_folder, home / "files")
                        (home / RECORD_OF_DEPENDENCIES).unlink(missing_ok=True)
                        (home / "files").mkdir()
                        await build(home / "files")
                        # Otherwise a power failure could leave "ready" but lose files.
                        await asyncio.to_thread(durable.sync_tree, home)
                        (home / "ready").touch()
                        await asyncio.to_thread(sweep, self.folder)
            yield home / "files"


def sweep(folder: Path) -> None:
    """Remove unused folders that are old or over the limit on their number.

    All but checkpoints can be rebuilt from the store.
    """
    for kind, max_folders in MAX_UNUSED_FOLDERS.items():
        max_age = UNUSED_CHECKPOINTS_SECONDS if kind == "checkpoints" else UNUSED_SECONDS
        ages = {}
        for lock in (folder / kind).glob("*.lock"):
            with contextlib.suppress(FileNotFoundError):
                ages[lock] = time.time() - lock.stat().st_mtime
        for rank, lock in enumerate(sorted(ages, key=ages.__getitem__)):
            if rank >= max_folders or ages[lock] > max_age:
                with lock.open("a") as file:
                    if files.try_lock(file.fileno(), lock, shared=False):
                        # These go first, so that a partial folder never looks complete.
                        for marker in ("ready", "state", RECORD_OF_DEPENDENCIES, INDEX):
                            (lock.with_suffix("") / marker).unlink(missing_ok=True)
                        remove_folder(lock.with_suffix(""))
                        lock.unlink()
