"""The secrets that a swarm runs with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from shoal.runtime.config.tokens import Login
from shoal.runtime.models.types import ModelSpec


@dataclass(frozen=True)
class Credentials:
    """A user's keys and environment, which are held in memory and never stored."""

    keys: dict[str, str] = field(repr=False)
    """The key for each base URL. It is empty for a URL in `logins`, whose token comes from the supervisor."""
    environment: dict[str, str] = field(repr=False)
    """The environment for kernels, which holds no key."""
    logins: dict[str, Login] = field(default_factory=dict, repr=False)
    full_environment: dict[str, str] = field(default_factory=dict, repr=False)
    """The user's environment with its secrets, for model calls and logins."""
    user: str | None = None
    """Whose they are. Only a swarm that this user owns accepts them."""
    may_use_node_logins: bool = True
    """Whether agents may use the MCP logins that are saved in a node's home folder."""

    def has_key_for(self, model: ModelSpec) -> bool:
        return model.key_source is None or model.base_url in self.keys

    def updated(self, newer: Credentials) -> Credentials:
        """Take newer keys and logins, which may replace wrong ones. Kernels keep their environment."""
        # A command offers a cloud's credentials whether or not they exist, so those do not replace a key.
        untried = {url for url, login in newer.logins.items() if login.is_cloud and not login.token}
        keys = {url: key for url, key in newer.keys.items() if url not in untried or url not in self.keys}
        logins = {url: login for url, login in self.logins.items() if url not in keys}
        logins |= {url: login for url, login in newer.logins.items() if url in keys}
        full_environment = self.full_environment | newer.full_environment
        return replace(
            newer, keys=self.keys | keys, environment=self.environment, logins=logins, full_environment=full_environment
        )
