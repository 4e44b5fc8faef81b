"""Keep a value that is computed from each file's text, in memory and on disk, until the file changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from shoal.runtime.repo import cache
from shoal.runtime.repo.folder import Folder
from shoal.runtime.repo.index import MIN_CACHED_BYTES
from shoal.runtime.repo.records import File


class FileCache:
    """The rows that `compute(file, text)` returns for each file. They must be JSON values, and come back as such."""

    def __init__(self, folder: Folder, topic: str, compute: Callable[[File, str], list[Any]]) -> None:
        self._folder = folder
        self._topic = topic
        self._compute = compute
        self._entries = cache.load(folder.root, topic)
        self._saved_bytes = self._unsaved_bytes = 0

    def get(self, file: File) -> list[Any]:
        """Return a file's rows. Raise FileChanged if they must be computed and the file is not as it was indexed."""
        digest, rows = self._entries.get(file.path, (None, []))
        if digest != file.digest:
            rows = self._compute(file, self._folder.checked_text(file.path, file.digest))
            self._entries[file.path] = (file.digest, rows)
            self._unsaved_bytes += file.size
        return list(rows)

    def save(self, files: Mapping[str, File]) -> None:
        """Write the entries of `files` to disk, if enough work has been done to make that worthwhile.

        Each write replaces the whole cache, so writes become rarer as this process adds more to it.
        """
        if self._unsaved_bytes >= max(MIN_CACHED_BYTES, self._saved_bytes) // 4:
            self._entries = {path: entry for path, entry in self._entries.items() if path in files}
            cache.save(self._folder.root, self._topic, self._entries)
            self._saved_bytes += self._unsaved_bytes
            self._unsaved_bytes = 0
