"""Summarize the results of the map that the page shows, and read and send again only the rows that may have changed."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from typing import Any

from shoal.cli.drawing.map_summary import map_summary
from shoal.cli.web.row_history import RowHistory
from shoal.client.map_results import SwarmMap, find_map, missing_rows_notice
from shoal.client.saved_results import SavedMap, SavedRow
from shoal.client.transport import GatewayClient
from shoal.runtime.protocol.responses import StoredItem


class MapResults:
    """Keeps the items of the map that was asked for last."""

    def __init__(self, client: GatewayClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._history = RowHistory(("id", "row"))
        self._map_id = ""
        self._items: dict[int, tuple[StoredItem, list[SavedRow]]] = {}

    def summary(self, agent: str, map_id: str, started: int, total: int, cursor: str) -> dict[str, Any]:
        """Of the map's `total` items, those from index `started` on are queued. `rows` holds changes since `cursor`."""
        with self._lock:
            if map_id != self._map_id:
                self._map_id, self._items = map_id, {}
            found = find_map(self._client, agent, map_id)
            if isinstance(found, SwarmMap):
                self._read_items(found, started if len(self._items) == total else total)
            rows = self._rows() if isinstance(found, SwarmMap) else found.rows()
            summary = map_summary(found.prompt, rows, _notice(found))
            table = {str(row["index"]): (row["index"], row) for row in summary["rows"]}
            return summary | {"rows": self._history.changes_since(cursor, table)}

    def _read_items(self, found: SwarmMap, started: int) -> None:
        """An item that failed or was stopped may be resumed, so only one that is done is certain not to change."""
        known = [item for item, _ in self._items.values()]
        first = sum(1 for _ in itertools.takewhile(_is_done, known))
        stop = max([started, *(item["index"] + 1 for item in known if item["result"])])
        for item in itertools.islice(found.items(first), max(0, stop - first)):
            if item["index"] >= len(known) or item != known[item["index"]]:
                self._items[item["index"]] = (item, found.rows_of(item))

    def _rows(self) -> Iterator[SavedRow]:
        rows = (row for _, rows in self._items.values() for row in rows)
        return (row._replace(position=position) for position, row in enumerate(rows))


def _notice(found: SavedMap | SwarmMap) -> str | None:
    if isinstance(found, SwarmMap) and found.may_lack_rows and found.stored["is_working"]:
        return "While the map runs, only the rows and columns that have been sent to the daemon are shown"
    return missing_rows_notice(found)


def _is_done(item: StoredItem) -> bool:
    return item["result"] is not None and item["result"]["outcome"] == "done"
