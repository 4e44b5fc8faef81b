"""Patterns for paths, all written as in `.gitignore`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

from shoal.runtime.errors import UsageError
from shoal.runtime.repo.libraries import past_the_project

with past_the_project():
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

MAX_ALTERNATIVES = 256
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class Globs:
    """`*.py` at any depth, `src/api` and all below it, `*.{c,h}`, and `!tests/` for all but that."""

    def __init__(self, globs: str | Iterable[str]) -> None:
        self.globs = (globs,) if isinstance(globs, str) else tuple(map(str, globs))
        self._exact = {glob.removeprefix("./") for glob in self.globs}  # such as `pages/[id].tsx`
        try:
            self._patterns = [GitIgnoreSpecPattern(_anchored(one)) for glob in self.globs for one in _expand(glob)]
        except (ValueError, re.error) as error:
            raise UsageError(f"{error}; write a glob as in .gitignore, such as *.py or src/api") from None
        self._by_default = bool(self.globs) and all(glob.startswith("!") for glob in self.globs)

    def match(self, path: str) -> bool:
        if path in self._exact:
            return True
        for pattern in reversed(self._patterns):
            if pattern.include is not None and pattern.match_file(path):
                return pattern.include
        return self._by_default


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
