"""The routes for maps over a user's own items."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from shoal.cluster.gateway import Gateway


def routes(gateway: Gateway) -> list[web.RouteDef]:
    return []
