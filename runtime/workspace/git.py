"""Running git, unswayed by the variables of whatever started Shoal."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from shoal.runtime.errors import WorkspaceError
from shoal.runtime.text import one_line

GIT_SECONDS = 600
_OWN_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder: Path, *arguments: object, as_user: bool = False, expected: range = range(1)) -> tuple[int, bytes]:
    """The exit code and the output. Only `as_user` brings in the user's settings, such as what to ignore."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_OPTIONAL_LOCKS": "0"} | ({} if as_user else _OWN_SETTINGS)
    command = ["git", "-c", "core.fsmonitor=", *map(str, arguments)]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise WorkspaceError(f"this needs git, which did not run ({error}); install it on every node") from None
    if done.returncode not in expected:
        raise WorkspaceError(f"git failed in {folder}: {one_line(done.stderr.decode(errors='replace'))}")
    return done.returncode, done.stdout
