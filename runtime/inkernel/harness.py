"""`rlm.harness`."""

from __future__ import annotations

from pathlib import Path


class Harness:
    pass


HARNESS = Harness()


async def refine(focus: str | None) -> object:
    raise NotImplementedError


def install(folder: Path) -> None:
    pass
