"""Calls that go out in order on a thread, so that typing never waits for the daemon."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

Call = Callable[[], object]
OnError = Callable[[Exception], None]


class Outbox:
    def __init__(self) -> None:
        self._calls: queue.Queue[tuple[Call, OnError]] = queue.Queue()
        threading.Thread(target=self._run, name="outbox", daemon=True).start()

    def put(self, call: Call, on_error: OnError) -> None:
        self._calls.put((call, on_error))

    def flush(self) -> None:
        self._calls.join()

    def _run(self) -> None:
        while True:
            call, on_error = self._calls.get()
            try:
                call()
            except Exception as error:
                on_error(error)
            finally:
                self._calls.task_done()
