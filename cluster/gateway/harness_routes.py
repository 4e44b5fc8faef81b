"""The routes that read and edit the harness. A body's `where` has a directory's `settings`, or names a `swarm`."""

from __future__ import annotations

from typing import cast

from shoal.cluster.gateway import values
from shoal.cluster.gateway.access import own_reference
from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.base.tasks import map_concurrently
from shoal.runtime.errors import UsageError
from shoal.runtime.harness import bundles
from shoal.runtime.protocol import requests, responses, routes
from shoal.runtime.protocol.harness_entries import Edit, EditCause
from shoal.runtime.protocol.json_types import EditResultJson, EntryChangedJson, ScopeSelectorJson
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.supervisor.harness_user_service import ScopeSelector

router = Router()


async def _scopes(gateway: Gateway, query: QueryString, where: ScopeSelectorJson) -> ScopeSelector:
    """If a swarm is named, find its id and its own harness settings. A person gets only their own scopes."""
    selector = values.parse(ScopeSelector, where, "where")
    person = query.identity.only_owner
    if not selector.swarm:
        return ScopeSelector(settings=selector.settings.used_by(person))
    agent = await gateway.find(await own_reference(gateway, query.identity, selector.swarm))
    settings = agent.config.harness
    return ScopeSelector(settings=settings.used_by(person or settings.person), swarm=layout.swarm_of(agent.id))


@router.route(routes.LIST_ENTRIES)
async def list_entries(
    gateway: Gateway, body: requests.ListEntriesRequest, query: QueryString
) -> list[responses.ListedEntry]:
    where = await _scopes(gateway, query, body.where)
    return await gateway.supervisor.harness.list_entries(where, body.kind, body.scope, body.words)


@router.route(routes.READ_ENTRY)
async def read_entry(gateway: Gateway, body: requests.ReadHarnessRequest, query: QueryString) -> responses.ScopedEntry:
    return await gateway.supervisor.harness.read_entry(await _scopes(gateway, query, body.where), body.reference or "")


@router.route(routes.HARNESS_HISTORY)
async def history(gateway: Gateway, body: requests.ReadHarnessRequest, query: QueryString) -> list[EntryChangedJson]:
    where = await _scopes(gateway, query, body.where)
    return await gateway.supervisor.harness.history(where, body.reference, body.scope, body.limit)


@router.route(routes.DELETED_ENTRIES)
async def deleted_entries(gateway: Gateway, body: requests.ReadHarnessRequest, query: QueryString) -> list[str]:
    return await gateway.supervisor.harness.deleted(await _scopes(gateway, query, body.where), body.scope)


@router.route(routes.PROPOSALS)
async def proposals(gateway: Gateway, body: requests.ReadHarnessRequest, query: QueryString) -> list[EntryChangedJson]:
    return await gateway.supervisor.harness.proposals(await _scopes(gateway, query, body.where))


@router.route(routes.EDIT_HARNESS)
async def edit(gateway: Gateway, body: requests.EditHarnessRequest, query: QueryString) -> list[EditResultJson]:
    edits = [values.parse(Edit, edit, f"edits.{index}") for index, edit in enumerate(body.edits)]
    if missing := await _missing(gateway, [edit.bundle for edit in edits if edit.bundle]):
        raise UsageError(f"{missing[0]} has not been uploaded")
    where, cause = await _scopes(gateway, query, body.where), EditCause(trigger=body.trigger)
    receipts = await gateway.with_timeout(gateway.supervisor.harness.edit_all(where, body.request, edits, cause))
    return [cast(EditResultJson, receipt.model_dump()) for receipt in receipts]


@router.route(routes.DECIDE)
async def decide(gateway: Gateway, body: requests.HarnessDecisionRequest, query: QueryString) -> EditResultJson:
    harness, where = gateway.supervisor.harness, await _scopes(gateway, query, body.where)
    if body.verdict in ("approve", "reject"):
        deciding = harness.decide(where, body.request, body.reference, body.verdict == "approve")
    else:
        deciding = harness.roll_back(where, body.request, body.reference, body.verdict == "force_back")
    return cast(EditResultJson, (await gateway.with_timeout(deciding)).model_dump())


# Bundles, which hold the files of skills


@router.route(routes.MISSING_BUNDLES)
async def missing_bundles(gateway: Gateway, body: requests.MissingBundlesRequest, _: QueryString) -> list[str]:
    return await _missing(gateway, body.keys)


async def _missing(gateway: Gateway, keys: list[str]) -> list[str]:
    stored = await map_concurrently(map(_checked_key, keys), gateway.store.exists)
    return [key for key, is_stored in zip(keys, stored, strict=True) if not is_stored]


@router.route(routes.UPLOAD_BUNDLE)
async def upload_bundle(gateway: Gateway, data: bytes, _: QueryString) -> responses.BundleKey:
    if sum(map(len, bundles.unpack(data).values())) > bundles.MAX_FOLDER_BYTES:
        raise UsageError(f"a skill's files can have {bundles.MAX_FOLDER_BYTES:,} bytes")
    await gateway.store.put(key := bundles.key(data), envelope.seal(data))
    return {"key": key}


@router.route(routes.DOWNLOAD_BUNDLE)
async def download_bundle(gateway: Gateway, _: None, query: QueryString) -> bytes:
    return await Blobs(gateway.store, "").read(_checked_key(query.text("key")))


def _checked_key(key: str) -> str:
    if not layout.BUNDLE_KEY.fullmatch(key):
        raise UsageError("that is not the key of a skill's files")
    return key
