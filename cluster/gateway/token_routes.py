"""The routes that create, list and revoke personal tokens."""

from __future__ import annotations

import logging

from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.cluster.gateway.token_store import TokenRecord
from shoal.runtime.protocol import requests, responses, routes

logger = logging.getLogger(__name__)

router = Router()


def _listing(record: TokenRecord) -> responses.TokenListing:
    return {"id": record.id, "name": record.name, "kind": record.kind, "created_at": record.created_at}


@router.route(routes.CREATE_TOKEN)
async def create(gateway: Gateway, body: requests.CreateTokenRequest, query: QueryString) -> responses.TokenListing:
    record = await gateway.tokens.create(body.hash, body.name, body.kind)
    logger.info("%s created the %s token %s for %s", query.identity.name, record.kind, record.id, record.name)
    return _listing(record)


@router.route(routes.LIST_TOKENS)
async def list_tokens(gateway: Gateway, _: None, __: QueryString) -> list[responses.TokenListing]:
    return list(map(_listing, gateway.tokens.records))


@router.route(routes.REVOKE_TOKEN)
async def revoke(gateway: Gateway, _: None, query: QueryString) -> responses.RevokedTokens:
    """The daemon also forgets the keys of anyone who has no token left, which pauses that user's swarms."""
    records = gateway.tokens.refuse(query.text("id"))
    for record in records:
        logger.info("%s revoked the token %s of %s", query.identity.name, record.id, record.name)
        gateway.disconnect(record.name)
    await gateway.tokens.delete(records)
    users = {record.name for record in records if record.kind != "metrics"}
    paused = []
    for user in users - {record.name for record in gateway.tokens.records}:
        paused += await gateway.forget_credentials_of(user)
    return {"revoked": list(map(_listing, records)), "paused": paused}
