"""Connect the typed routes of `runtime/protocol/routes.py` to aiohttp."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

from aiohttp import typedefs, web
from pydantic import TypeAdapter, ValidationError

from shoal.cluster.gateway.gateway import Gateway
from shoal.runtime.base.tasks import cancel, wait_for_first
from shoal.runtime.errors import Forbidden, ShoalError, UsageError, describe_invalid, to_wire
from shoal.runtime.protocol.identity import Access, Identity
from shoal.runtime.protocol.requests import Body
from shoal.runtime.protocol.routes import RequestT, ResponseT, Route, StreamRoute
from shoal.runtime.storage import layout

ItemT = TypeVar("ItemT", bound=Mapping[str, object])

GATEWAY = web.AppKey("gateway", Gateway)


class QueryString:
    """A request's query parameters, whose names `routes.Query` lists, and who sent it."""

    def __init__(self, parameters: Mapping[str, str], identity: Identity) -> None:
        self.identity = identity
        self._parameters = parameters

    def text(self, name: str) -> str:
        return self._parameters.get(name, "")

    def number(self, name: str) -> int | None:
        text = self._parameters.get(name)
        if text is not None and not text.isdecimal():
            raise UsageError(f"{name} must be a whole number")
        return None if text is None else int(text)

    @property
    def agent(self) -> str:
        """The path or id of an agent, for a route that needs one."""
        if not self.text("agent"):
            raise UsageError("name an agent by its path or id; `shoal ls` lists them")
        return self.text("agent")


QUERY = web.RequestKey("query", QueryString)

Handler = Callable[[Gateway, RequestT, QueryString], Awaitable[ResponseT]]
StreamHandler = Callable[[Gateway, QueryString], Awaitable[AsyncGenerator[ItemT, None]]]
"""An error that it raises is an error response. One that its iterator raises is the stream's last item."""


class Router:
    """Collects one module's handlers."""

    def __init__(self) -> None:
        self.routes: list[web.RouteDef] = []
        self.access: dict[typedefs.Handler, Access] = {}

    def route(self, route: Route[RequestT, ResponseT]) -> Callable[[Handler[RequestT, ResponseT]], None]:
        def add(handler: Handler[RequestT, ResponseT]) -> None:
            async def serve(request: web.Request) -> web.Response:
                body = await _read_body(request, route.body_type)
                if person := request[QUERY].identity.only_owner:
                    await _check_blobs(request, person, route.body_type, body)
                response = await handler(request.app[GATEWAY], body, request[QUERY])
                return web.Response(body=response) if isinstance(response, bytes) else web.json_response(response)

            self.routes.append(web.route(route.method, f"/v1/{route.path}", serve))
            self.access[serve] = route.access

        return add

    def stream(self, route: StreamRoute[ItemT]) -> Callable[[StreamHandler[ItemT]], None]:
        def add(handler: StreamHandler[ItemT]) -> None:
            async def serve(request: web.Request) -> web.StreamResponse:
                gateway = request.app[GATEWAY]
                items = await handler(gateway, request[QUERY])
                return await _send_events(request, items, gateway.closing)

            self.routes.append(web.get(f"/v1/{route.path}", serve))
            self.access[serve] = route.access

        return add


@functools.cache
def _adapter(body_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(body_type)


async def _read_body(request: web.Request, body_type: type) -> Any:
    if body_type is type(None):
        return None
    data = await request.read()
    if body_type is bytes:
        return data
    try:
        # Python's parser is used because an environment may hold bytes that are not UTF-8, as lone surrogates.
        body = _adapter(body_type).validate_python(json.loads(data))
    except ValidationError as error:
        raise UsageError(describe_invalid(error)) from None
    except (ValueError, RecursionError):
        raise UsageError("the request's body is not JSON") from None
    try:
        _adapter(body_type).dump_json(body, exclude={"caller"})
    except ValueError:
        raise UsageError("the request holds text that is not valid Unicode, or is nested too deeply") from None
    return body


async def _check_blobs(request: web.Request, person: str, body_type: type, body: object) -> None:
    """Raise Forbidden if the query or the body names a blob of another user's swarm, or uploads one to it."""
    texts = list(request.query.values())
    if isinstance(body, Body):
        texts.append(_adapter(body_type).dump_json(body, exclude={"caller"}).decode())
    swarms = {*layout.BLOB_SWARM.findall(" ".join(texts)), *request.query.getall("swarm", ())}
    if swarms and await request.app[GATEWAY].supervisor.view_service.has_other_owner(swarms, person):
        raise Forbidden("the request names a stored value of another user's swarm")


async def _send_events(
    request: web.Request, items: AsyncGenerator[Mapping[str, object], None], closing: asyncio.Future[str]
) -> web.StreamResponse:
    """Send each item as a server-sent event, and then an `end` or an `error`. A client that gets neither may retry."""
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    try:
        await response.prepare(request)
    except ConnectionError:  # the client has gone already
        return response

    async def send(item: Mapping[str, object]) -> None:
        await response.write(f"data: {json.dumps(item)}\n\n".encode())

    async def send_all() -> None:
        async with contextlib.aclosing(items):
            async for item in items:
                await send(item)

    sending = asyncio.create_task(send_all())
    with contextlib.suppress(ConnectionError):
        try:
            await wait_for_first(sending, closing)
        finally:
            await cancel(sending)
        error = ShoalError(closing.result()) if sending.cancelled() else sending.exception()
        await send({"kind": "error", **to_wire(error)} if isinstance(error, Exception) else {"kind": "end"})
    return response
