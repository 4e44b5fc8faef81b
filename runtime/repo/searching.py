"""Finding the lines that match a regular expression."""

from __future__ import annotations

import re
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]

from shoal.runtime.errors import UsageError

MAX_HIT_CHARACTERS = 240
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


class Search:
    def __init__(self, regex: str | re.Pattern[str]) -> None:
        source, flags = (regex.pattern, regex.flags) if isinstance(regex, re.Pattern) else (regex, 0)
        try:
            self._pattern = re.compile(source, flags | re.MULTILINE)
        except (re.error, TypeError) as error:
            raise UsageError(f"{source!r} is not a regular expression ({error}); re.escape() plain text") from None
        self._folded = bool(self._pattern.flags & re.IGNORECASE)
        self._spans_lines = bool(self._pattern.flags & re.DOTALL or {"\\n", "\n"} & set(_TOKEN.findall(source)))
        word = _required_text(self._pattern)
        self._word = (word.lower() if word.isascii() else "") if self._folded else word

    def lines(self, text: str) -> Iterator[tuple[int, str]]:
        """Each line in which a match begins, once. It reaches across lines only if it names `\\n`, or has `(?s)`."""
        haystack, word = text, self._word
        if self._folded:  # lowering other text could move its offsets
            haystack, word = (text.lower(), word) if text.isascii() else (text, "")
        if self._spans_lines:
            if word not in haystack:
                return
            word = ""
        position, number, counted_to = 0, 1, 0
        while position < len(text):
            # Looking for plain text is many times quicker than any pattern that does not begin with it.
            if word:
                candidate = haystack.find(word, position)
            else:
                candidate = found.start() if (found := self._pattern.search(text, position)) else -1
            start = text.rfind("\n", 0, candidate) + 1
            if candidate < 0 or start == len(text):
                return
            end = text.find("\n", candidate)
            end = len(text) if end < 0 else end
            if found := self._pattern.search(text, start, len(text) if self._spans_lines else end):
                number += text.count("\n", counted_to, start)
                counted_to = start
                yield number, _around(text, start, end, found.start())
            position = end + 1


def _required_text(pattern: re.Pattern[str]) -> str:
    """The longest run of plain characters that every match has."""
    runs = [""]
    for operation, value in _parser.parse(pattern.pattern, pattern.flags):
        if operation is _parser.LITERAL:
            runs[-1] += chr(value)
        else:
            runs.append("")
    longest = max(runs, key=len)
    return longest if len(longest) > 1 else ""


def _around(text: str, start: int, end: int, match: int) -> str:
    if end - start <= MAX_HIT_CHARACTERS:
        return text[start:end]
    first = max(start, match - MAX_HIT_CHARACTERS // 3)
    last = min(end, first + MAX_HIT_CHARACTERS)
    return f"{'...' * (first > start)}{text[first:last]}{'...' * (last < end)}"
