"""Finding the answer in a reply, and scoring it from 0 to 1. No model judges, and every arm is read alike."""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any

CLOSE_ENOUGH = 0.05
"""The relative error at which `close` reaches zero."""
_MARKER = re.compile(r"(?:^[\s*_`#>]*(?i:(?:final )?answer)|\bANSWER)[*_`]*:[*_]*", re.MULTILINE)
_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?")
_BULLET = re.compile(r"^\s*(?:[-*]|\d+[.)])\s+")


def answer_in(reply: str) -> Any:
    """What follows the last `ANSWER:`, or else the whole reply: a JSON value if it is one, otherwise text."""
    with contextlib.suppress(ValueError, RecursionError):
        value = _JSON.decode(reply)
        if not isinstance(value, str):
            return value
    *before, text = _MARKER.split(reply)
    text = (fenced[-1] if (fenced := _FENCED.findall(text)) else text).strip().strip("`*").strip()
    with contextlib.suppress(ValueError, RecursionError):
        value, end = _JSON.raw_decode(text)
        rest = text[end:].partition("\n")[0] if before else text[end:]
        if not rest.strip(" .`*"):  # or `1,234` would be 1
            return value
    text = text.partition("\n\n")[0].strip("`* ") if before else text
    if text.startswith("["):  # as Python would print it
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return _JSON.decode(json.dumps(ast.literal_eval(text)))
    return text


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=str)


def score(match: str, expected: Any, given: Any) -> float:
    try:
        return float(MATCHES[match](expected, given))
    except RecursionError:
        return 0.0


def _plain(value: Any) -> Hashable:
    """Equal for values that differ only in case, spacing, quotes, a full stop, or how a number is spelt."""
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, dict):
        return frozenset((_plain(key), _plain(inner)) for key, inner in value.items())
    text = " ".join((value if isinstance(value, str) else json.dumps(value)).casefold().split())
    text = text.removesuffix(".").strip("\"'`").removeprefix("./")
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else text


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict) and len(value) == 1:  # such as {"pairs": [...]}
        (value,) = value.values()
    if isinstance(value, str):
        return [_BULLET.sub("", item) for item in re.split("[,\n]", value) if item.strip()]
    return value if isinstance(value, list) else [value]


def _exact(expected: Any, given: Any) -> bool:
    return _plain(expected) == _plain(given)


def _contains(expected: Any, given: Any) -> float:
    """Whole words only, so that 7 is not found in 17 or in 7.5."""
    text, wanted = _words(given), expected if isinstance(expected, list) else [expected]
    found = [re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(_words(one))}(?!\w|[.,]\d)", text) for one in wanted]
    return sum(map(bool, found)) / len(found)


def _words(value: Any) -> str:
    return " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).casefold().split())


def _close(expected: Any, given: Any) -> float:
    right, number = _plain(expected), _plain(given)
    if not (isinstance(right, Decimal) and isinstance(number, Decimal) and right):
        return float(right == number)
    return max(0.0, 1 - float(abs(number / right - 1)) / CLOSE_ENOUGH)


def _f1(right: set[Hashable], given: set[Hashable]) -> float:
    return 2 * len(right & given) / (len(right) + len(given)) if right or given else 1.0


def _set(expected: Any, given: Any) -> float:
    return _f1(set(map(_plain, expected)), set(map(_plain, _items(given))))


def _pairs(expected: Any, given: Any) -> float:
    def unordered(pairs: list[Any]) -> set[Hashable]:
        return {frozenset(map(_plain, _items(pair))) for pair in pairs}

    return _f1(unordered(expected), unordered(_items(given)))


def _sequence(expected: Any, given: Any) -> float:
    right, items = list(map(_plain, expected)), list(map(_plain, _items(given)))
    agreeing = sum(itertools.takewhile(bool, map(operator.eq, right, items)))
    return agreeing / max(len(right), len(items)) if right or items else 1.0


MATCHES: dict[str, Callable[[Any, Any], float]] = {
    "exact": _exact,
    "contains": _contains,
    "close": _close,
    "set": _set,
    "pairs": _pairs,
    "sequence": _sequence,
}


def unsuited(match: str, expected: Any) -> str | None:
    """What this rule needs that the answer is not."""
    if match in ("set", "sequence") and not isinstance(expected, list):
        return "a list"
    if match == "pairs" and not (isinstance(expected, list) and all(isinstance(pair, list) for pair in expected)):
        return "a list of lists"
    if match == "close" and not isinstance(_plain(expected), Decimal):
        return "a number"
    return "some text" if match == "contains" and (expected == [] or not _words(expected)) else None
