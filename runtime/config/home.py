"""The paths of the files in Shoal's home folder, SHOAL_HOME."""

from __future__ import annotations

import hashlib
import os
import socket
import stat
from dataclasses import dataclass
from pathlib import Path

from shoal.runtime.errors import UsageError

_LONGEST_SOCKET_PATH = 100  # the system's limit is 104 bytes on macOS and 108 on Linux


@dataclass(frozen=True)
class Home:
    """A home folder. Each has its own daemon, settings and logins."""

    path: Path

    @classmethod
    def find(cls) -> Home:
        return cls(Path(os.environ.get("SHOAL_HOME") or "~/.shoal").expanduser().resolve())

    def is_listening(self) -> bool:
        """Return whether a daemon accepts connections on this home's socket."""
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.start_lock.touch(mode=0o600)
        except OSError as error:
            raise UsageError(f"cannot write to {self.path} ({error.strerror}); fix that, or set SHOAL_HOME") from None

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def logins(self) -> Path:
        return self.path / "credentials.json"

    @property
    def chatgpt(self) -> Path:
        """This machine's registration with ChatGPT, and its tokens."""
        return self.path / "chatgpt.json"

    @property
    def chatgpt_lock(self) -> Path:
        """The lock that a process holds while it changes those tokens."""
        return self.path / "chatgpt.lock"

    @property
    def analyses(self) -> Path:
        """The folder for the options of the latest analyses, and the reports that had a baseline or dismissals."""
        return self.path / "analyses"

    @property
    def trusted(self) -> Path:
        return self.path / "trusted-projects"

    @property
    def permissions_explained(self) -> Path:
        """An empty file, which exists once the user has been told what the default permission level allows."""
        return self.path / "permissions-explained"

    @property
    def log(self) -> Path:
        return self.path / "daemon.log"

    @property
    def daemon_lock(self) -> Path:
        """The lock that the daemon holds for as long as it runs."""
        return self.path / "daemon.lock"

    @property
    def service_marker(self) -> Path:
        """An empty file, which exists from when a daemon starts in the foreground until it is stopped on purpose."""
        return self.path / "service"

    @property
    def daemon_id(self) -> Path:
        """The id under which this home's latest daemon recorded itself in its store."""
        return self.path / "daemon.id"

    @property
    def start_lock(self) -> Path:
        """The lock that a command holds while it starts the daemon."""
        return self.path / "start.lock"

    @property
    def role(self) -> Path:
        return self.path / "cluster.json"

    @property
    def token(self) -> Path:
        return self.path / "cluster-token"

    @property
    def user_id(self) -> Path:
        """The random id that tells this home's user from others with the same account name, at a remote gateway."""
        return self.path / "user-id"

    @property
    def default_store(self) -> str:
        return (self.path / "store").as_uri()

    @property
    def socket(self) -> Path:
        in_home = self.path / "daemon.sock"
        return in_home if len(os.fsencode(in_home)) <= _LONGEST_SOCKET_PATH else self.sockets() / "daemon.sock"

    @property
    def health_request(self) -> Path:
        """On a member of a cluster, `shoal status --check` creates this file, and then reads `health_answer`."""
        return self.sockets() / "node" / "health-request"

    @property
    def health_answer(self) -> Path:
        return self.sockets() / "node" / "health.json"

    def sockets(self) -> Path:
        """Return a private folder for sockets, whose path is short and the same from any shell.

        It may not exist yet.
        """
        name = hashlib.sha256(os.fsencode(f"{os.getuid()}:{self.path}")).hexdigest()[:10]
        folder = Path("/tmp", f"shoal-{name}")
        try:
            status = folder.lstat()
        except FileNotFoundError:
            return folder
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise UsageError(f"{folder} is not a private folder of yours; remove it, or set another SHOAL_HOME")
        return folder
