"""Open a map's input: a local file, standard input, or an object in a bucket."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shoal.client.context import QUIET_SECONDS
from shoal.client.output import note
from shoal.runtime.errors import StoreUnavailable, UsageError

MAX_INPUT_BYTES = 16 * 2**30
_BLOCK_BYTES = 2**20


class Input(NamedTuple):
    name: str
    file: BinaryIO
    """A seekable file."""
    source: os.stat_result | None
    """Identifies the local file that was named or redirected."""


@contextlib.contextmanager
def open_input(source: str | Path | None) -> Iterator[Input]:
    """None and "-" stand for standard input. Anything but a named plain file is first copied to a temporary file."""
    name = "standard input" if source is None or str(source) == "-" else str(source)
    with contextlib.ExitStack() as stack:
        try:
            if source is None or str(source) == "-":
                stream = _standard_input(is_named=source is not None)
                status: os.stat_result | None = os.fstat(stream.fileno())
                file = stack.enter_context(temporary_copy(blocks_of(stream), name))
            elif "://" in name:
                file, status = stack.enter_context(temporary_copy(_download(name), name)), None
            else:
                file = stack.enter_context(Path(source).open("rb"))
                status = os.fstat(file.fileno())
                _check_size(status.st_size, name)
                if not stat.S_ISREG(status.st_mode):
                    file = stack.enter_context(temporary_copy(blocks_of(file), name))
        except OSError as error:
            raise UsageError(f"cannot read {name} ({error.strerror}); name a file") from None
        yield Input(name, file, status)


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(_BLOCK_BYTES), b"")


def temporary_copy(blocks: Iterable[bytes], name: str) -> BinaryIO:
    """Return a temporary file with this content, which the caller closes."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        for block in blocks:
            file.write(block)
            _check_size(file.tell(), name)
        file.seek(0)
        stack.pop_all()
        return file


def _check_size(size: int, name: str) -> None:
    if size > MAX_INPUT_BYTES:
        raise UsageError(f"{name} is over {MAX_INPUT_BYTES >> 30} GB; split it")


def _standard_input(is_named: bool) -> BinaryIO:
    if sys.stdin is None or (not is_named and sys.stdin.isatty()):
        raise UsageError("there are no items; name a file with --items, or pipe them in")
    if not is_named and not select.select([sys.stdin], [], [], QUIET_SECONDS)[0]:
        note("reading the items from standard input until it ends; --items names a file instead")
    return sys.stdin.buffer


def _download(url: str) -> Iterator[bytes]:
    from shoal.runtime.storage.bucket_client import download  # slow to import
    from shoal.runtime.storage.clouds import CLOUDS

    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    if scheme not in CLOUDS or not bucket or not key.strip("/"):
        forms = ", ".join(f"{each}://BUCKET/KEY" for each in CLOUDS)
        raise UsageError(f"cannot read {url}; name a file, or an object as one of {forms}")
    try:
        yield from download(f"{scheme}://{bucket}", key)
    except KeyError:
        raise UsageError(f"{url} does not exist; check the bucket and the key") from None
    except StoreUnavailable as error:
        raise UsageError(f"cannot read {url} ({error}); check the credentials and the endpoint") from None
