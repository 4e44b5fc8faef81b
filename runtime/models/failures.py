"""Telling apart the ways a provider says no."""

from __future__ import annotations

import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any

from shoal.runtime.errors import ContextOverflow, ModelError
from shoal.runtime.text import clean, one_line

_OVERFLOW = re.compile(
    r"context.length.exceeded|context window|maximum context length|prompt (is )?too long|exceed context limit"
    r"|request_too_large|input token count.*exceeds|input is too long|reduce the length of the messages"
    r"|maximum prompt length|too large for model|model token limit|available context size"
    r"|(greater than the|loaded with|reached) context length",
    re.IGNORECASE,
)
_OUT_OF_MONEY = re.compile(r"insufficient_quota|credit.balance|(usage|spend)_limit_(exceeded|reached)|billing_error")
_THROTTLED = re.compile(r"rate.limit|throttl|slow_down|overloaded", re.IGNORECASE)


class Transient(ModelError):
    """Worth trying again."""

    retry_after: float | None = None


class Throttled(Transient):
    pass


class NoConnection(Transient):
    pass


class KeyRefused(ModelError):
    pass


def classify(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """The failure that a response stands for. `status` is None for an error inside a stream."""
    whole = str(body)
    said = f"HTTP {status}: {_message_in(body)}" if status else _message_in(body)
    wait = _retry_after(headers or {})
    failure: Transient
    if status in (401, 403):
        return KeyRefused(said)
    if _OUT_OF_MONEY.search(whole) or (status == 402 and wait is None):
        return ModelError(f"{said}; add credit or raise the quota with the provider")
    if status in (402, 429) or (status != 413 and _THROTTLED.search(whole)):
        failure = Throttled(said)
    elif status == 413 or _OVERFLOW.search(whole):
        return ContextOverflow(said)
    elif status is None or status in (408, 409) or status >= 500:
        failure = Transient(said)
    elif status == 404 or status < 400:
        return ModelError(f"{said}; check the model's name and SHOAL_BASE_URL, which usually ends in /v1")
    else:
        return ModelError(said)
    if (headers or {}).get("x-should-retry") == "false":
        return ModelError(said)
    failure.retry_after = wait
    return failure


def _message_in(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message_in(body[0])
    if isinstance(body, dict):
        for name in ("error", "message", "detail"):
            if body.get(name):
                return _message_in(body[name])
    return one_line(clean(str(body)), 300)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        value = headers["retry-after"]
        return (
            float(value) if value[:1].isdigit() else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
        )
    except (KeyError, ValueError):
        return None
