"""Reading what a response's headers say about rate limits."""

from __future__ import annotations

import email.utils
import re
import time
from collections.abc import Mapping
from datetime import datetime

from shoal.runtime.models.types import RateHints

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_DURATION_PART = rf"({_NUMBER})(ms|[smhd])"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
# Each is completed by limit, remaining or reset.
_REQUEST_HEADERS = ("anthropic-ratelimit-requests-{}", "x-ratelimit-{}-requests", "x-ratelimit-{}-requests-minute")
_TOKEN_HEADERS = (
    "anthropic-ratelimit-tokens-{}",
    "anthropic-ratelimit-input-tokens-{}",
    "x-ratelimit-{}-tokens",
    "x-ratelimit-{}-tokens-minute",
)


def rate_hints(headers: Mapping[str, str], counts_requests_daily: bool) -> RateHints:
    if not any("ratelimit" in name for name in headers):
        return RateHints()
    requests = _allowance(headers, () if counts_requests_daily else _REQUEST_HEADERS)
    return RateHints(*requests, *_allowance(headers, _TOKEN_HEADERS))


def retry_after(headers: Mapping[str, str]) -> float | None:
    if re.fullmatch(_NUMBER, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    return seconds_until(headers.get("retry-after", ""))


def seconds_until(text: str) -> float | None:
    """From seconds, a duration such as 2m59.56s, or a date in the form of RFC 3339 or of HTTP."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(f"(?:{_DURATION_PART})+", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    try:
        moment = datetime.fromisoformat(text) if text[:1].isdigit() else email.utils.parsedate_to_datetime(text)
        return max(moment.timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None


def _allowance(headers: Mapping[str, str], forms: tuple[str, ...]) -> tuple[int | None, int | None, float | None]:
    for form in forms:
        limit, remaining, reset = (headers.get(form.format(part), "") for part in ("limit", "remaining", "reset"))
        if limit or remaining or reset:
            return _whole(limit) or None, _whole(remaining), seconds_until(reset)
    return None, None, None


def _whole(text: str) -> int | None:
    return int(float(text)) if re.fullmatch(_NUMBER, text) else None
