"""Find the rows of a map by its name, and read into the cache what was paid for while no command was reading."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shoal.client.output import note
from shoal.client.result_cache import ResultCache
from shoal.client.results import fetch
from shoal.client.saved_results import SavedMap, SavedRow, delete_saved, maps_without_swarm, saved_maps
from shoal.client.transport import GatewayClient
from shoal.runtime.errors import AgentFailed, UnknownAgent, UsageError
from shoal.runtime.inkernel.handles import value_of
from shoal.runtime.inkernel.schemas import ResultSchema
from shoal.runtime.packing import Packed, pack, unpack
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.ask_maps import RowOutcome, unpack_outcomes
from shoal.runtime.protocol.json_types import ValueJson
from shoal.runtime.protocol.requests import BoardRequest, RenameRequest
from shoal.runtime.protocol.responses import StoredItem, StoredMap, StoredMapItem
from shoal.runtime.swarm.agent_tree import MapRow

UNFINISHED = "unfinished"
"""The cause of a row that has neither a result nor an error of its own yet."""


@dataclass(frozen=True)
class SwarmMap:
    """A map as its swarm has it. For a user's map of asks, that is only the rows and the columns that were sent."""

    gateway: GatewayClient
    stored: StoredMap
    map_id: str | None = None
    """The id of a map that the agent started itself. With None, this is the user's map."""

    @property
    def name(self) -> str:
        return self.stored["path"]

    @property
    def prompt(self) -> str:
        return self.stored["prompt"]

    @property
    def json_schema(self) -> dict[str, Any] | None:
        return self.stored.get("json_schema")

    @property
    def may_lack_rows(self) -> bool:
        return self.stored["is_ask"] and not self.stored.get("started_by_agent")

    def items(self, first: int = 0) -> Iterator[StoredItem]:
        return (item for item in _stream(self.gateway, self.stored["id"], self.map_id, first) if item["kind"] == "item")

    def rows(self) -> Iterator[SavedRow]:
        position = 0
        for item in self.items():
            for row in self.rows_of(item, position):
                yield row
                position += 1

    def rows_of(self, item: StoredItem, first: int = 0) -> list[SavedRow]:
        """Return an agent's one row or a chunk's rows, numbered from `first`."""
        given, result = self._load(item["item"]), item["result"]
        error, cause = (result["reason"], result["outcome"]) if result else ("it has not finished", UNFINISHED)
        without_result = SavedRow(first, given, None, error, cause, None, item["path"])
        if not item["is_chunk"]:
            value = self._value(item)
            row = SavedRow(first, given, value, agent=item["path"]) if value else without_result
            return [row._replace(cost=item["cost"] or None)]
        rows = [
            without_result._replace(position=position, item=pack(row))
            for position, row in enumerate(unpack(given), first)
        ]
        for offset, outcome in enumerate(self.outcomes(item)):
            if outcome:
                rows[offset] = _with_outcome(rows[offset], outcome)
        return rows

    def outcomes(self, chunk: StoredItem) -> Sequence[RowOutcome | None]:
        """Return the outcome of each row, or None if it has not ended. The list is empty if no row has a reply."""
        return unpack_outcomes(value) if (value := self._value(chunk)) else chunk.get("outcomes", [])

    def _value(self, item: StoredItem) -> Packed | None:
        result = item["result"]
        return self._load(result["value"]) if result and result["outcome"] == "done" and result["value"] else None

    def _load(self, value: ValueJson) -> Packed:
        return Packed(value["kind"], fetch(self.gateway, value))


def _with_outcome(row: SavedRow, outcome: RowOutcome) -> SavedRow:
    result = pack(outcome["result"]) if "result" in outcome else None
    cost = outcome["cost"] or None
    return row._replace(result=result, error=outcome.get("error"), cause=outcome.get("cause"), cost=cost)


def _stream(gateway: GatewayClient, agent: str, map_id: str | None, first: int = 0) -> Iterator[StoredMapItem]:
    query = routes.Query(agent=agent, map=map_id, cursor=first)
    for item in gateway.stream(routes.MAP_ITEMS, lambda: query):
        if item["kind"] == "item":
            query["cursor"] = item["index"] + 1
        yield item


def swarm_map(gateway: GatewayClient, agent: str, map_id: str | None = None) -> SwarmMap:
    return SwarmMap(gateway, next(item for item in _stream(gateway, agent, map_id) if item["kind"] == "map"), map_id)


def find_map(gateway: GatewayClient, name: str, map_id: str | None = None) -> SavedMap | SwarmMap:
    """Return the map with this name, path or id, with every row if they were saved here. Raises UsageError."""
    try:
        found = swarm_map(gateway, name, map_id)
    except UnknownAgent:
        if saved := maps_without_swarm(gateway.home).get(name):
            return saved
        if row := _map_at_path(gateway, name):
            return find_map(gateway, row.parent, row.id)
        raise UnknownAgent(f"there is no map {name[:200]!r}; `shoal ls` lists them") from None
    for saved in saved_maps(gateway.home):
        if found.stored["id"] in saved.swarms or (not saved.swarms and saved.name == name):
            return saved
    return found


def _map_at_path(gateway: GatewayClient, path: str) -> MapRow | None:
    """Return the latest map with a path such as `audit/labels`, or `audit/labels[]` as `shoal ls` shows it."""
    parent, _, name = path.removesuffix("[]").rpartition("/")
    if not parent:
        return None
    try:
        board = gateway.call(routes.BOARD, BoardRequest(cursors={}), agent=parent)
    except UnknownAgent:
        return None
    maps = (MapRow(*fields) for changes in board["changes"].values() for fields in reversed(changes["maps"]))
    return next((row for row in maps if (row.parent, row.name) == (board["agent"], name)), None)


def release_name(gateway: GatewayClient, name: str) -> None:
    """Rename an earlier map that has this name and is not working, so that the name stands for the latest run."""
    with contextlib.suppress(UsageError):  # no map has the name
        if not (earlier := swarm_map(gateway, name).stored)["is_working"]:
            new_name = f"{name[:40]}-{earlier['id'][:6]}"
            gateway.call(routes.RENAME, RenameRequest(name=new_name), agent=earlier["id"])
            note(f"the earlier map named {name} is now {new_name}")
    delete_saved(gateway.home, [name])


def missing_rows_notice(found: SavedMap | SwarmMap) -> str | None:
    if isinstance(found, SavedMap) or not found.may_lack_rows:
        return None
    return (
        f"{found.name} was interrupted, is still running or was run on another machine, so only the rows and columns "
        "that were sent to the model are known. Run the same map again to get them all; finished rows are not paid "
        "for again"
    )


def result_values(gateway: GatewayClient, name: str, schema: ResultSchema | None) -> list[Any]:
    """Return what `shoal.map` returned. A list with gaps would not line up with the input, so that is an error."""
    found, values = find_map(gateway, name), []
    if notice := missing_rows_notice(found):
        raise UsageError(notice)
    for row in found.rows():
        if row.cause == UNFINISHED:
            if isinstance(found, SwarmMap) and found.stored.get("started_by_agent"):
                raise UsageError(f"{name} has not finished; `shoal agents` shows its progress")
            raise UsageError(f"{found.name} has not finished; run the same map again to pick it up")
        done = {"outcome": "done", "path": f"row {row.position}", "value": row.result}
        values.append(value_of(done, schema) if row.result else AgentFailed(row.error or ""))
    return values


def recover_results(gateway: GatewayClient, cache: ResultCache) -> None:
    """Cache the results of this task's earlier maps, whose commands ended before they had read them all.

    Call this before `cache.get`. To resume one of those swarms instead, first pass it to `cache.lock_swarm`.
    """
    for swarm in cache.abandoned_swarms():
        with contextlib.suppress(UsageError):  # the swarm has been removed, or never got its items
            if not cache.is_fresh and _recover(gateway, cache, swarm):
                continue
        cache.forget_swarm(swarm)


def _recover(gateway: GatewayClient, cache: ResultCache, swarm: str) -> bool:
    """Returns whether the swarm has unfinished items. They are read again next time, as someone may resume them."""
    found = swarm_map(gateway, swarm)
    if found.stored["is_working"]:
        note(
            f"waiting for {found.name}, an earlier run of this map that is still working, so that no row is paid for "
            f"twice; `shoal stop {found.name}` ends the wait"
        )
        for _ in gateway.stream(routes.MAP_RESULTS, lambda: routes.Query(agent=swarm)):
            pass
    has_unfinished = False
    for item in found.items():
        has_unfinished |= item["result"] is None
        if (item["result"] or item.get("outcomes")) and (keys := cache.expected_keys(swarm, item["index"])):
            cache.put(zip(keys, (row.result for row in found.rows_of(item)), strict=True))
            if item["result"]:
                cache.forget_item(swarm, item["index"])
    return has_unfinished
