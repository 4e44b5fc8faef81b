"""Find out who sends each request, and refuse it unless its route is open to that caller."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Mapping
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import GATEWAY, QUERY, QueryString
from shoal.runtime.config import settings
from shoal.runtime.config.user_name import account_name
from shoal.runtime.errors import Forbidden, TokenRefused, UnknownAgent
from shoal.runtime.protocol.identity import ANONYMOUS, USER_HEADER, Access, Identity
from shoal.runtime.storage import layout

MONITORING_ACCESS: dict[str, Access] = {"/healthz": "public", "/metrics": "metrics"}
"""The paths outside `/v1/`, which `routes.py` does not declare."""


def access_control(declared: Mapping[Handler, Access], cluster_token: str | None) -> Middleware:
    """`cluster_token` is None for the Unix socket. A handler that is not in `declared` is for administrators."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        access = declared.get(request.match_info.handler) or MONITORING_ACCESS.get(request.path, "admin")
        if access == "public":
            return await handler(request)
        if cluster_token is None:
            local = Identity(_stated_name(request) or account_name(), is_local=True)
            return await _serve(request, handler, local, access)
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        token = given if scheme.lower() == "bearer" else ""
        if token and hmac.compare_digest(token.encode(errors="replace"), cluster_token.encode()):
            return await _serve(request, handler, Identity(_stated_name(request) or ANONYMOUS), access)
        return await _serve_with_personal_token(request, handler, token, access)

    return check


def _stated_name(request: web.Request) -> str:
    name: str = settings.checked("user", unquote(request.headers.get(USER_HEADER, "")))
    return name


async def _serve_with_personal_token(
    request: web.Request, handler: Handler, token: str, access: Access
) -> web.StreamResponse:
    """Keep the request's connection at hand, so that revoking the token can cut it off."""
    gateway, task = request.app[GATEWAY], asyncio.current_task()
    if (identity := gateway.tokens.identify(token)) is None:
        problem = "refused the token, which is wrong or has been revoked" if token else "needs a token, and got none"
        raise TokenRefused(
            f"the gateway {problem}; set SHOAL_TOKEN to one that an administrator made with `shoal token create`, "
            "or to the content of the head's cluster-token"
        )
    if task is None or request.transport is None:
        raise ConnectionResetError
    gateway.connections[task] = identity.name, request.transport
    try:
        return await _serve(request, handler, identity, access)
    finally:
        del gateway.connections[task]


async def _serve(request: web.Request, handler: Handler, identity: Identity, access: Access) -> web.StreamResponse:
    if not identity.may_call(access):
        if identity.kind == "metrics":
            raise Forbidden("this token can only read /metrics")
        raise Forbidden(f"only an administrator may do that, and the token of {identity.name} is a person's")
    query = QueryString(request.query, identity)
    if identity.kind == "person" and (access == "owner" or query.text("agent")):
        reference = await own_reference(request.app[GATEWAY], identity, query.agent)
        query = QueryString({**request.query, "agent": reference}, identity)
    request[QUERY] = query
    return await handler(request)


async def own_reference(gateway: Gateway, identity: Identity, reference: str) -> str:
    """Raise UnknownAgent if the caller may not see this agent. Otherwise return a reference that is safe to use later.

    For a person that is an id, because a name may pass to another user's swarm while the request is being served.
    """
    if identity.is_admin:
        return reference
    swarm = await gateway.with_timeout(gateway.supervisor.view_service.own_swarm(reference, identity.name))
    if "/" not in reference:
        return reference if layout.swarm_of(reference) == swarm else swarm
    agent = await gateway.find(reference)
    if layout.swarm_of(agent.id) != swarm:
        raise UnknownAgent(f"there is no agent {reference[:200]!r}; `shoal ls` lists them")
    return agent.id
