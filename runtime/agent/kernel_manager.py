"""Manage an agent's kernel: start it on demand, restore its variables, enforce cell deadlines and replace it if it
dies.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from shoal.runtime.agent import events, runtime_messages
from shoal.runtime.agent.agent_workspace import AgentWorkspace
from shoal.runtime.agent.checkpoints import Checkpoints
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.partial_replies import PartialOutput
from shoal.runtime.agent.recorder import Recorder
from shoal.runtime.agent.shell_jobs import ShellJobs
from shoal.runtime.agent.snapshots import Snapshotter
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.base.tasks import Clock, Tasks, cancel
from shoal.runtime.base.text import format_duration, one_line
from shoal.runtime.errors import KernelError
from shoal.runtime.kernel.interface import SANDBOXED, BadVariable, CellResult, Handler, Kernel, KernelInit
from shoal.runtime.models.types import BYTES_PER_TOKEN, Image, ModelSpec
from shoal.runtime.packing import Packed
from shoal.runtime.protocol.permissions import Permissions
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.blobs import Blobs

MAX_OUTPUT_BYTES = 16_000
INTERRUPT_SECONDS = 3.0
MAX_BAD_VARIABLES = 3
START_ATTEMPTS = 3


def output_limit(model: ModelSpec) -> int:
    """Return how many bytes of a cell's output the model is shown."""
    return min(MAX_OUTPUT_BYTES, model.window * BYTES_PER_TOKEN // 8)


class KernelManager:
    """Runs an agent's cells, one at a time. Set `handler` and `on_cell_end` before the first one."""

    def __init__(
        self,
        lease: Lease,
        log: AgentLog,
        blobs: Blobs,
        mailbox: Mailbox,
        workspace: AgentWorkspace,
        checkpoints: Checkpoints,
        new_kernel: Callable[[], Kernel],
        tasks: Tasks,
        clock: Clock,
        permissions: Callable[[], Permissions],
        recorder: Recorder,
    ) -> None:
        self.handler: Handler
        self.on_cell_end: Callable[[bool], None]
        """Called after each cell, with whether the kernel survived it."""
        self.doing = ""
        """The first line of the running cell, for status displays."""
        self.jobs = ShellJobs(log, mailbox)
        self._lease = lease
        self._log = log
        self._blobs = blobs
        self._mailbox = mailbox
        self._workspace = workspace
        self._checkpoints = checkpoints
        self._new_kernel = new_kernel
        self._tasks = tasks
        self._clock = clock
        self._permissions = permissions
        self._recorder = recorder
        self._kernel: Kernel | None = None
        self._snapshots: Snapshotter | None = None
        self._background: list[asyncio.Task[None]] = []
        self._cell: asyncio.Task[CellResult] | None = None
        self._cell_offset = 0
        self._cell_began = 0.0
        self._preface = ""
        self.images: list[Image] = []
        """The images that the running cell has displayed."""

    @property
    def kernel_pid(self) -> int | None:
        return self._kernel.pid if self._kernel and not self._kernel.death else None

    async def partial_output(self) -> PartialOutput | None:
        """Return the end of the output of the running cell and of the first job that it awaits, if there is any."""
        if self._kernel is None or self._cell is None or self._cell.done():
            return None
        offset, text = self._cell_offset, await self._kernel.output_tail()
        if awaited := self.jobs.awaited(is_idle=False):
            with contextlib.suppress(KernelError):
                text += "".join(job["output"] for job in await self.manage_jobs("tail", awaited[0], 0))
        return PartialOutput(offset, text[-MAX_OUTPUT_BYTES // 2 :]) if text else None

    async def manage_jobs(self, action: str, job: str, offset: int) -> Any:
        """List, tail or kill the kernel's jobs for the user. Raises KernelError."""
        has_started = self._snapshots is not None
        if self._kernel is None or self._kernel.death or not has_started:
            return []
        return await self._kernel.manage_jobs(action, job, offset)

    async def check_result(self, value: Packed) -> str:
        """Return why the value does not fit the Python type that the agent owes, or "". Raises KernelError."""
        return await (await self._running_kernel()).check_result(value)

    async def _running_kernel(self) -> Kernel:
        """Return a kernel with the current permissions, and start one if necessary."""
        await self.apply_permissions()
        if self._kernel and self._kernel.death:
            self._preface = (
                f"[Your kernel died while it was idle ({self._kernel.death}). {self._describe_next_kernel()}]\n"
            )
            await self.discard_kernel()
        while self._kernel is None:
            await self._start()
            if self.has_revoked_access:  # setting up a workspace can take minutes
                await self.apply_permissions()
        return self._kernel

    async def run(self, code: str, started: events.CellStarted | events.UserCellStarted) -> None:
        """Run a cell and log its output. Raises KernelError if no kernel can be started."""
        kernel = await self._running_kernel()
        assert self._snapshots is not None
        await self._snapshots.wait_briefly()
        # Logged before the checks for changed files, the start shares the reply's write, and they run during it.
        is_logged_first = isinstance(started, events.CellStarted) and self._checkpoints.may_follow_cell_start
        if is_logged_first:
            self._log.append(started)
        await self._workspace.before_cell()
        await self._checkpoints.before_code()
        if not is_logged_first:
            self._log.append(started)
        self._cell_offset = self._log.length
        self.doing = one_line(code.lstrip().partition("\n")[0], 100)
        await self._log.flush()
        self._mailbox.start_cell()
        self._cell_began, self._cell = self._clock(), self._tasks.spawn(kernel.execute(code))
        timeout = self._lease.config.cell_timeout
        if await self._ends_within(self._cell, timeout):
            await self._end_cell(None)
        elif self._mailbox.turn_must_end:
            await self._end_cell(
                "The user interrupted the cell." + runtime_messages.interrupted_batches(self._log.state)
            )
        elif self.has_revoked_access:
            await self._end_cell(
                "The cell was interrupted, as the user reduced your permissions."
                + runtime_messages.interrupted_batches(self._log.state)
            )
        else:
            hint = "Use rlm.shell for long commands, or do less in one cell"
            await self._end_cell(
                f"The cell was interrupted at its deadline of {format_duration(timeout)}. {hint}.", "timeout"
            )

    @property
    def has_revoked_access(self) -> bool:
        """Whether there is a kernel with access that the user has since taken away."""
        return self._kernel is not None and self._permissions().revokes(self._workspace.permissions)

    async def apply_permissions(self) -> None:
        """Discard the kernel if the permission level or planning now calls for different access."""
        before, after = self._workspace.permissions, self._permissions()
        if self._kernel and after.needs_new_kernel(before):
            await self.save_now()
            await self.discard_kernel()
            text = runtime_messages.permissions_changed(before, after, self._describe_next_kernel())
            self._log.append(events.Noted(key="kernel", text=text, wakes=False))
        if after != before:
            await self._workspace.set_permissions(after)

    async def _ends_within(self, cell: asyncio.Task[CellResult], seconds: float) -> bool:
        """Wait for the cell to end, and return whether it did. The user can interrupt the wait.

        Time that the cell itself spends waiting for children, asks or jobs does not count towards `seconds`.
        """
        loop, mailbox = asyncio.get_running_loop(), self._mailbox
        cell.add_done_callback(lambda _: mailbox.waits_changed.notify())

        def is_over() -> bool:
            return cell.done() or mailbox.turn_must_end or self.has_revoked_access

        while seconds > 0 and not is_over():
            await mailbox.waits_changed.until(lambda: is_over() or not mailbox.cell_is_waiting)
            began = loop.time()
            await mailbox.waits_changed.until(lambda: is_over() or mailbox.cell_is_waiting, seconds)
            seconds -= max(loop.time() - began, 1e-6)
        return cell.done()

    async def _end_cell(self, interruption: str | None, error_type: str = "interrupted") -> None:
        """Interrupt the cell if it is still running, then log its output.

        `interruption` tells the model why, and `error_type` tells a trace.
        """
        assert self._cell is not None and self._kernel is not None
        cell, killed = self._cell, False
        if not cell.done():
            self._kernel.interrupt()
            await asyncio.wait([cell], timeout=INTERRUPT_SECONDS)
            if killed := not cell.done():
                await self._kernel.close()
        result = await asyncio.shield(cell)
        if not self._log.state.user_cell:
            failure = "kernel_died" if result.death else "exception" if result.has_raised else None
            call = self._log.state.unanswered[0]
            self._recorder.record_cell(call, self._cell_began, result.output, error_type if interruption else failure)
        await self._workspace.save()  # save before logging the output, so that no acknowledged edit can be lost
        files = await self._checkpoints.after_cell(await self._workspace.changed_files())
        notices = [interruption] if interruption else []
        if result.death:
            await self.discard_kernel()
            cause = (
                "It ignored the interrupt, so its kernel was killed."
                if killed
                else f"The kernel died ({result.death})."
            )
            notices += [
                cause,
                self._describe_next_kernel(running_cell=True) + runtime_messages.interrupted_batches(self._log.state),
            ]
        text = self._preface + self._workspace.notice + result.output.rstrip("\n")
        if notices:
            text += f"\n[{' '.join(notices)}]"
        if not text.strip():
            text = runtime_messages.FINISHED if self._log.state.finishing else runtime_messages.NO_OUTPUT
        self._cell, self._preface, self._workspace.notice, self.doing = None, "", "", ""
        self._log_output(text.strip("\n"), files)
        self.on_cell_end(result.death is None)
        if self._snapshots:
            self._snapshots.cell_ended()

    def _log_output(self, text: str, files: events.CellFiles) -> None:
        state, fields = self._log.state, files.model_dump()
        if state.user_cell:
            self._log.append(events.UserCellEnded(request=state.user_cell, text=text, **fields))
        else:
            self._log.append(
                events.CellEnded(call=state.unanswered[0].id, text=text, images=tuple(self.images), **fields)
            )
        self.images = []

    def _describe_next_kernel(self, running_cell: bool = False) -> str:
        return runtime_messages.new_kernel(self._log.state, self._clock(), running_cell)

    async def _start(self) -> None:
        """Start a kernel and restore its variables. If one of them kills the kernel, try again without it."""
        unrestored: dict[str, str] = {}
        failures = 0
        while self._kernel is None:
            kernel = self._kernel = self._new_kernel()
            try:
                unrestored |= await kernel.start(await self._kernel_init(unrestored), self.handler)
            except BadVariable as error:
                await self.discard_kernel()
                unrestored[error.name] = str(error)
                if len(unrestored) >= MAX_BAD_VARIABLES:
                    unrestored = dict.fromkeys(self._log.state.snapshot.variables, "not tried") | unrestored
            except KernelError:
                await self.discard_kernel()
                if (failures := failures + 1) == START_ATTEMPTS:
                    raise
            except BaseException:
                await self.discard_kernel()
                raise
        if (
            unrestored
            and self._log.state.snapshot.surroundings.get(SANDBOXED)
            and not self._workspace.permissions.sandbox
        ):
            self._preface += f"[{runtime_messages.LEFT_SANDBOX}]\n"
        elif unrestored:
            self._preface += f"[Your variables were restored. {runtime_messages.lost_variables(unrestored)}]\n"
        self._snapshots = Snapshotter(kernel, self._log, self._blobs, self._clock, set(unrestored))
        self._background = [self._tasks.spawn(self._snapshots.run()), self._tasks.spawn(self._watch_for_death(kernel))]

    async def _kernel_init(self, left_out: dict[str, str]) -> KernelInit:
        lease, state = self._lease, self._log.state
        snapshot = state.snapshot

        async def read_variable(name: str) -> bytes:
            return (await self._blobs.load(snapshot.variables[name].pickle)).data

        return KernelInit(
            path=lease.path,
            exec_env=await self._workspace.prepare_kernel(),
            output_limit=output_limit(state.spec),
            context=await self._blobs.load(lease.profile.context) if lease.profile.context else None,
            variables=[name for name in snapshot.variables if name not in left_out],
            read_variable=read_variable,
            surroundings=snapshot.surroundings,
        )

    async def _watch_for_death(self, kernel: Kernel) -> None:
        """Wake an agent that is waiting for a shell job if the kernel dies, because the job dies with it."""
        await kernel.until_dead()
        self.jobs.report_lost()

    async def save_now(self) -> None:
        """Take a snapshot of the variables, even in the middle of a cell."""
        if self._snapshots:
            await self._snapshots.take(even_if_no_cell_ended=True)

    async def stop_and_save(self) -> None:
        """End the running cell, if there is one, and save the variables."""
        if self._cell:
            await self._end_cell(
                "The cell was interrupted, as you or the daemon were stopped."
                + runtime_messages.interrupted_batches(self._log.state)
            )
        elif self._log.state.cell_is_running or self._log.state.user_cell:
            self._log_output("[Not run: you were stopped.]", events.CellFiles())
        if self._snapshots:
            await self._snapshots.take()

    async def discard_kernel(self) -> None:
        """Kill the kernel without saving its variables. The next cell starts a new one."""
        await cancel(*self._background)
        if self._kernel:
            await self._kernel.close()
            if not self._log.failure:
                self.jobs.report_lost()
        self._kernel = self._snapshots = None
