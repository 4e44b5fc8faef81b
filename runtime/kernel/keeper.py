"""The small process above each kernel.

It caps the kernel's output, which so outlives a crash and cannot block on the kernel's GIL. When the
kernel dies, or the actor's end of the lifeline closes, it ends everything that the kernel started.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import select
import shutil
import signal
import socket
import sys
from pathlib import Path

from shoal.runtime import templates
from shoal.runtime.kernel import frames, processes
from shoal.runtime.kernel.capture import SPILLED_OUTPUT, Capture

FINAL_READS = 16  # more than a pipe holds, and a bound on a background job that never stops writing


class Keeper:
    def __init__(self, lifeline: socket.socket, spec: frames.Frame, kernel: int, output: int, cell_ended: int) -> None:
        self._lifeline = lifeline
        self._spec = spec
        self._kernel = kernel
        self._output = output
        self._cell_ended = cell_ended
        self._capture = self._new_capture()
        self._status: int | None = None

    def _new_capture(self) -> Capture:
        return Capture(
            self._spec["output_limit"], Path(self._spec["scratch"], SPILLED_OUTPUT, f"{secrets.token_hex(3)}.txt")
        )

    def watch(self) -> None:
        child_ended, signalled = os.pipe()
        os.set_blocking(signalled, False)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._say(pid=self._kernel)
        sources = [self._lifeline.fileno(), child_ended, self._output, self._cell_ended]
        while not self._kernel_has_ended():
            ready = select.select(sources, [], [])[0]
            if child_ended in ready:
                os.read(child_ended, 4096)
            if self._output in ready and not self._capture.drain(self._output):
                sources.remove(self._output)
            if self._cell_ended in ready:
                if os.read(self._cell_ended, 1):
                    self._say(output=self._take_output())
                else:
                    sources.remove(self._cell_ended)
            if self._lifeline.fileno() in ready:
                if frames.receive(self._lifeline) is None:
                    return
                with contextlib.suppress(OSError):  # the one order that there is
                    os.killpg(self._kernel, signal.SIGINT)

    def _kernel_has_ended(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._kernel:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status is not None

    def _take_output(self) -> str:
        self._capture.drain(self._output, FINAL_READS)
        taken, self._capture = self._capture, self._new_capture()
        taken.close()
        return taken.text()

    def clean_up(self, adopts_orphans: bool) -> None:
        if not adopts_orphans:
            processes.end_session(self._kernel)
        if self._status is None:
            with contextlib.suppress(OSError):
                os.kill(self._kernel, signal.SIGKILL)
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._kernel, 0)[1])
        processes.end_descendants()
        shutil.rmtree(self._spec["folder"], ignore_errors=True)
        self._say(status=self._status, output=self._take_output())

    def _say(self, **frame: object) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.sendall(frames.encode(frame))


def keep(lifeline: socket.socket) -> None:
    os.setsid()
    _, descriptors, _, _ = socket.recv_fds(lifeline, 1, 1)
    spec = frames.receive(lifeline)
    if spec is None:
        return
    adopts_orphans = processes.adopt_orphans()
    (output, written), (cell_ended, tell_of_end) = os.pipe(), os.pipe()
    kernel = os.fork()
    if kernel == 0:
        lifeline.close()
        os.close(output)
        os.close(cell_ended)
        templates.run_and_exit(lambda: _become_kernel(spec, descriptors[0], written, tell_of_end))
    for kernels_own in (descriptors[0], written, tell_of_end):
        os.close(kernels_own)
    os.set_blocking(output, False)
    keeper = Keeper(lifeline, spec, kernel, output, cell_ended)
    try:
        keeper.watch()
    finally:
        keeper.clean_up(adopts_orphans)


def _become_kernel(spec: frames.Frame, bridge: int, output: int, cell_ended: int) -> None:
    os.setsid()
    processes.die_with_parent()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.set_inheritable(bridge, False)
    from shoal.runtime.inkernel import app  # only now, where there is no template: macOS cannot fork after it

    app.main(spec, socket.socket(fileno=bridge), cell_ended)


if __name__ == "__main__":
    role, connection = sys.argv[1], socket.socket(fileno=int(sys.argv[2]))
    if role == "template":
        from shoal.runtime.inkernel import app

        app.warm_up(os.path.dirname(connection.getsockname()))
        templates.serve(connection, keep)
    elif os.fork() == 0:  # out of the actor's reach: Ray kills a worker's children before they can clean up
        templates.run_and_exit(lambda: keep(connection))
