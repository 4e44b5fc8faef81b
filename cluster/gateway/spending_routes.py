"""The routes for usage by person and for the daily limits on cost."""

from __future__ import annotations

from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.router import QueryString, Router
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol import requests, routes
from shoal.runtime.protocol.spending import DAYS_KEPT, DAYS_SHOWN, DailyLimitsResponse, DailyUsageResponse

router = Router()


@router.route(routes.DAILY_USAGE)
async def daily_usage(gateway: Gateway, _: None, query: QueryString) -> DailyUsageResponse:
    days = DAYS_SHOWN if (given := query.number("days")) is None else given
    if not 1 <= days <= DAYS_KEPT:
        raise UsageError(f"days must be from 1 to {DAYS_KEPT}")
    return {"usage": await gateway.with_timeout(gateway.supervisor.spending.usage(query.identity.only_owner, days))}


@router.route(routes.DAILY_LIMITS)
async def daily_limits(gateway: Gateway, _: None, query: QueryString) -> DailyLimitsResponse:
    return await gateway.with_timeout(gateway.supervisor.spending.limits(query.identity.only_owner))


@router.route(routes.SET_DAILY_LIMIT)
async def set_daily_limit(gateway: Gateway, body: requests.DailyLimitRequest, _: QueryString) -> DailyLimitsResponse:
    if (body.scope == "person") != (body.person is not None):
        raise UsageError('give a person if the scope is "person", and only then')
    spending = gateway.supervisor.spending
    await gateway.with_timeout(spending.set_limit(body.scope, body.person or "", body.dollars))
    return await gateway.with_timeout(spending.limits(None))
