"""Build the gateway's aiohttp application from its route modules."""

from __future__ import annotations

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from shoal.cluster.gateway import (
    autonomy_routes,
    change_routes,
    daemon_routes,
    harness_routes,
    job_routes,
    monitoring_routes,
    spending_routes,
    start_routes,
    steering_routes,
    store_routes,
    stream_routes,
    token_routes,
    view_routes,
)
from shoal.cluster.gateway.access import access_control
from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import GATEWAY
from shoal.runtime.errors import Forbidden, ShoalError, TokenRefused, UnknownAgent, UsageError, to_wire

logger = logging.getLogger(__name__)

MAX_UPLOAD_BYTES = 2**31
STATUSES = {TokenRefused: 401, Forbidden: 403, UnknownAgent: 404, UsageError: 400}
ROUTERS = (
    daemon_routes.router,
    monitoring_routes.router,
    token_routes.router,
    store_routes.router,
    start_routes.router,
    steering_routes.router,
    view_routes.router,
    spending_routes.router,
    job_routes.router,
    change_routes.router,
    stream_routes.router,
    autonomy_routes.router,
    harness_routes.router,
)


def application(gateway: Gateway, cluster_token: str | None) -> web.Application:
    """Pass the cluster's token for the TCP listener, and None for the Unix socket."""
    access = {handler: level for router in ROUTERS for handler, level in router.access.items()}
    middlewares = [_errors_as_json, access_control(access, cluster_token)]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_UPLOAD_BYTES)
    app[GATEWAY] = gateway
    for router in ROUTERS:
        app.add_routes(router.routes)
    app.add_routes(monitoring_routes.unversioned)
    return app


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        if not isinstance(error, ShoalError):
            logger.error("%s failed", request.path, exc_info=error)
        status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
        return web.json_response({"error": to_wire(error)}, status=status)
