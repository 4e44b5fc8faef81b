"""Sending requests to a provider."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping

import httpx

from shoal.runtime.models import connections
from shoal.runtime.models.dialects import DIALECTS
from shoal.runtime.models.failures import (
    CallFailed,
    Throttled,
    Transient,
    classify,
    explain,
)
from shoal.runtime.models.rates import rate_hints
from shoal.runtime.models.replies import ReplyBuilder
from shoal.runtime.models.sse import EventSplitter
from shoal.runtime.models.types import Peek, RateHints, Reply, Request

MAX_REPLY_SECONDS = 3600
MAX_IDLE_CONNECTIONS = 1024

_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


class HttpModel:
    """Calls providers with one swarm's keys, through the proxies and certificates that its user has."""

    def __init__(self, keys: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self._keys = keys
        self._environment = environment
        # One connection to a transport: httpx's own pool slows with the square of its size.
        self._idle: dict[str, list[httpx.AsyncHTTPTransport]] = {}

    async def attempt(self, request: Request, on_chunk: Callable[[Peek], None] | None = None) -> Reply:
        """One try. Raises CallFailed, worded for the user."""
        model = request.model
        try:
            return await self._exchange(request, on_chunk)
        except CallFailed as failure:
            explain(failure, model.name, model.base_url, self._keys.get(model.base_url), model.key_source)
            raise failure from None

    async def close(self) -> None:
        while self._idle:
            for transport in self._idle.popitem()[1]:
                await transport.aclose()

    async def _exchange(self, request: Request, on_chunk: Callable[[Peek], None] | None) -> Reply:
        post, base_url = self._post(request), request.model.base_url
        idle = self._idle.setdefault(base_url, [])
        transport = idle.pop() if idle else connections.connect(post.url, self._environment)
        accepted, rate = False, RateHints()
        try:
            async with asyncio.timeout(MAX_REPLY_SECONDS):
                response = await transport.handle_async_request(post)
                try:
                    headers = dict(response.headers.items())
                    rate = rate_hints(headers, request.model.quirks.counts_requests_daily)
                    if response.status_code != 200:
                        raise classify(response.status_code, await connections.json_or_text(response), headers)
                    if "html" in headers.get("content-type", ""):
                        raise classify(200, "the server sent a web page")
                    accepted = True
                    return await _read_reply(response, request, rate, on_chunk)
                finally:
                    await response.aclose()
        except (CallFailed, httpx.HTTPError, TimeoutError) as error:
            failure = error if isinstance(error, CallFailed) else connections.network_failure(error)
            failure.may_have_cost |= accepted
            if isinstance(failure, Throttled):
                failure.rate = rate
            raise failure from None
        finally:
            if self._idle.get(base_url) is idle and len(idle) < MAX_IDLE_CONNECTIONS:
                idle.append(transport)
            else:
                await transport.aclose()

    def _post(self, request: Request) -> httpx.Request:
        base_url, quirks = request.model.base_url, request.model.quirks
        headers = connections.headers_for(quirks, self._keys.get(base_url))
        if quirks.affinity_header and request.cache_key:
            headers[quirks.affinity_header] = request.cache_key
        url = connections.address(base_url, DIALECTS[quirks.dialect].path)
        extensions = {"timeout": connections.TIMEOUTS}
        return httpx.Request("POST", url, headers=headers, content=request.body, extensions=extensions)


async def _read_reply(
    response: httpx.Response, request: Request, rate: RateHints, on_chunk: Callable[[Peek], None] | None
) -> Reply:
    streamed = "json" not in response.headers.get("content-type", "")
    builder, splitter = DIALECTS[request.model.quirks.dialect].builder(request), EventSplitter()
    whole, size = bytearray(), 0
    async for chunk in response.aiter_bytes():
        connections.check_size(size := size + len(chunk))
        if streamed:
            _feed(builder, splitter.feed(chunk))
            if on_chunk:
                on_chunk(builder.peek)
        else:
            whole += chunk
    _feed(builder, splitter.feed(b"\n\n") if streamed else [bytes(whole)])
    try:
        return builder.finish(rate)
    except _MALFORMED as error:
        raise _malformed(error) from None


def _feed(builder: ReplyBuilder, events: list[bytes]) -> None:
    try:
        for data in events:
            if data.strip() not in (b"", b"[DONE]"):
                event = json.loads(data.decode(errors="replace"))
                for each in event if isinstance(event, list) else (event,):  # Google wraps an error in a list
                    if isinstance(each, dict):
                        builder.feed(each)
    except _MALFORMED as error:
        raise _malformed(error) from None


def _malformed(error: Exception) -> Transient:
    return Transient(f"the reply is malformed: {type(error).__name__}")
