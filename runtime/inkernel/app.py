"""A kernel's start: ipykernel with only the parts that an agent uses, then `rlm` and the variables."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import faulthandler
import getpass
import importlib
import io
import os
import signal
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import zmq
from ipykernel.iostream import IOPubThread
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets import Type
from traitlets.config import Config

from shoal.runtime.inkernel import api, awaiting, guard, manual
from shoal.runtime.inkernel.bridge import BRIDGE
from shoal.runtime.inkernel.shell import AgentShell, CellCompiler
from shoal.runtime.inkernel.variables import Variables
from shoal.runtime.packing import unpack

NOT_INTERACTIVE = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "TERM": "dumb",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_EDITOR": "false",
}


def _no_input(*args: object, **kwargs: object) -> NoReturn:
    raise EOFError("nobody can type into this kernel; put the value in the code, or ask for it in your reply")


class AgentKernel(IPythonKernel):
    shell_class = Type(AgentShell)  # type: ignore[assignment]
    compiler_class = Type(CellCompiler)  # type: ignore[assignment]

    def _forward_input(self, allow_stdin: bool = False) -> None:
        pass

    def _restore_input(self) -> None:
        pass

    def _publish_status(self, status: str, channel: str, parent: Any = None) -> None:
        pass  # nothing listens on iopub

    def _publish_execute_input(self, code: str, parent: Any, execution_count: int) -> None:
        pass

    async def do_execute(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with contextlib.suppress(asyncio.CancelledError, KeyboardInterrupt):
            await super().do_execute(*args, **kwargs)
        if sys.__stdout__ is None or sys.__stdout__.closed:
            _open_output()
        sys.stdout = sys.stderr = sys.__stdout__  # a cell that replaced them must not silence those after it
        awaiting.report_unawaited()
        return {"status": "ok"}  # errors have been printed, and their text may be of any size

    @contextlib.contextmanager
    def _cancel_on_sigint(self, future: asyncio.Future[Any]) -> Iterator[None]:
        """ipykernel only schedules a cancellation, which a busy loop in an async cell would never see."""
        loop = future.get_loop()

        def interrupt(signum: int, frame: FrameType | None) -> None:
            if asyncio.current_task(loop) is future:
                raise KeyboardInterrupt
            loop.call_soon_threadsafe(future.cancel)
            while frame:
                if frame.f_code.co_filename.startswith("<cell"):
                    raise asyncio.CancelledError  # KeyboardInterrupt in another task would stop the loop
                frame = frame.f_back

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


class AgentKernelApp(IPKernelApp):
    kernel_class = Type(AgentKernel)

    def init_iopub(self, context: Any) -> None:
        # ipykernel's own would also open a TCP port, for output that we capture another way.
        self.iopub_thread = IOPubThread(context.socket(zmq.XPUB), pipe=False, session=self.session)
        self.iopub_socket = self.iopub_thread.background_socket

    def init_io(self) -> None:
        self.displayhook = lambda value: None

    def _skipped(self, *args: Any, **kwargs: Any) -> None:
        pass

    init_heartbeat = init_connection_file = write_connection_file = log_connection_info = _skipped
    init_pdb = init_gui_pylab = init_extensions = init_code = load_config_file = _skipped


def _config() -> Config:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.separate_in = ""
    config.DisplayFormatter.active_types = ["text/plain"]
    config.Kernel._execute_sleep = 0.0
    return config


def _open_output() -> None:
    raw = open(1, "wb", closefd=False)  # noqa: SIM115
    stream = io.TextIOWrapper(raw, encoding="utf-8", errors="backslashreplace", line_buffering=True)
    sys.stdout = sys.stderr = sys.__stdout__ = sys.__stderr__ = stream  # type: ignore[misc]


def _leave_out_debugger() -> None:
    """ipykernel would import debugpy, which takes longer than all the rest of a kernel's start."""
    if "ipykernel.debugger" not in sys.modules:
        sys.modules["debugpy"] = None  # type: ignore[assignment]
        importlib.import_module("ipykernel.debugger")
        del sys.modules["debugpy"]


@contextlib.contextmanager
def _own_profile(folder: str) -> Iterator[None]:
    """The user's IPython profile is neither read nor written."""
    users = dict(os.environ)
    os.environ["IPYTHONDIR"] = folder
    yield
    del os.environ["IPYTHONDIR"]
    os.environ.update(users)


def warm_up() -> None:
    """In a template: import what each kernel would import for itself."""
    _leave_out_debugger()
    for module in ("IPython.core.magics", "IPython.core.completerlib", "jsonschema"):
        importlib.import_module(module)
    api.Shape(list[int])  # type: ignore[attr-defined]


def _enter(spec: dict[str, Any]) -> None:
    """Take on the surroundings of the user who started the swarm."""
    os.environ.clear()
    os.environ.update(unpack(spec["environment"]) | NOT_INTERACTIVE)
    time.tzset()
    try:
        os.chdir(spec["directory"])
    except OSError as error:
        print(f"cannot enter its directory {spec['directory']} ({error.strerror}); put that back")
        raise SystemExit(1) from None
    if spec["read_only"]:
        guard.obey_permissions()
        guard.forbid_writes(os.getcwd(), "your workspace is a read-only copy. Write to rlm.scratch instead", [])
    if spec["off_limits"]:
        own = [spec["directory"], spec["scratch"], spec["folder"], tempfile.gettempdir()]
        unless = [path for path in own if not spec["off_limits"].startswith(path)]
        guard.forbid_writes(
            spec["off_limits"], "that is the original. Use relative paths, to change your own copy", unless
        )


def main(spec: dict[str, Any], bridge: socket.socket) -> None:
    _open_output()
    faulthandler.enable()
    _enter(spec)
    builtins.input = getpass.getpass = _no_input
    warnings.filterwarnings("ignore", r"To exit: use|.*pickleshare")

    _leave_out_debugger()
    with _own_profile(spec["folder"]):
        app = AgentKernelApp.instance(config=_config())
        app.load_connection_info(spec["connection"])
        app.initialize([])
    shell = AgentShell.instance()
    shell.ast_transformers.append(awaiting.ForgiveAwait())
    # Only now, and after the standard library, so that no file of the project can break a kernel's start.
    packages = next((n for n, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    sys.path[packages:packages] = ["", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    sys.path += filter(None, [spec["packages"]])

    api.introduce(spec["path"], Path(spec["scratch"]))
    vars(builtins).update({"rlm": api.rlm, "help": manual.show_help, awaiting.HELPER_NAME: awaiting.await_if_needed})
    sys.modules["rlm"] = api.rlm  # type: ignore[assignment]  # models import it out of habit
    shell.push({"rlm": api.rlm}, interactive=False)

    variables = Variables(shell.user_ns, shell.user_ns_hidden, Path(spec["folder"]))
    BRIDGE.connect(bridge, variables.dump)
    BRIDGE.post("ready", unrestored=variables.restore())
    app.start()
