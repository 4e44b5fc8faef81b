"""The reasons why work stops, fails or pauses, in a form that code can branch on.

Each cause is stored beside a `reason`, which is text for people.
"""

from __future__ import annotations

import re

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.protocol.constants import CauseCode, LimitName


class StopCause(Frozen):
    """Why an assignment ended early or a swarm paused. The supervisor stores it and sends it to parents and clients."""

    code: CauseCode
    limit: LimitName | None = None
    """The limit that paused the swarm."""
    origin: str | None = None
    """The id of the agent that was stopped or that failed. Descendants that stopped with it have the same origin."""


class Pause(Frozen):
    """Why a swarm is paused."""

    reason: str
    cause: StopCause
    needed_cost: float | None = None
    """At a daily limit, the dollars that must be left for the swarm to continue. None means that no amount will do."""

    @property
    def with_advice(self) -> str:
        """The reason, followed by the command that ends the pause."""
        return self.reason + _ADVICE.get(self.cause.code, "")

    @property
    def with_map_advice(self) -> str:
        """The same for a user's map, whose results are written only by the command or call that started it."""
        if self.cause.code == "daily_limit":
            return f"{self.reason}; to get its results then, run the same map again"
        higher = ", with a higher limit" if self.cause.code == "limit" else ""
        return f"{self.reason}; to go on, run the same map again{higher}"


KEY_CAUSES: tuple[CauseCode, ...] = ("credentials", "key_refused", "quota")
"""The causes of the pauses that another key may cure."""

_ADVICE: dict[CauseCode, str] = {
    "user": "; go on with `shoal resume`",
    "limit": "; go on with `shoal resume` and a higher limit",
    "quota": ", then `shoal resume`",
    "key_refused": ", then `shoal resume`",
    "failed": "; see the daemon's log, and try again with `shoal resume`",
}

# Store formats 1 and 2 have reasons but no causes. Their reasons begin with these words, which can no longer change.
_OLD_REASONS: dict[str, CauseCode] = {
    "stopped by the user": "user",
    "the user paused it": "user",
    "interrupted by the user": "interrupted",
    "stopped by its parent": "parent",
    "removed by its parent": "removed",
    "its parent left the map": "map_ended",
    "its map was given up": "map_ended",
    "halted, as": "halted",
    "it reached its limit": "limit",
}
_OLD_ADVICE = re.compile(r"(; go on with|, then) `shoal resume`.*")
_OLD_FLAG = re.compile(r"\(--max-(tokens|cost|turns|time)\)")


def old_cause(reason: str, otherwise: CauseCode, origin: str | None = None) -> StopCause:
    """Infer the cause of an event that was stored without one."""
    code = next((code for words, code in _OLD_REASONS.items() if reason.startswith(words)), otherwise)
    flag = _OLD_FLAG.search(reason) if code == "limit" else None
    limit = f"max_{flag[1]}" if flag else None
    return StopCause.model_validate({"code": code, "limit": limit, "origin": origin})


def old_pause(reason: str) -> Pause:
    """Convert a pause that was stored without a cause. Its stored reason includes advice, which is removed."""
    return Pause(reason=_OLD_ADVICE.sub("", reason), cause=old_cause(reason, "quota"))
