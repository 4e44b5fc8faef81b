"""Identify the project that a directory belongs to, in the same way in every clone and worktree of it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

from shoal.runtime.config.home import Home
from shoal.runtime.config.settings_loader import find_project
from shoal.runtime.errors import WorkspaceError
from shoal.runtime.protocol.json_types import ProjectJson

_REMOTE = re.compile(r"(?:\w[\w+]*://)?(?:[^@/]+@)?([\w.-]+)(?::\d+(?=/))?[:/]+(.+?)(?:\.git)?/*")


def project_root(home: Home, directory: Path) -> Path:
    in_git = (folder for folder in (directory, *directory.parents) if os.path.exists(folder / ".git"))
    return next(in_git, None) or find_project(home, directory) or directory


def project_of(home: Home, root: Path) -> ProjectJson:
    identifiers = []
    if os.path.exists(root / ".git"):
        with contextlib.suppress(WorkspaceError):  # it has no commit, or there is no git
            identifiers = _git_identifiers(home, root)
    return {
        "marks": [_short_hash(identifier) for identifier in identifiers or [str(root)]],
        "path_mark": _short_hash(str(root)),
    }


def _short_hash(identifier: str) -> str:
    return hashlib.sha256(os.fsencode(identifier)).hexdigest()[:16]


def _git_identifiers(home: Home, root: Path) -> list[str]:
    """Return the first commit and the origin's address. A shallow clone has only the address."""
    shallow, shared = _git(root, "rev-parse", "--is-shallow-repository", "--git-common-dir").split("\n", 1)
    origin = _git(root, "config", "--default", "", "remote.origin.url").removeprefix("file://")
    is_local = os.path.isdir(root / origin)
    remote = None if is_local else _REMOTE.fullmatch(origin)
    identifiers = [f"{remote[1]}/{remote[2]}".lower()] if remote else []
    if shallow == "false":
        return [_first_commit(home, root, (root / shared).resolve()), *identifiers]
    return identifiers or [_first_commit(home, root / origin, (root / origin).resolve())]


def _first_commit(home: Home, root: Path, repository: Path) -> str:
    """Finding the first commit takes a second in a long history, so it is cached."""
    cache_file = home.path / "first-commits" / _short_hash(str(repository))
    with contextlib.suppress(OSError, ValueError, WorkspaceError):
        commit = bytes.fromhex(cache_file.read_text()).hex()
        return _git(root, "rev-parse", "--verify", f"{commit}^{{commit}}")
    commit = _git(root, "rev-list", "--max-parents=0", "--first-parent", "HEAD", "--")
    with contextlib.suppress(OSError):
        home.create()
        cache_file.parent.mkdir(exist_ok=True)
        cache_file.write_text(commit)
    return commit


def _git(root: Path, *arguments: str) -> str:
    from shoal.runtime.workspace.git import git

    return os.fsdecode(git(root, *arguments, as_user=True)[1]).strip()
