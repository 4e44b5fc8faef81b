"""The routes for probes and for Prometheus. Calling them does not keep an idle daemon alive."""

from __future__ import annotations

from aiohttp import web

from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import GATEWAY, QueryString, Router
from shoal.runtime.protocol import responses, routes

router = Router()
unversioned = web.RouteTableDef()
"""The routes at the paths where other programs expect them."""


@router.route(routes.HEALTH)
async def health(gateway: Gateway, _: None, __: QueryString) -> responses.HealthResponse:
    return await _check(gateway)


@unversioned.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    """This needs no token, so it leaves out the reason, which may name the store."""
    state = (await _check(request.app[GATEWAY]))["state"]
    return web.Response(status=200 if state == "ok" else 503, text=f"{state}\n")


@unversioned.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    from shoal.cluster.monitoring import prometheus  # most daemons are never scraped

    monitor = request.app[GATEWAY].monitor
    text = prometheus.render(await monitor.read(with_nodes=True), monitor.totals.counts, monitor.started_at)
    return web.Response(body=text, headers={"content-type": prometheus.CONTENT_TYPE})


async def _check(gateway: Gateway) -> responses.HealthResponse:
    if gateway.closing.done():
        return {"state": "stopping", "reason": "the daemon is stopping"}
    return (await gateway.monitor.read()).health
