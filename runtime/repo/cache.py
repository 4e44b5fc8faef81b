"""What was worked out about a tree, kept outside it. Losing it costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
import zlib
from pathlib import Path
from typing import Any

FORMAT = 2
"""Raise it whenever the same file would be screened, measured or split in another way."""
MAX_CACHE_FILES = 64


def load(root: Path, topic: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        checksum, _, data = _place(root, topic).read_bytes().partition(b"\n")
        if int(checksum) == zlib.crc32(data):
            return dict(json.loads(data))
    return {}


def save(root: Path, topic: str, values: dict[str, Any]) -> None:
    data = json.dumps(values, separators=(",", ":")).encode()
    with contextlib.suppress(OSError, RuntimeError):
        place = _place(root, topic)
        place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=place.parent, delete=False) as draft:
            draft.write(b"%d\n%b" % (zlib.crc32(data), data))
        os.replace(draft.name, place)
        for old in sorted(place.parent.iterdir(), key=os.path.getmtime)[:-MAX_CACHE_FILES]:
            old.unlink()


def _place(root: Path, topic: str) -> Path:
    """Raises RuntimeError for a user with no home."""
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    caches = Path(chosen) if os.path.isabs(chosen) else Path.home() / ".cache"
    return caches / "shoal" / "repo" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:24]}-{topic}-{FORMAT}"
