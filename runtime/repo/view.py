"""The tree as it was at one time, and what a path or a glob means in it."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable
from functools import cached_property

from shoal.runtime.errors import UsageError
from shoal.runtime.repo.changes import Changes
from shoal.runtime.repo.folder import Folder, NotText, on_disk, shown
from shoal.runtime.repo.index import Index
from shoal.runtime.repo.patterns import Globs, folders_of, literal
from shoal.runtime.repo.records import File
from shoal.runtime.repo.resolving import Resolver

AnyPath = str | os.PathLike[str] | File
SomePaths = AnyPath | Iterable[AnyPath]
_READABLE_ON_REQUEST = ("generated", "vendored", "too large")
_MAX_COMPARED_PATHS = 2000


class UnknownPath(UsageError):
    """No file had this path when the tree was indexed."""


class View:
    def __init__(self, folder: Folder, index: Index, changes: Changes, since: str | None) -> None:
        self.index = index
        self.changes = changes
        self.files = [file for path, file in index.files.items() if path not in changes.unchanged]
        self.set_aside = (
            dict.fromkeys(sorted(changes.deleted - index.files.keys()), f"deleted: since {since}")
            | {path: f"unchanged: since {since}" for path in index.files if path in changes.unchanged}
            | index.set_aside
        )
        self._folder = folder

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver([*self.index.files, *self.index.set_aside], self._folder.root.name)

    @cached_property
    def _folders(self) -> set[str]:
        return {folder[:-1] for path in self.index.files for folder in folders_of(path)} | {"."}

    def name(self, path: AnyPath) -> str:
        """The path as `files` would spell it."""
        name = path.path if isinstance(path, File) else os.fspath(path)
        if name in self.index.files:
            return name
        name = os.path.normpath(name)
        if os.path.isabs(name):
            folder, last = os.path.split(name)
            name = os.path.relpath(os.path.join(os.path.realpath(folder), last), self._folder.root)
        return name if name.isprintable() else shown(name)

    def text(self, name: str) -> str:
        if file := self.index.files.get(name):
            return self._folder.checked_text(name, file.digest)
        reason = self._reason(name)
        if reason is None:
            raise self._unknown(name)
        folder = os.path.dirname(self._folder.root / on_disk(name))
        if not reason.startswith(_READABLE_ON_REQUEST) or os.path.realpath(folder) != folder:
            raise UsageError(f"{name} is set aside ({reason}), so it is not read")
        try:
            return self._folder.text(name)
        except NotText as error:
            raise UsageError(f"{name} cannot be read as text ({error})") from None

    def globs(self, paths: SomePaths) -> Globs:
        """Those that are paths are taken as they stand, so that `main.py` does not also mean `docs/main.py`."""
        globs = []
        for path in [paths] if isinstance(paths, str | os.PathLike | File) else paths:
            name = self.name(path)
            is_path = name in self.index.files or not isinstance(path, str) or name in self._folders
            globs.append(literal(name) if is_path else f"/{name}" if self._is_inside(path) else str(path))
        return Globs(globs)

    def chosen(self, paths: SomePaths) -> list[File]:
        globs = self.globs(paths)
        if unmatched := globs.unmatched(self.index.files):
            raise self._unknown(unmatched[0])
        return [file for file in self.files if globs.match(file.path)]

    def _is_inside(self, glob: AnyPath) -> bool:
        return str(glob).startswith(f"{self._folder.root}/")

    def _reason(self, name: str) -> str | None:
        return next((self.set_aside[key] for key in (name, *folders_of(f"{name}/")) if key in self.set_aside), None)

    def _unknown(self, name: str) -> UnknownPath:
        paths, last = self.index.files, os.path.basename(name).lower()
        if reason := self._reason(name):
            return UnknownPath(f"{name} is set aside ({reason}); open the repo with include=[{name!r}] to count it")
        if inside := [path for path in paths if path.startswith(f"{name}/")]:
            return UnknownPath(f"{name} is a folder; name a file, such as {inside[0]}")
        alike = [path for path in paths if path[:2] == name[:2]][:_MAX_COMPARED_PATHS]
        near = [path for path in paths if os.path.basename(path).lower() == last]
        near = near or difflib.get_close_matches(name, alike, cutoff=0.8)
        fix = f"did you mean {' or '.join(near[:3])}?" if near else "its `files` lists what there is"
        return UnknownPath(f"there is no {name} in {shown(str(self._folder.root))}; {fix}")
