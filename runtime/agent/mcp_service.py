"""Give a kernel the access tokens of its MCP servers, so that it needs neither the home folder nor a refresh token."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal.runtime.config import mcp_servers
from shoal.runtime.config.home import Home
from shoal.runtime.config.mcp_logins import McpLogin


@dataclass(frozen=True)
class McpService:
    """The kernel gives only a server's name, so it cannot get the token of a server that its swarm does not have."""

    home: Home | None
    """The folder with the logins, or None if the swarm's owner may not use them."""
    servers: Mapping[str, Any]
    environment: Mapping[str, str] = field(repr=False)

    async def on_token(self, server: str, rejected: str | None) -> str | None:
        if self.home is None:
            return None
        url = mcp_servers.expand(self.servers[server]["url"], self.environment)
        return await McpLogin(self.home, server, url).access_token(rejected)
