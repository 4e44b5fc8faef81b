"""Lock an output file, and replace one atomically."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from shoal.client.map_resume import lock
from shoal.runtime.base import durable
from shoal.runtime.errors import UsageError


@contextlib.contextmanager
def locked(path: Path, name: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file for reading and appending, and create it if it is missing. A message calls it `name`."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file; name one, or leave --output out")
    with path.open("a+b") as file:
        if not lock(file):
            raise UsageError(f"another shoal map is writing {name or path}; wait for it, or name another file")
        yield file


@contextlib.contextmanager
def reserved(path: Path) -> Iterator[BinaryIO]:
    """Lock a missing file without creating it. Yield the empty temporary file that `replacing` will give its name."""
    with locked(_temporary(path), path) as file:
        try:
            file.truncate(0)
            yield file
        finally:
            _temporary(path).unlink(missing_ok=True)


def _temporary(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.new")


@contextlib.contextmanager
def replacing(path: Path, write: Callable[[BinaryIO], object]) -> Iterator[BinaryIO]:
    """Replace the file with what `write` writes. Yield the new file, which is locked before it takes the name."""
    path, temporary = path.resolve(), _temporary(path)
    with temporary.open("w+b") as file:
        try:
            lock(file)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            write(file)
            file.flush()
            durable.sync(file.fileno())
            temporary.replace(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise
        yield file


def replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    with replacing(path, write):
        pass
