"""The interface through which an agent uses a kernel, and the types that pass through it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from shoal.runtime.errors import KernelError
from shoal.runtime.kernel.sandbox import SandboxSpec
from shoal.runtime.packing import Packed

Handler = Callable[[str, dict[str, Any]], Awaitable[Any]]
"""Handles one call from the kernel's `rlm`, given its name and arguments."""
NOT_INTERACTIVE = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "TERM": "dumb",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_EDITOR": "false",
    "PYTHONUNBUFFERED": "1",
}
"""Environment variables that stop programs from waiting for a terminal, or from holding back output for a pipe."""
ENTRY_MODULE = "shoal.runtime.inkernel.entry"
"""The program that process monitors, their fork server and sandboxed kernels run."""
SANDBOXED = "sandboxed"
"""The key in `Dump.surroundings` that marks a snapshot taken in the sandbox.

Loading a pickle runs code, so such a snapshot is never loaded outside the sandbox.
"""


def spool(folder: Path | str) -> Path:
    """Return the subfolder of a monitor's folder in which the kernel may write files, such as pickled variables."""
    return Path(folder, "spool")


@dataclass(frozen=True)
class ExecEnvironment:
    """The directory, environment variables and limits that a kernel or command runs with."""

    directory: str
    scratch: str
    environment: dict[str, str] = field(repr=False)
    packages: str | None = None
    read_only: bool = False
    off_limits: str | None = None
    """The original directory, if `directory` is a private copy of it."""
    read_only_reason: str | None = None
    """Why nothing in the workspace may be changed, if planning or the permission level is the cause."""
    sandbox_spec: SandboxSpec | None = None
    memory: int | None = None
    """The memory limit in bytes."""
    kernel_python: str | None = None
    """The program that a kernel runs on, if that is not Shoal's own Python."""
    project_environment: bool = True
    """Whether a kernel can import the project's modules and the packages of its Python environment."""

    @property
    def is_sandboxed(self) -> bool:
        return self.sandbox_spec is not None and self.sandbox_spec.hides_secrets


@dataclass(frozen=True)
class KernelInit:
    """The data that a new kernel starts with. `variables` names those to restore from a snapshot."""

    path: str
    exec_env: ExecEnvironment
    output_limit: int
    context: Packed | None
    variables: list[str]
    read_variable: Callable[[str], Awaitable[bytes]]
    surroundings: dict[str, Any]
    """The kernel's state other than variables, such as aliases and the current directory, from the last `Dump`."""


@dataclass(frozen=True)
class CellResult:
    """The output of a cell."""

    output: str
    death: str | None = None
    """The cause, if the kernel died during the cell."""
    has_raised: bool = False
    """Whether the cell ended with an exception."""


@dataclass(frozen=True)
class Dump:
    """A kernel's variables at one instant, for a snapshot.

    `digests` maps each variable to the hash of its pickle, and `skipped` to the reason why it was not pickled. `read`
    returns the pickle for a digest that was not already known. Call it at most once for each digest.
    """

    digests: dict[str, str]
    skipped: dict[str, str]
    surroundings: dict[str, Any]
    read: Callable[[str], Awaitable[bytes]]


class BadVariable(KernelError):
    """Restoring this variable killed or hung the kernel."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(why)
        self.name = name


class Kernel(Protocol):
    """One kernel process. Once it has died, it cannot be started again."""

    death: str | None
    """The cause of death, or None while the kernel is alive."""

    @property
    def pid(self) -> int | None: ...

    async def start(self, init: KernelInit, handler: Handler) -> dict[str, str]:
        """Start the kernel, and return the reason for each variable that was not restored. Raise KernelError."""

    async def execute(self, code: str) -> CellResult: ...

    async def output_tail(self) -> str:
        """Return the end of what the running cell has printed so far."""

    async def manage_jobs(self, action: str, job: str, offset: int) -> Any:
        """Run `inkernel.jobs.manage`, even while a cell runs, and return its answer. Raise KernelError."""

    async def check_result(self, value: Packed) -> str:
        """Return why the value does not fit the schema that the agent owes, or "" if it fits. Raise KernelError."""

    def interrupt(self) -> None: ...

    async def until_dead(self) -> None: ...

    async def dump(self, known: dict[str, str]) -> Dump:
        """Pickle the variables, even while a cell runs. `known` has the digests already stored. Raise KernelError."""

    async def close(self) -> None:
        """Kill the kernel and every process that it started. A running `execute` then returns."""
