"""Importing our own libraries in a kernel, whose path has the project first. That may hold a `pathspec` too."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def past_the_project() -> Iterator[None]:
    if "" not in sys.path:
        yield
        return
    place = sys.path.index("")
    del sys.path[place]
    try:
        yield
    finally:
        sys.path.insert(place, "")
