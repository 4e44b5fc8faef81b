"""A source tree as an object: its files, search, outlines and shards. Every kernel imports this, so it loads little."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.runtime.repo.repository import Repo

__all__ = ["Repo"]


def __getattr__(name: str) -> Any:
    if name != "Repo":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from shoal.runtime.repo.repository import Repo

    return Repo
