"""The form of a personal gateway token. The command that creates one sends the daemon only its hash."""

from __future__ import annotations

import hashlib
import secrets

PREFIX = "shoal_pat_"


def new_token() -> str:
    return PREFIX + secrets.token_hex(32)


def token_hash(token: str) -> str:
    """A token has 256 random bits, so its hash needs no salt and need not be slow."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
