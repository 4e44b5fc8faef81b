"""Read and write the logins that `shoal login` has saved, by the provider's base URL."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

from shoal.runtime.base import durable
from shoal.runtime.config.home import Home
from shoal.runtime.errors import UsageError

StoredLogin = dict[str, str]
"""It has one of `key`, `command` (a shell command that prints the key) and `chatgpt` (the account's email address)."""


def read(home: Home) -> dict[str, StoredLogin]:
    try:
        logins = json.loads(home.logins.read_bytes())
        return {str(url): dict(login) for url, login in logins.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, AttributeError):
        raise UsageError(f"{home.logins} cannot be read; remove it, and run `shoal login` again") from None


def write(home: Home, logins: dict[str, StoredLogin]) -> None:
    home.create()
    write_private(home.logins, logins)


def write_private(file: Path, content: object) -> None:
    """Replace a JSON file atomically and durably. Only its owner can read it."""
    descriptor, temporary = tempfile.mkstemp(dir=file.parent)  # with mode 0600
    with open(descriptor, "w") as stream:
        json.dump(content, stream, indent=2)
        stream.flush()
        durable.sync(descriptor)
    os.replace(temporary, file)
