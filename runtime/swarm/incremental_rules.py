"""Rules that may change very many agents are generators, so that the supervisor can do other work between steps."""

from __future__ import annotations

from collections.abc import Iterator

Steps = Iterator[None]
"""A rule that yields after each agent that it handles. No other rule may run on its swarm until it has ended."""


def run_to_end(steps: Steps) -> None:
    """Run all the remaining steps now."""
    for _ in steps:
        pass
