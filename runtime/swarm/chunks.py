"""Rules for dividing the options of a map of asks among its chunks."""

from __future__ import annotations

import math

from shoal.runtime.protocol.messages import Profile
from shoal.runtime.protocol.supervisor_types import MapRequest


def with_shared_limits(request: MapRequest, count: int) -> MapRequest:
    """Turn a map's limits on calls and rows into limits for its `count` chunks.

    The calls are divided among a few chunks at a time: one for under 64 calls, two for 64, and four for 256. Provider
    batches make no calls, and one chunk's must not hold up the next.
    """
    calls, chunks = request.concurrency, None
    if calls and not (request.task.profile.asks and request.task.profile.asks.batch):
        chunks = max(1, min(math.isqrt(calls) // 4, count))
        calls //= chunks
    profile = _with_settings(request.task.profile, concurrency=calls, timeout=request.timeout)
    task = request.task.model_copy(update={"profile": profile})
    return request.model_copy(update={"task": task, "concurrency": chunks, "timeout": None})


def for_later_chunk(profile: Profile) -> Profile:
    """Ten like failures in the middle of a table say nothing about the rest, so only the first chunk may give up."""
    return _with_settings(profile, may_give_up=False) if profile.asks else profile


def _with_settings(profile: Profile, **changes: object) -> Profile:
    assert profile.asks
    return profile.model_copy(update={"asks": profile.asks.model_copy(update=changes)})
