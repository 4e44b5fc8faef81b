"""Decide the environment, memory limit and sandbox with which a swarm's code runs on this node."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shoal.runtime.errors import WorkspaceError
from shoal.runtime.kernel import commands, sandbox, sandbox_allowlist, sandbox_caches
from shoal.runtime.kernel.commands import CommandResult
from shoal.runtime.kernel.interface import ExecEnvironment
from shoal.runtime.kernel.launch import KernelPaths
from shoal.runtime.kernel.sandbox import SandboxSpec
from shoal.runtime.protocol.swarm_config import Sandbox
from shoal.runtime.workspace import node_modules, sandbox_git
from shoal.runtime.workspace.python_environment import PythonEnvironment, find_environment

READ_ONLY_NAMES = (".git", ".shoal")
"""These folders can name commands that the user's git or Shoal would later run outside the sandbox."""
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run", "/etc", "/home")


@dataclass(frozen=True)
class ExecPolicy:
    """A swarm's settings for running code, combined with this node's paths."""

    environment: dict[str, str] = field(repr=False)
    kernel_paths: KernelPaths | None = None
    sandbox: Sandbox | None = None
    project: str | None = None
    """The user's directory, which may not exist on this node."""
    memory: int | None = None
    shows_project: bool = True
    project_environment: bool = True
    """Whether code gets the project's modules and installed packages."""
    user: str | None = None
    """Whose environment it is."""

    def exec_env(self, directory: Path, scratch: Path | None, sandbox_spec: SandboxSpec | None) -> ExecEnvironment:
        environment = (
            sandbox_allowlist.variables(self.environment, self.sandbox.variables) if self.sandbox else self.environment
        )
        if str(directory) == self.project and (python := self.project_python()):
            environment = python.activated(environment)
        memory = self.memory or (self.kernel_paths.memory if self.kernel_paths else None)
        return ExecEnvironment(
            str(directory),
            str(scratch or ""),
            environment,
            sandbox_spec=sandbox_spec,
            memory=memory,
            project_environment=self.project_environment,
        )

    def project_python(self) -> PythonEnvironment | None:
        """Return the Python environment of the user's directory, unless it is turned off or hidden."""
        if not (self.project and self.project_environment):
            return None
        python = find_environment(Path(self.project), self.environment)
        if python and self.sandbox and not sandbox_allowlist.resolve(str(python.prefix), self._project):
            # It is behind a symlink that an agent could have made.
            allowed = [*self._project, *self._allowed_paths[0]]
            return python if sandbox_allowlist.is_within(os.path.realpath(python.prefix), allowed) else None
        return python

    def outside_sandbox(self, inside: ExecEnvironment) -> ExecEnvironment:
        """Return the environment for an approved command, in the same directory but with the user's variables.

        The folders that agents can write are taken off PATH, or `git commit` could run a `git` that an agent wrote.
        """
        environment, writable = self.environment | inside.environment, [inside.directory, *self._project]
        environment = sandbox_allowlist.without_paths_in(environment, writable, inside.directory)
        if virtualenv := environment.get("VIRTUAL_ENV"):  # or another pip on PATH would install into its own Python
            environment["PIP_PYTHON"] = f"{virtualenv}/bin/python"
        return dataclasses.replace(inside, environment=environment, sandbox_spec=None)

    async def run(self, exec_env: ExecEnvironment, command: Sequence[str], timeout: float) -> CommandResult:
        try:
            return await commands.run(self.kernel_paths, exec_env, command, timeout)
        except OSError as error:
            raise WorkspaceError(f"cannot start a command: {error}") from None

    async def check(self) -> None:
        """Raise WorkspaceError if the swarm needs a sandbox that this node cannot provide."""
        if self.sandbox and (why := await asyncio.to_thread(sandbox.unavailable) or self._exposed_secrets()):
            raise WorkspaceError(f"the sandbox cannot be used on {os.uname().nodename}: {why}")

    def _exposed_secrets(self) -> str | None:
        """Return an error message if the project contains a home folder or one of Shoal's private folders."""
        for path in (*self._private, *sandbox_allowlist.homes(self.environment)):
            if sandbox_allowlist.is_within(path, self._project):
                return f"{self.project} holds {path}, which must stay out of reach; work in a folder that does not"
        return None

    @property
    def _private(self) -> list[str]:
        paths = self.kernel_paths.private if self.kernel_paths else ()
        return [os.path.realpath(path) for path in paths if os.path.isdir(path)]

    @property
    def _project(self) -> list[str]:
        return [os.path.realpath(self.project)] if self.project and os.path.isdir(self.project) else []

    def read_only_names(self, directory: Path) -> list[str]:
        """Return the top-level names in a directory that sandboxed agents may not change, even through a merge."""
        if not self.sandbox or os.path.realpath(directory) not in self._project:
            return []
        shoal_paths = [Path(os.path.realpath(path)) for path in (sys.prefix, *sandbox_allowlist.shoal_folders())]
        inside = [path.relative_to(self._project[0]) for path in shoal_paths if Path(self._project[0]) in path.parents]
        return sorted({*READ_ONLY_NAMES, *(path.parts[0] for path in inside)})

    @functools.cached_property
    def _allowed_paths(self) -> tuple[list[str], list[str], dict[str, str]]:
        """The paths visible outside the project, the paths that the user named, and the symlinks that lead to both."""
        assert self.sandbox is not None
        too_broad, project = [*sandbox_allowlist.homes(self.environment), *_SHARED_FOLDERS], self._project
        programs, program_links = _resolve_all(sandbox_allowlist.programs(self.environment, project), project)
        named, named_links = _resolve_all(self.sandbox.readable, project)
        allowed = [
            path for path in programs if not any(sandbox_allowlist.is_within(folder, [path]) for folder in too_broad)
        ]
        outer_paths, outer_links = _resolve_all(
            [*self._git_paths, *self._outer_node_modules], [*project, *self._private]
        )
        allowed += [path for path in outer_paths if not sandbox_allowlist.is_within(path, self._private)]
        named = [path for path in named if not sandbox_allowlist.is_within(path, self._private)]
        outside = [
            path for path in (*allowed, *named) if path != "/" and not sandbox_allowlist.is_within(path, project)
        ]
        return _outermost(outside), named, program_links | named_links | outer_links

    @functools.cached_property
    def _git_settings(self) -> tuple[str, dict[str, str]]:
        return sandbox_git.user_settings()

    @property
    def _git_paths(self) -> list[str]:
        if not (self._project and self.shows_project):
            return [self._git_settings[0]]
        return [self._git_settings[0], *sandbox_git.project_paths(Path(self._project[0]))]

    @property
    def _outer_node_modules(self) -> list[str]:
        """In a monorepo, a package's dependencies are usually installed at the top."""
        folders = node_modules.outer_folders(Path(self._project[0])) if self._project and self.shows_project else []
        return [str(folder) for folder in folders if not folder.is_symlink()]

    def _python_paths(self) -> tuple[list[str], dict[str, str]]:
        """Return the paths outside the project that its Python environment needs, and the symlinks to them."""
        if (python := self.project_python()) is None:
            return [], {}
        distrusted = [*self._project, *self._private]
        wanted = list(sandbox_allowlist.python_installation(python.base_prefix, python.python_name, distrusted))
        paths, links = _resolve_all([*wanted, str(python.prefix)] if self.shows_project else wanted, distrusted)
        if wanted and python.python.is_symlink():  # it may lead to its Python through other links
            links |= _resolve_all([os.readlink(python.python)], distrusted)[1]
        return [path for path in paths if not sandbox_allowlist.is_within(path, distrusted)], links

    def sandbox_spec(self, writable: Iterable[Path] = (), readable: Iterable[Path] = ()) -> SandboxSpec | None:
        """Return the sandbox's mounts, with these extra folders, or None if the swarm has no sandbox."""
        if self.sandbox is None:
            return None
        writable, (outside, named, links) = list(writable), self._allowed_paths
        for folder in writable:
            if folder != Path(self.project or "/"):
                folder.mkdir(parents=True, exist_ok=True)
        requested = [str(path) for path in sandbox_git.with_git_folders(readable)]
        if self.project and self.shows_project:
            requested.append(self.project)
        real_writable, writable_links = _resolve_all(map(str, sandbox_git.with_git_folders(writable)))
        real_readable, readable_links = _resolve_all(requested)
        python_paths, python_links = self._python_paths()
        visible = [*_outermost([*outside, *python_paths]), *real_readable]
        links = links | python_links | writable_links | readable_links
        mounted = [*visible, *real_writable]
        secrets = [
            os.path.realpath(path) for path in sandbox_allowlist.home_paths(self.environment) if os.path.exists(path)
        ]
        secrets = [path for path in secrets if not any(sandbox_allowlist.is_within(name, [path]) for name in named)]
        return SandboxSpec(
            visible=visible,
            writable=real_writable,
            read_only=[
                f"{os.path.realpath(folder)}/{name}" for folder in writable for name in self.read_only_names(folder)
            ],
            hidden=_outermost(
                path for path in (*secrets, *self._private) if sandbox_allowlist.is_within(path, mounted)
            ),
            links={link: target for link, target in links.items() if not sandbox_allowlist.is_within(link, mounted)},
            caches=[path for path in self._home_caches if not sandbox_allowlist.is_within(path, mounted)],
            network=self.sandbox.network,
            variables=self._git_settings[1],
        )

    @property
    def _home_caches(self) -> list[str]:
        return sandbox_allowlist.home_paths(self.environment, ".cache")

    def read_only_sandbox(self, scratch: Path, directory: Path, readable: Iterable[Path]) -> SandboxSpec:
        """Return mounts in which only the scratch folder and private caches are writable."""
        scratch.mkdir(parents=True, exist_ok=True)
        spec = self.sandbox_spec([scratch], readable) or self._everything_read_only(scratch, readable)
        return dataclasses.replace(spec, caches=[*spec.caches, *sandbox_caches.node_cache_folders(directory)])

    def _everything_read_only(self, scratch: Path, readable: Iterable[Path]) -> SandboxSpec:
        """Return the mounts for planning without the sandbox, which hide only Shoal's own folders and ~/.cache."""
        caches = sandbox_caches.mount_points(map(os.path.realpath, self._home_caches))
        programs, _ = _resolve_all(sandbox_allowlist.programs(self.environment, ()))
        # Poetry and uvx keep Python environments in ~/.cache.
        in_caches = [
            path for path in (*programs, *self._python_paths()[0]) if sandbox_allowlist.is_within(path, caches)
        ]
        return SandboxSpec(
            visible=[sandbox.EVERYTHING, *_outermost(in_caches), *map(os.path.realpath, [*readable, Path(sys.prefix)])],
            writable=[os.path.realpath(scratch)],
            hidden=_outermost(self._private),
            caches=caches,
            network=True,
        )

    def for_installing(self) -> ExecPolicy:
        """Return the policy for installing the user's packages, which has the network but cannot see the project."""
        if self.sandbox is None:
            return self
        with_network = self.sandbox.model_copy(update={"network": True})
        return dataclasses.replace(self, sandbox=with_network, shows_project=False)


def _resolve_all(paths: Iterable[str], distrusted: Collection[str] = ()) -> tuple[list[str], dict[str, str]]:
    """Return the real paths of those that exist, and the symlinks on the way to them."""
    found = list(filter(None, (sandbox_allowlist.resolve(path, distrusted) for path in dict.fromkeys(paths))))
    return [real for real, _ in found], {link: target for _, links in found for link, target in links.items()}


def _outermost(paths: Iterable[str]) -> list[str]:
    """Drop each path that is inside another."""
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not sandbox_allowlist.is_within(path, kept):
            kept.append(path)
    return kept


def environment_for_node(user_environment: dict[str, str]) -> dict[str, str]:
    """Adapt the user's environment to this node, which may lack folders that the user's machine has."""
    environment = dict(user_environment)
    for name in ("HOME", "TMPDIR"):
        if name in environment and not os.path.isdir(environment[name]):
            del environment[name]
            if name in os.environ:
                environment[name] = os.environ[name]
    if not shutil.which("sh", path=environment.get("PATH", "")):
        environment["PATH"] = os.environ.get("PATH", os.defpath)
    if os.environ.get("CUDA_VISIBLE_DEVICES"):  # the GPUs that Ray gave this actor
        environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
    return environment
