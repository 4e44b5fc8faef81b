"""Summarize the results of the map that the page shows, without downloading a finished row twice."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from typing import Any

from shoal.cli.drawing.map_summary import map_summary
from shoal.client.map_results import SwarmMap, find_map, missing_rows_notice
from shoal.client.saved_results import SavedRow
from shoal.client.transport import GatewayClient
from shoal.runtime.protocol.responses import StoredItem


class MapResults:
    """Keeps the rows of the map that was asked for last."""

    def __init__(self, client: GatewayClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._map_id = ""
        self._items: dict[int, tuple[StoredItem, list[SavedRow]]] = {}

    def summary(self, agent: str, map_id: str) -> dict[str, Any]:
        with self._lock:
            if map_id != self._map_id:
                self._map_id, self._items = map_id, {}
            found = find_map(self._client, agent, map_id)
            rows = self._rows(found) if isinstance(found, SwarmMap) else found.rows()
            return map_summary(found.prompt, rows, missing_rows_notice(found))

    def _rows(self, found: SwarmMap) -> Iterator[SavedRow]:
        """An item that failed or was stopped may be resumed, so only one that is done is certain not to change."""
        done = itertools.takewhile(_is_done, (item for item, _ in self._items.values()))
        for item in found.items(first=sum(1 for _ in done)):
            known = self._items.get(item["index"])
            if known is None or known[0] != item:
                self._items[item["index"]] = (item, found.rows_of(item))
        rows = (row for _, rows in self._items.values() for row in rows)
        return (row._replace(position=position) for position, row in enumerate(rows))


def _is_done(item: StoredItem) -> bool:
    return item["result"] is not None and item["result"]["outcome"] == "done"
