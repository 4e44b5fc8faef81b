"""Choose the name under which a command owns swarms, if the setting `user` gives none."""

from __future__ import annotations

import fcntl
import getpass
import os
import re
import secrets

from shoal.runtime.config.home import Home


def account_name() -> str:
    """Return the name for the Unix socket. It is the same on a machine that replaces this one.

    People who reach one account through sudo keep their own names.
    """
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container may run under a user id that has no name
        name = f"uid-{os.getuid()}"
    return re.sub(r"^\W|[^\w.@+-]", "_", name)[:48]


def remote_name(home: Home) -> str | None:
    """Return the name for a remote gateway, or None if the home folder cannot be written to.

    Many machines have the same account name, and a host name can change, so a random id in the home folder is added.
    """
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with home.user_id.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if not (id := file.read().strip()):
                file.write(id := secrets.token_hex(4))
    except OSError:
        return None
    return f"{account_name()}@{id}"
