"""The process monitor: the small parent process of each kernel and each command that the runtime runs.

It captures and limits the output, which therefore survives a crash and never waits for the kernel's GIL. It also
enforces the memory limit. When the kernel dies, or the actor closes the control socket, the monitor kills every process
that the kernel started.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import select
import signal
import socket
import struct
from pathlib import Path

from shoal.runtime.base import forkserver
from shoal.runtime.kernel import child_exec, frames, processes, safe_paths, watcher
from shoal.runtime.kernel.capture import SPILLED_OUTPUT, Capture
from shoal.runtime.kernel.memory import MemoryLimiter

FINAL_READS = 16  # enough to empty a pipe, yet bounded in case a background job never stops writing
_CREDENTIALS = struct.Struct("iII")


class ProcessMonitor:
    """Forks the kernel or command when it is constructed. Call `run`, and then always `clean_up`."""

    def __init__(
        self, control: socket.socket, spec: frames.Frame, bridge: int, start_kernel: child_exec.StartKernel
    ) -> None:
        self._control = control
        self._spec = spec
        self._capture = self._new_capture()
        self._status: int | None = None
        self._cause: str | None = None
        self._in_cell = "command" in spec
        self._memory = MemoryLimiter(spec["memory"]) if spec["memory"] else None
        self._adopts_orphans = processes.adopt_orphans()
        self._output, child_output = os.pipe()
        self._from_kernel, to_monitor = socket.socketpair()
        if spec["sandbox_spec"]:
            self._from_kernel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._child_pid = os.fork()
        if self._child_pid == 0:
            control.close()
            self._from_kernel.close()
            os.close(self._output)
            forkserver.run_and_exit(lambda: child_exec.exec_child(spec, bridge, child_output, to_monitor, start_kernel))
        self._kernel_pid = None if spec["sandbox_spec"] else self._child_pid
        """The kernel's pid. In a sandbox the child is bubblewrap, so this is None until the kernel reports it."""
        to_monitor.close()
        os.close(bridge)
        os.close(child_output)
        os.set_blocking(self._output, False)

    def _new_capture(self) -> Capture:
        scratch = self._spec["scratch"]
        spill = Path(scratch, SPILLED_OUTPUT, f"{secrets.token_hex(3)}.txt") if scratch else None
        return Capture(self._spec["output_limit"], spill)

    def run(self) -> None:
        """Capture output, enforce the memory limit and handle requests until the child exits or the actor hangs up."""
        child_ended, signalled = os.pipe()
        os.set_blocking(signalled, False)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if self._kernel_pid:
            self._send(pid=self._kernel_pid)
        sources = [self._control.fileno(), child_ended, self._output, self._from_kernel.fileno()]
        while not self._child_has_ended():
            ready = select.select(sources, [], [], self._memory.pause if self._memory else None)[0]
            if self._memory and not self._memory.pause:
                self._report_killed(self._memory.enforce(self._in_cell))
            if child_ended in ready:
                os.read(child_ended, 4096)
            if self._output in ready and not self._capture.drain(self._output):
                sources.remove(self._output)
            if self._control.fileno() in ready:
                if (request := frames.receive(self._control)) is None:
                    return
                self._handle_request(request["do"])
            if self._from_kernel.fileno() in ready and not self._read_from_kernel():
                sources.remove(self._from_kernel.fileno())

    def _handle_request(self, request: str) -> None:
        if request == "cell":
            self._in_cell = True
            if self._memory:
                self._memory.expect_work()
        elif request == "tail":
            self._send(tail=self._capture.tail()[0])
        elif self._kernel_pid:
            with contextlib.suppress(OSError):
                os.killpg(self._kernel_pid, signal.SIGINT)

    def _read_from_kernel(self) -> bool:
        """Read one byte from the kernel, and return False if it has closed the socket.

        The first byte from a sandboxed kernel identifies its pid. Any other byte means that a cell has ended,
        and is zero unless the cell raised an exception.
        """
        data, ancillary, _, _ = self._from_kernel.recvmsg(
            1, 0 if self._kernel_pid else socket.CMSG_SPACE(_CREDENTIALS.size)
        )
        if data and self._kernel_pid is None:
            self._kernel_pid = _CREDENTIALS.unpack(ancillary[0][2])[0]
            self._send(pid=self._kernel_pid)
        elif data and not self._cause:
            self._in_cell = False
            self._send(output=self._take_output(), has_raised=data != b"\0")
        return bool(data)

    def _report_killed(self, killed: dict[int, tuple[str, str]]) -> None:
        """Report processes killed for memory, as the cause of death for the kernel and as output for any other."""
        for pid, (name, why) in killed.items():
            if pid == self._kernel_pid and "command" not in self._spec:
                self._cause = why
            else:
                self._capture.drain(self._output, FINAL_READS)
                self._capture.add(os.fsencode(f"\n[The process {name} was killed: {why}.]\n"))

    def _child_has_ended(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child_pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status is not None

    def _take_output(self) -> str:
        self._capture.drain(self._output, FINAL_READS)
        taken, self._capture = self._capture, self._new_capture()
        taken.close()
        return taken.text()

    def clean_up(self) -> None:
        """Kill all descendants, remove the monitor's folder, and send the exit status with the remaining output."""
        if not self._adopts_orphans:
            processes.end_session(self._child_pid)
        if self._status is None:
            with contextlib.suppress(OSError):
                os.kill(self._child_pid, signal.SIGKILL)
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._child_pid, 0)[1])
        elif self._spec["sandbox_spec"] and self._status - 128 in signal.valid_signals():
            self._status = 128 - self._status  # bubblewrap reports signal N as exit status 128 + N
        processes.end_descendants()
        safe_paths.remove_folder(self._spec["folder"])
        self._send(status=self._status, cause=self._cause, output=self._take_output())

    def _send(self, **frame: object) -> None:
        with contextlib.suppress(OSError):
            self._control.sendall(frames.encode(frame))


def monitor_child(control: socket.socket, start_kernel: child_exec.StartKernel) -> None:
    """Read a spec from the control socket and run it. A spec with `watch` starts a directory watcher instead."""
    os.setsid()
    _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
    spec = frames.receive(control)
    if spec is None:
        return
    if "watch" in spec:
        control.close()
        watcher.serve(spec["watch"], socket.socket(fileno=descriptors[0]))
        return
    monitor = ProcessMonitor(control, spec, descriptors[0], start_kernel)
    try:
        monitor.run()
    finally:
        monitor.clean_up()
