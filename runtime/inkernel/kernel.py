"""A subclass of ipykernel's kernel that serves only the shell channel, on the main thread.

Output goes to the process's standard output, and `rlm` calls go through the bridge.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import signal
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ipykernel.kernelbase import Kernel

from shoal.runtime.inkernel import awaiting, cell_waits
from shoal.runtime.inkernel.bridge import BRIDGE
from shoal.runtime.inkernel.shell import AgentShell
from shoal.runtime.protocol import kernel_calls as calls


class AgentKernel(Kernel):
    """Runs each cell as an asyncio task that SIGINT can interrupt."""

    implementation = "shoal"
    cell_ended: int
    """A descriptor that tells the process monitor that a cell has ended, so that it sends the output to the agent."""
    _cell: asyncio.Task[bool] | None = None

    def report_waits(self) -> None:
        """Tell the agent which calls the running cell is waiting for, since only those pause its deadline."""
        BRIDGE.post(
            calls.waits_reported, calls=cell_waits.awaited_by(self._cell, BRIDGE.pending()) if self._cell else []
        )

    def _publish_status(self, status: str, channel: str, parent: Any = None) -> None:
        pass  # nothing listens on iopub

    def _publish_status_and_flush(self, status: str, channel: str, stream: Any, parent: Any = None) -> None:
        pass

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """Run a cell, and send no reply. The process monitor reports the end of the cell, along with its output."""
        code, own_pid = parent["content"]["code"], os.getpid()
        cell = self._cell = asyncio.ensure_future(_run(AgentShell.instance(), code))
        succeeded = False
        with contextlib.suppress(asyncio.CancelledError), _interruptible(cell):
            succeeded = await cell
        if os.getpid() != own_pid:  # the cell forked, and this is the child process
            os._exit(0)
        if sys.__stdout__ is None or sys.__stdout__.closed:
            open_output()
        sys.stdout = sys.stderr = sys.__stdout__  # a cell that replaced them must not silence those after it
        awaiting.report_unawaited()
        with contextlib.suppress(OSError):
            print(end="", flush=True)
        os.write(self.cell_ended, b"\0" if succeeded else b"\1")

    def pre_handler_hook(self) -> None:
        pass  # leave SIGINT alone, so that a late interrupt outside a cell is ignored

    def post_handler_hook(self) -> None:
        pass


async def _run(shell: AgentShell, code: str) -> bool:
    """Run a cell, and return whether it ended without an exception."""
    cell_waits.CELL.set(asyncio.current_task())
    with contextlib.suppress(KeyboardInterrupt):
        try:
            python, failure = shell.transform_cell(code), None
        except Exception:
            python, failure = code, sys.exc_info()
        result = await shell.run_cell_async(
            code, store_history=True, transformed_cell=python, preprocessing_exc_tuple=failure
        )
        shell.events.trigger("post_execute")
        return bool(result.success)
    return False


@contextlib.contextmanager
def _interruptible(cell: asyncio.Future[Any]) -> Iterator[None]:
    """Make SIGINT interrupt the cell. Cancelling its task is not enough, because a busy loop would never notice."""
    loop = cell.get_loop()

    def interrupt(signum: int, frame: FrameType | None) -> None:
        AgentShell.instance().was_interrupted = True
        task, is_in_cell = asyncio.current_task(loop), False
        while frame and not is_in_cell:
            is_in_cell, frame = frame.f_code.co_filename.startswith("<cell"), frame.f_back
        if task is cell and is_in_cell:
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(cell.cancel)
        if is_in_cell:
            raise asyncio.CancelledError  # KeyboardInterrupt in another task would stop the loop

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        ignore_interrupts()
        AgentShell.instance().was_interrupted = False


def ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which commands would inherit


def open_output() -> None:
    """Point standard output and standard error at descriptor 1, as line-buffered UTF-8."""
    raw = open(1, "wb", closefd=False)  # noqa: SIM115
    stream = io.TextIOWrapper(raw, encoding="utf-8", errors="backslashreplace", line_buffering=True)
    sys.stdout = sys.stderr = sys.__stdout__ = sys.__stderr__ = stream  # type: ignore[misc]
