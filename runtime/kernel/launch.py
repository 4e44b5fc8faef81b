"""Starting a keeper, from this node's template if it has one."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from shoal.runtime import templates

KEEPER_MODULE = "shoal.runtime.kernel.keeper"


@dataclass(frozen=True)
class KernelPlaces:
    sockets: Path
    """A private folder with a short path."""
    template: Path | None


async def start_keeper(template: Path | None) -> socket.socket:
    """Returns the lifeline to a new keeper."""
    if template:
        lifeline = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            lifeline.connect(str(template))
            return lifeline
        lifeline.close()
    lifeline, theirs = socket.socketpair()
    with theirs:
        await asyncio.to_thread(
            subprocess.run,
            templates.python_command(KEEPER_MODULE, "keeper", theirs.fileno()),
            pass_fds=[theirs.fileno()],
            env=templates.bare_environment(),
            stdin=subprocess.DEVNULL,
            cwd="/",
            check=False,
        )
    return lifeline
