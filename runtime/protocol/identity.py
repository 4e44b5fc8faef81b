"""Who makes a request to the gateway, and which routes that caller may use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

USER_HEADER = "shoal-user"
"""The header in which a client gives its user's name, percent-encoded. A personal token's name replaces it."""
ANONYMOUS = "anonymous"
"""The name of a caller who has the cluster's token and gives no name. Several people may be behind it."""

TokenKind = Literal["person", "admin", "metrics"]
Access = Literal["admin", "owner", "person", "metrics", "public"]
"""Who may call a route besides administrators, who may call them all.

For "owner", it is the owner of the agent that the query names. For "person", it is any person: an agent in the query
must still be theirs, and the handler must leave out everything else that is another's.
"""


@dataclass(frozen=True)
class Identity:
    name: str
    kind: TokenKind = "admin"
    is_local: bool = False
    """Whether the request came through the Unix socket, which only the daemon's account can open."""

    @property
    def is_admin(self) -> bool:
        return self.kind == "admin"

    @property
    def only_owner(self) -> str | None:
        """The one owner whose swarms this caller may see, or None if it may see them all."""
        return None if self.is_admin else self.name

    def owns(self, owner: str | None) -> bool:
        """Return whether a swarm with this owner is the caller's. One with no owner belongs to the daemon's account."""
        return self.is_local if owner is None else owner == self.name

    def may_call(self, access: Access) -> bool:
        return self.is_admin or access in (("owner", "person") if self.kind == "person" else ("metrics",))
