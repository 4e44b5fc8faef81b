"""Patterns for paths, all written as in `.gitignore`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable

from shoal.runtime.errors import UsageError
from shoal.runtime.repo.libraries import past_the_project

with past_the_project():
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

MAX_ALTERNATIVES = 256
_LITERAL = "\0"
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def literal(path: str) -> str:
    """The glob for exactly this file or folder, whatever its name has in it."""
    return _LITERAL + ("" if path == "." else path)


def folders_of(path: str) -> list[str]:
    return [path[: slash.end()] for slash in re.finditer("/", path)]


class Globs:
    """`*.py` at any depth, `src/api` and all below it, `*.{c,h}`, and `!tests/` for all but that."""

    def __init__(self, globs: str | Iterable[str]) -> None:
        self.globs = (globs,) if isinstance(globs, str) else tuple(map(str, globs))
        written = [glob for glob in self.globs if not glob.startswith(_LITERAL)]
        self._places = {glob.removeprefix(_LITERAL) for glob in self.globs if glob.startswith(_LITERAL)}
        self._places |= {glob.removeprefix("./") for glob in written if "[" in glob}  # such as `pages/[id].tsx`
        try:
            self._patterns = [GitIgnoreSpecPattern(_anchored(one)) for glob in written for one in _expand(glob)]
        except (ValueError, re.error) as error:
            raise UsageError(f"{error}; write a glob as in .gitignore, such as *.py or src/api") from None
        self._by_default = "" in self._places or (bool(self.globs) and all(glob[:1] == "!" for glob in self.globs))

    def match(self, path: str) -> bool:
        for pattern in reversed(self._patterns):
            if pattern.include is not None and pattern.match_file(path):
                return pattern.include
        if self._places and not self._places.isdisjoint(folder[:-1] for folder in folders_of(f"{path}/")):
            return True
        return self._by_default

    def unmatched(self, paths: Collection[str]) -> list[str]:
        named = [(glob.removeprefix(_LITERAL), glob) for glob in self.globs if not glob.startswith("!")]
        return [name for name, glob in named if name and name not in paths and not any(map(Globs(glob).match, paths))]


def _anchored(glob: str) -> str:
    return "**" if glob in (".", "./") else glob[1:] if glob.startswith("./") else glob


def _expand(glob: str) -> list[str]:
    globs = [glob]
    while found := _BRACES.search(globs[0]):
        first = globs.pop(0)
        globs += [first[: found.start()] + choice + first[found.end() :] for choice in found[1].split(",")]
        if len(globs) > MAX_ALTERNATIVES:
            raise ValueError(f"{glob!r} has over {MAX_ALTERNATIVES} alternatives")
    return globs


class Rules:
    """The lines of `.gitignore` files, or the like, that hold in one folder. The last that matches decides."""

    def __init__(self, rules: tuple[tuple[str, GitIgnoreSpecPattern], ...] = ()) -> None:
        self._rules = rules

    def extended(self, folder: str, lines: Iterable[str]) -> Rules:
        added = []
        for line in lines:
            with contextlib.suppress(ValueError, re.error):  # git passes over a bad line too
                added.append((folder, GitIgnoreSpecPattern(line)))
        return Rules(self._rules + tuple(rule for rule in added if rule[1].include is not None))

    def verdict(self, path: str) -> bool | None:
        """For this path itself, whose folders were asked about before. A folder's ends with a slash."""
        for folder, pattern in reversed(self._rules):
            inner = path[len(folder) :]
            if _names_itself(pattern, inner):
                return pattern.include
        return None


def _names_itself(pattern: GitIgnoreSpecPattern, path: str) -> bool:
    if str(pattern.pattern).rstrip().endswith("/"):
        if not path.endswith("/"):
            return False
    else:
        path = path.removesuffix("/")
    assert pattern.regex is not None
    found = pattern.regex.search(path)
    return found is not None and (found.lastgroup is None or found.end() == len(path))
