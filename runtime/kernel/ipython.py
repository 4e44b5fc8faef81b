"""Run an ipykernel process and drive it through jupyter_client."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import re
import secrets
import signal
from typing import Any, cast

import zmq
from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.connect import KernelConnectionInfo

from shoal.runtime.base.tasks import Signal, cancel
from shoal.runtime.base.text import one_line
from shoal.runtime.errors import KernelError
from shoal.runtime.kernel import bridge, frames, safe_paths
from shoal.runtime.kernel.interface import SANDBOXED, BadVariable, CellResult, Dump, Handler, KernelInit, spool
from shoal.runtime.kernel.launch import CLOSE_SECONDS, KernelPaths, MonitorConnection
from shoal.runtime.packing import MAX_VALUE_BYTES, Packed

logger = logging.getLogger(__name__)

START_SECONDS = 60.0
RESTORE_SECONDS = 30.0
"""The time allowed for restoring each variable."""
DUMP_SECONDS = 90.0
WAIT_CHECK_SECONDS = 0.5
"""While `rlm` calls are pending, how often the kernel is asked whether its cell is waiting for them."""
TAIL_SECONDS = 1.0
JOBS_SECONDS = 8.0
CHECK_SECONDS = 60.0
"""The time allowed for the validators of a result."""
_DIGEST = re.compile("[0-9a-f]{64}")


class IPythonKernel:
    """Implements `Kernel`. Output and the end of a cell come from the process monitor, not from Jupyter's channels."""

    def __init__(self, kernel_paths: KernelPaths) -> None:
        self.death: str | None = None
        self._paths = kernel_paths
        self._monitor: MonitorConnection | None = None
        self._bridge: asyncio.StreamWriter | None = None
        self._client: BlockingKernelClient | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._changed = Signal()
        self._output: str | None = None
        self._has_raised = False
        self._tail = ""
        self._tails_received = 0
        self._answers: dict[str, Any] = {}
        """The answer to each open request of `_ask`, or None until it arrives."""
        self._restoring: str | None = None
        self._reading_store = False
        self._unrestored: dict[str, str] | None = None
        self._dumped: dict[str, Any] | None = None
        self._pending_calls = 0
        self._awaiting_report = False

    @property
    def pid(self) -> int | None:
        return self._monitor.pid if self._monitor else None

    async def start(self, init: KernelInit, handler: Handler) -> dict[str, str]:
        refused = {}
        if init.surroundings.get(SANDBOXED) and not init.exec_env.is_sandboxed:
            refused = dict.fromkeys(init.variables, "it was saved in the sandbox, and loads only there")
            init = dataclasses.replace(init, variables=[], surroundings={})
        self._init, self._handler = init, handler
        try:
            connection = await self._launch(init)
        except OSError as error:
            raise KernelError(f"the kernel could not start: {error}") from None
        await self._until_ready()
        # This client never blocks, because it sends one cell at a time and the kernel sends it no replies.
        self._client = BlockingKernelClient(context=zmq.Context.instance())
        self._client.load_connection_info(cast(KernelConnectionInfo, connection))
        return refused | (self._unrestored or {})

    async def _launch(self, init: KernelInit) -> dict[str, Any]:
        """Start the process, and return its Jupyter connection info."""
        monitor = self._monitor = MonitorConnection(self._paths)
        ports = {f"{name}_port": n for n, name in enumerate(("shell", "iopub", "stdin", "control", "hb"), 1)}
        connection = {"transport": "ipc", "ip": str(monitor.folder / "z"), "key": secrets.token_hex(16), **ports}
        bridge_socket = await monitor.open(
            init.exec_env,
            address=f"{connection['ip']}-{connection['shell_port']}",
            key=connection["key"],
            path=init.path,
            output_limit=init.output_limit,
        )
        self._tasks.append(asyncio.create_task(self._read_monitor(monitor)))
        calls, self._bridge = await asyncio.open_unix_connection(sock=bridge_socket, limit=2**22)
        self._tasks.append(asyncio.create_task(bridge.serve(calls, self._bridge, self._serve)))
        return connection

    async def _until_ready(self) -> None:
        """Wait until the kernel has restored its variables. Raise KernelError if it dies or hangs first."""
        while self._unrestored is None:
            stage = (self._restoring, self._reading_store)
            timeout: float | None = RESTORE_SECONDS if self._restoring else START_SECONDS
            if self._reading_store:  # time spent reading the store does not count against the kernel
                timeout = None
            progressed = await self._changed.until(
                lambda: self.death or self._unrestored is not None or (self._restoring, self._reading_store) != stage,  # noqa: B023
                timeout,
            )
            if self.death or not progressed:
                logger.warning("a kernel did not start: %s", self._output)
                last_line = one_line((self._output or "").strip().rpartition("\n")[2])
                why = f"{self.death}: {last_line}".removesuffix(": ") if self.death else f"it hung for {timeout:.0f} s"
                if self._restoring:
                    raise BadVariable(self._restoring, f"loading it ended the kernel ({why})")
                raise KernelError(f"the kernel could not start ({why})")

    async def _serve(self, name: str, arguments: dict[str, Any]) -> Any:
        """Handle the kernel's own start-up and snapshot calls, and pass all others to the agent's handler."""
        try:
            match name:
                case "seed":
                    return [self._init.context, self._init.variables, self._init.surroundings]
                case "variable":
                    self._restoring, self._reading_store = arguments["variable"], True
                    self._changed.notify()
                    try:
                        return Packed("bytes", await self._init.read_variable(arguments["variable"]))
                    finally:
                        self._reading_store = False
                case "ready":
                    self._unrestored = arguments["unrestored"]
                case "dumped":
                    self._dumped = arguments
                case "answered":
                    if arguments["request"] in self._answers:
                        self._answers[arguments["request"]] = arguments["answer"]
                case "waits_reported":
                    self._awaiting_report = False
                    await self._handler("cell_waits", arguments)
                case _:
                    self._pending_calls += 1
                    try:
                        return await self._handler(name, arguments)
                    finally:
                        self._pending_calls -= 1
            return None
        finally:
            self._changed.notify()

    async def _read_monitor(self, monitor: MonitorConnection) -> None:
        while frame := await monitor.receive():
            if "tail" in frame:
                self._tail, self._tails_received = frame["tail"], self._tails_received + 1
            else:
                self._output = (self._output or "") + frame["output"]
                self._has_raised = frame.get("has_raised", False)
            if "status" in frame:
                self.death = frame["cause"] or _describe_exit(frame["status"])
                break
            self._changed.notify()
        else:
            self.death = "the process that monitored it was killed"
        self._changed.notify()

    async def execute(self, code: str) -> CellResult:
        assert self._client is not None and self._monitor is not None
        self._output, self._tail = None, ""
        if not self.death:
            self._monitor.send("cell")
            self._client.execute(code, allow_stdin=False, stop_on_error=False)
        while not await self._changed.until(lambda: self.death or self._output is not None, WAIT_CHECK_SECONDS):
            if self._awaiting_report:  # code that holds the GIL keeps the kernel from answering
                await self._handler("cell_waits", {"calls": []})
            elif self._pending_calls:
                self._awaiting_report = True
                self._request("report_waits")
        return CellResult(self._output or "", self.death, self._has_raised)

    async def output_tail(self) -> str:
        assert self._monitor is not None
        received = self._tails_received
        self._monitor.send("tail")
        await self._changed.until(lambda: self.death or self._tails_received > received, TAIL_SECONDS)
        return self._tail

    async def manage_jobs(self, action: str, job: str, offset: int) -> Any:
        answer = await self._ask("manage_jobs", JOBS_SECONDS, action, job, offset)
        if answer is None:  # native code that holds the GIL keeps the kernel from answering
            raise KernelError(f"the kernel did not answer ({self.death or 'its cell is busy; interrupt it first'})")
        return answer

    async def check_result(self, value: Packed) -> str:
        problem = await self._ask("check_result", CHECK_SECONDS, value)
        if problem is None:
            raise KernelError(f"the kernel did not answer ({self.death or 'a validator took too long'})")
        return str(problem)

    async def _ask(self, name: str, seconds: float, *arguments: object) -> Any:
        """Make a request, and return the kernel's answer, or None if it dies or does not answer in time."""
        request, answers = secrets.token_hex(8), self._answers
        answers[request] = None
        try:
            self._request(name, request, *arguments)
            await self._changed.until(lambda: self.death or answers[request] is not None, seconds)
        finally:
            answer = answers.pop(request)
        return answer

    def _request(self, name: str, *arguments: object) -> None:
        assert self._bridge is not None
        if not self._bridge.is_closing():  # uvloop raises an error for a write to a closed socket
            self._bridge.write(frames.encode({"request": name, "arguments": arguments}))

    def interrupt(self) -> None:
        if self._monitor and not self.death:
            self._monitor.send("interrupt")

    async def until_dead(self) -> None:
        await self._changed.until(lambda: self.death)

    async def dump(self, known: dict[str, str]) -> Dump:
        assert self._monitor is not None
        self._dumped, folder = None, spool(self._monitor.folder)
        if not self.death:
            self._request("dump", list(known.values()))
        await self._changed.until(lambda: self.death or self._dumped, DUMP_SECONDS)
        dumped: dict[str, Any] = self._dumped or {"error": self.death or "the kernel did not answer"}
        if "error" in dumped:
            raise KernelError(dumped["error"])
        digests = dict(dumped["digests"])
        if not all(map(_DIGEST.fullmatch, digests.values())):  # each digest is used as a file name
            raise KernelError("the kernel named something that is not a digest")
        surroundings = {name: value for name, value in dumped["surroundings"].items() if name != SANDBOXED}
        if self._init.exec_env.is_sandboxed:
            surroundings[SANDBOXED] = True

        def read_and_remove(digest: str) -> bytes:
            try:
                with safe_paths.folder(folder, "") as parent, safe_paths.open_file(parent, digest) as file:
                    data = file.read(MAX_VALUE_BYTES)
                    os.unlink(digest, dir_fd=parent)
            except OSError as error:
                raise KernelError(str(error)) from None
            return data

        small: dict[str, Packed] = dict(dumped["small"])

        async def read(digest: str) -> bytes:
            return small[digest].data if digest in small else await asyncio.to_thread(read_and_remove, digest)

        return Dump(digests, dict(dumped["skipped"]), surroundings, read)

    async def close(self) -> None:
        if self._monitor and self._tasks:
            self._monitor.stop()
            await self._changed.until(lambda: self.death, CLOSE_SECONDS)
        self.death = self.death or "it was killed"
        self._changed.notify()
        await cancel(*self._tasks)
        if self._client:
            self._client.shell_channel.stop()
        if self._bridge:
            self._bridge.close()
        if self._monitor:
            await self._monitor.close()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = ", which often means that memory ran out" if -status == signal.SIGKILL else ""
    return f"signal {-status}, {signal.strsignal(-status)}{hint}"
