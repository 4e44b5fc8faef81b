"""Start-up options for the daemon: its role in a cluster, its store and the cluster's token."""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
from dataclasses import dataclass, field
from typing import Literal

from shoal.runtime.config import personal_tokens
from shoal.runtime.config.home import Home
from shoal.runtime.config.settings import Settings
from shoal.runtime.errors import UsageError

LOOPBACK = "127.0.0.1"
RAY_PORT = 7432
GATEWAY_PORT = 7433
SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Role:
    """A daemon's role in a cluster. It is saved in the home folder, so that a restarted daemon has the same role."""

    kind: Literal["alone", "head", "member", "guest"] = "alone"
    """A "member" has joined a head. A "guest" uses a Ray cluster that someone else runs."""
    host: str = LOOPBACK
    port: int = 0
    """Ray's port, on a head."""
    gateway_port: int = 0
    address: str = ""
    """The address of the head, for a member or a guest."""
    store: str | None = None
    max_running: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    gateway_host: str | None = None
    gateway_cert: str | None = None
    gateway_key: str | None = None

    def with_listener(self, settings: Settings) -> Role:
        """Take from the settings whatever this role does not say about the gateway's TCP port."""
        host, port = self.gateway_host or settings.gateway_host, self.gateway_port or settings.gateway_port
        if self.kind == "member" or (self.kind == "alone" and not (host or port)):
            return self
        return dataclasses.replace(
            self,
            gateway_host=host,
            gateway_port=port or GATEWAY_PORT,
            gateway_cert=self.gateway_cert or settings.gateway_cert,
            gateway_key=self.gateway_key or settings.gateway_key,
        )

    @classmethod
    def load(cls, home: Home) -> Role:
        """Read the role that is saved in `home`. If there is none, the daemon runs alone."""
        try:
            return cls(**json.loads(home.role.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValueError, TypeError):
            raise UsageError(f"{home.role} cannot be read; remove it, then use `shoal cluster` again") from None

    def save(self, home: Home) -> None:
        home.role.write_text(json.dumps(dataclasses.asdict(self)))


@dataclass(frozen=True)
class DaemonConfig:
    """The argument of a daemon process. It comes from the command that starts it, or from the daemon if it restarts."""

    home: str
    store: str
    max_running: int | None
    forks: bool
    """Whether workers and kernels start from fork servers."""
    idle_exit: float
    role: Role
    foreground: bool = False
    """Whether it runs as a service, which logs to standard error and does not exit when it is idle."""
    take_over: bool = False
    """Whether it starts even if another daemon is running on the store."""
    status_pipe: int | None = None
    """The file descriptor on which the daemon reports its start to the command that is waiting."""
    lock: int | None = None
    """The file descriptor of the daemon's lock, which stays held through a restart."""
    saved_state_pipe: int | None = None
    """The file descriptor from which a restarted daemon reads its earlier state."""
    failed_starts: int = 0

    def as_argument(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_argument(cls, text: str) -> DaemonConfig:
        fields = json.loads(text)
        return cls(**fields | {"role": Role(**fields["role"])})


def save_token(home: Home, *, may_generate: bool) -> None:
    """Save the cluster's token in a file that only its owner can read.

    SHOAL_TOKEN replaces a saved token. If there is neither, `may_generate` allows a random one.
    """
    token = os.environ.get("SHOAL_TOKEN", "").strip()
    if token and (len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or " " in token):
        raise UsageError(f"SHOAL_TOKEN must be {SHORTEST_TOKEN} or more characters, as from `openssl rand -hex 32`")
    if token.startswith(personal_tokens.PREFIX):
        raise UsageError("SHOAL_TOKEN is a personal token, and this needs the cluster's; unset or replace it")
    if not token and not home.token.exists() and not may_generate:
        raise UsageError(
            "the cluster's token is needed; set SHOAL_TOKEN to the content of the head's cluster-token file"
        )
    if token or not home.token.exists():
        home.token.touch(mode=0o600)
        home.token.write_text(token or secrets.token_hex(32))
