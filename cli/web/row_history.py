"""Work out which rows of a table have changed since a page last asked for it."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any

VERSIONS_KEPT = 16


class RowHistory:
    """The latest versions of a table whose rows are keyed by id. A cursor names the version that a page has."""

    def __init__(self, fields: tuple[str, ...]) -> None:
        self._fields = fields
        self._versions: dict[str, Mapping[str, object]] = {}

    def changes_since(self, cursor: str, rows: Mapping[str, object]) -> dict[str, Any] | None:
        """Return the changed rows, or None if there are none. If `whole` is true, they replace all of the page's."""
        before = self._versions.pop(cursor, None)
        if before == rows:
            self._versions[cursor] = rows
            return None
        self._versions[cursor := secrets.token_hex(8)] = rows
        if len(self._versions) > VERSIONS_KEPT:
            del self._versions[next(iter(self._versions))]
        if before is None or not before.keys() <= rows.keys():
            before = {}
        changed = [row for id, row in rows.items() if before.get(id) != row]
        return {"cursor": cursor, "whole": not before, "fields": self._fields, "rows": changed}
