"""Find out who sends each request, and refuse it unless its route is open to that caller."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from shoal.cluster.gateway.router import GATEWAY, IDENTITY, QueryString
from shoal.runtime.config import settings
from shoal.runtime.config.user_name import account_name
from shoal.runtime.errors import Forbidden, TokenRefused
from shoal.runtime.protocol.identity import ANONYMOUS, USER_HEADER, Access, Identity

MONITORING_ACCESS: dict[str, Access] = {"/healthz": "public", "/metrics": "metrics"}
"""The paths outside `/v1/`, which `routes.py` does not declare."""


def access_control(declared: Mapping[Handler, Access], cluster_token: str | None) -> Middleware:
    """`cluster_token` is None for the Unix socket. A handler that is not in `declared` is for administrators."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        access = declared.get(request.match_info.handler) or MONITORING_ACCESS.get(request.path, "admin")
        if access != "public":
            identity = request[IDENTITY] = _identify(request, cluster_token)
            await _authorize(request, identity, access)
        return await handler(request)

    return check


def _identify(request: web.Request, cluster_token: str | None) -> Identity:
    if cluster_token is None:
        return Identity(_stated_name(request) or account_name(), is_local=True)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    token = given if scheme.lower() == "bearer" else ""
    if token and hmac.compare_digest(token.encode(errors="replace"), cluster_token.encode()):
        return Identity(_stated_name(request) or ANONYMOUS)
    raise TokenRefused(
        "the gateway refused the token; set SHOAL_TOKEN to one that an administrator made with `shoal token create`, "
        "or to the content of the head's cluster-token"
    )


def _stated_name(request: web.Request) -> str:
    name: str = settings.checked("user", unquote(request.headers.get(USER_HEADER, "")))
    return name


async def _authorize(request: web.Request, identity: Identity, access: Access) -> None:
    if not identity.may_call(access):
        if identity.kind == "metrics":
            raise Forbidden("this token can only read /metrics")
        raise Forbidden(f"only an administrator may do that, and this is the token of the person {identity.name}")
    if identity.kind == "person":
        query = QueryString(request.query, identity)
        if reference := query.agent if access == "owner" else query.text("agent"):
            await request.app[GATEWAY].check_access(identity, reference)
