"""Track what a process is waiting for, so that a long wait is always shown to the user.

Code that may wait for long does so inside `Waits.on`. Agents send their current reason to the supervisor, which
shows it in progress, `shoal ls` and `shoal status`, and writes it to the daemon's log.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

logger = logging.getLogger(__name__)

SLOW_SECONDS = 4.0
"""A wait is shown once it has made no progress for this long."""
LOG_AGAIN_SECONDS = 60.0


@dataclass(frozen=True)
class WaitReason:
    """The description of a wait that is shown to the user."""

    text: str
    """It stays the same while the wait lasts, so that a client can print each one once."""
    is_store: bool = False
    is_failure: bool = False


class Wait:
    """One wait in progress."""

    def __init__(self, text: str, is_store: bool, is_work: bool) -> None:
        self.text = text
        self.is_store = is_store
        self.is_work = is_work
        self.progressed()

    def progressed(self) -> None:
        """Record progress, which clears any failure and hides the wait for another SLOW_SECONDS."""
        self.failure: str | None = None
        self.shown_at = asyncio.get_running_loop().time() + SLOW_SECONDS

    def failed(self, text: str) -> None:
        """Record a failure that will be retried. It is shown at once, and until there is progress."""
        self.failure, self.shown_at = text, 0.0


class Waits:
    """The waits that are in progress in one process."""

    def __init__(self) -> None:
        self._open: dict[Wait, None] = {}

    @contextlib.contextmanager
    def on(self, text: str, *, is_store: bool = False, is_work: bool = False) -> Iterator[Wait]:
        """Register a wait for the duration of the block. `is_work` marks one that is expected, such as a gate."""
        wait = Wait(text, is_store, is_work)
        self._open[wait] = None
        try:
            yield wait
        finally:
            del self._open[wait]

    def current_work(self) -> str:
        """Describe the newest wait that is marked `is_work`, however short it has been so far."""
        return next((wait.text for wait in reversed(self._open) if wait.is_work), "")

    def reason(self) -> WaitReason | None:
        """Return the wait to show. The store comes first, because everything depends on it, and then failures."""
        now = asyncio.get_running_loop().time()
        shown = (wait for wait in self._open if wait.shown_at <= now)
        wait = min(shown, key=lambda wait: (not wait.is_store, wait.shown_at), default=None)
        return WaitReason(wait.failure or wait.text, wait.is_store, bool(wait.failure)) if wait else None


class WaitLog:
    """Writes reasons to the daemon's log, each at most once a minute however many agents have it."""

    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}

    def write(self, who: str, text: str) -> None:
        now = asyncio.get_running_loop().time()
        if text not in self._logged_at or now - self._logged_at[text] >= LOG_AGAIN_SECONDS:
            self._logged_at = {old: at for old, at in self._logged_at.items() if now - at < LOG_AGAIN_SECONDS}
            self._logged_at[text] = now
            logger.warning("%s is %s", who, text)
