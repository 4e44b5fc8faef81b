"""Mail that has reached an agent, and the waits that it may interrupt."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from shoal.runtime.contracts import Message
from shoal.runtime.errors import Interrupted
from shoal.runtime.tasks import Signal, cancel, first_of

T = TypeVar("T")


class Mailbox:
    def __init__(self, changed: Signal) -> None:
        self.messages: list[Message] = []
        self.newest = 0
        self.awaited: Counter[str] = Counter()
        """What the agent's code is waiting for. While there is anything, a cell's deadline does not run."""
        self.waits_changed = Signal()
        self.on_turn_end: Callable[[], None] | None = None
        self._changed = changed
        self._heeded = 0
        self._interruptible = 0
        self._interruption: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def add(self, messages: list[Message]) -> None:
        for message in messages:
            if message.seq > self.newest:
                self.messages.append(message)
                self.newest = message.seq
        if self._interruptible:
            self._interrupt_if_urgent()
        if self.on_turn_end and self.turn_must_end:
            self.on_turn_end()
        self._changed.notify()
        self.waits_changed.notify()

    @property
    def turn_must_end(self) -> bool:
        return any(message.command == "interrupt" for message in self.messages)

    def discard_through(self, seq: int) -> None:
        self.messages = [message for message in self.messages if message.seq > seq]
        self.newest = max(self.newest, seq)

    def _interrupt_if_urgent(self) -> None:
        """Once for each message, so that code that catches the interruption can go back to waiting."""
        if any(message.urgent and message.seq > self._heeded for message in self.messages):
            self._heeded = self.newest
            self._interruption.set_result(None)
            self._interruption = asyncio.get_running_loop().create_future()

    @contextlib.contextmanager
    def waiting(self, key: str) -> Iterator[None]:
        self.awaited[key] += 1
        self.waits_changed.notify()
        try:
            yield
        finally:
            self.awaited[key] -= 1
            if not self.awaited[key]:
                del self.awaited[key]
            self.waits_changed.notify()

    async def wait_for(self, key: str, work: Coroutine[Any, Any, T], again: str) -> T:
        """Run `work` as a wait that urgent mail can end. `again` tells the model how to go back to it."""
        task, interruption = asyncio.create_task(work), self._interruption
        with self.waiting(key):
            self._interruptible += 1
            try:
                self._interrupt_if_urgent()
                await first_of(task, interruption)
                if task.done():
                    return task.result()
                raise Interrupted(f"an urgent message ended this wait; you will see it next. The work goes on: {again}")
            finally:
                self._interruptible -= 1
                if not task.done():
                    await asyncio.sleep(0)  # so that it has begun, and its own clean-up runs
                    await cancel(task)
