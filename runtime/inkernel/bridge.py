"""The kernel's end of its socket to the actor.

It has threads of its own, so calls work while a cell runs, from any task or thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from shoal.runtime.errors import UsageError, from_wire
from shoal.runtime.kernel import frames


class Bridge:
    def __init__(self) -> None:
        self._ids = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # safe to use in __del__, unlike a lock
        self._owner: int | None = None

    def connect(self, connection: socket.socket, on_dump: Callable[[list[str]], None]) -> None:
        self._owner = os.getpid()
        threading.Thread(target=self._read, args=(connection, on_dump), name="rlm-read", daemon=True).start()
        threading.Thread(target=self._write, args=(connection,), name="rlm-write", daemon=True).start()

    def post(self, name: str, /, **arguments: object) -> Future[Any]:
        if os.getpid() != self._owner:
            raise UsageError("rlm works only in the kernel's own process; use tasks or threads, not subprocesses")
        call = next(self._ids)
        frame = frames.encode({"id": call, "name": name, "arguments": arguments})
        future = self._pending[call] = Future()
        future.add_done_callback(lambda done: self._forget(call, done))
        self._outgoing.put(frame)
        return future

    def call_now(self, name: str, /, **arguments: object) -> Any:
        return self.post(name, **arguments).result()

    async def call(self, name: str, /, **arguments: object) -> Any:
        return await asyncio.wrap_future(self.post(name, **arguments))

    def _forget(self, call: int, future: Future[Any]) -> None:
        del self._pending[call]
        if future.cancelled():
            self._outgoing.put(frames.encode({"id": call}))

    def _write(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection.sendall(self._outgoing.get())

    def _read(self, connection: socket.socket, on_dump: Callable[[list[str]], None]) -> None:
        while frame := frames.receive(connection):
            if "dump" in frame:
                threading.Thread(target=on_dump, args=(frame["dump"],), name="rlm-snapshot", daemon=True).start()
            elif future := self._pending.get(frame["id"]):
                with contextlib.suppress(InvalidStateError):  # cancelled just now
                    if "error" in frame:
                        future.set_exception(from_wire(frame["error"]))
                    else:
                        future.set_result(frame["value"])
            frame = future = None  # a large value must not be kept alive until the next frame
        os.write(2, b"the kernel lost its connection to the agent\n")
        os._exit(1)


BRIDGE = Bridge()
