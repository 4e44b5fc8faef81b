"""The REPL: a thin client of the gateway, which leaves the terminal its own scrollback."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.cluster.client import Client


def run(client: Client, agent: str | None) -> int:
    """Talk to an agent, named by its path or id, or else to a new one. Returns the exit code."""
    from shoal.cli.repl.loop import Repl

    return Repl(client).run(agent)
