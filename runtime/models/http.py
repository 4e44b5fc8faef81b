"""Sending requests to a provider, with retries."""

from __future__ import annotations

import asyncio
import functools
import json
import random
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any

import httpx

import shoal
from shoal.runtime.errors import ModelError
from shoal.runtime.models.chat_stream import ReplyBuilder
from shoal.runtime.models.failures import KeyRefused, NoConnection, Throttled, Transient, classify
from shoal.runtime.models.sse import EventSplitter
from shoal.runtime.models.types import Reply, Request

TIMEOUTS = {"connect": 10.0, "read": 300.0, "write": 60.0, "pool": 10.0}
MAX_REPLY_SECONDS = 3600
MAX_REPLY_BYTES = 64 * 2**20
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0
LONGEST_RETRY_AFTER_SECONDS = 300.0
ATTEMPTS_AT_FIRST_CONTACT = 3
ATTEMPTS: dict[type[Transient], int] = {Transient: 6, NoConnection: 25, Throttled: 60}


class HttpModel:
    """Calls providers with one swarm's keys, through the proxies and certificates that its user has."""

    def __init__(self, keys: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self._keys = keys
        self._environment = environment
        # One connection to a transport: httpx's own pool slows with the square of its size.
        self._idle: dict[str, list[httpx.AsyncHTTPTransport]] = {}

    async def complete(self, request: Request, *, patient: bool) -> Reply:
        attempt = 0
        while True:
            attempt += 1
            try:
                return await self._attempt(request)
            except Transient as failure:
                hasty = isinstance(failure, NoConnection) and not patient
                if attempt >= (ATTEMPTS_AT_FIRST_CONTACT if hasty else ATTEMPTS[type(failure)]):
                    raise self._explained(request, failure, attempt) from None
                backoff = min(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1), LONGEST_PAUSE_SECONDS)
                asked = min(failure.retry_after or 0, LONGEST_RETRY_AFTER_SECONDS)
                await asyncio.sleep(max(asked * random.uniform(1, 1.5), backoff * random.uniform(0.5, 1)))
            except ModelError as failure:
                raise self._explained(request, failure, attempt) from None

    async def close(self) -> None:
        while self._idle:
            for transport in self._idle.popitem()[1]:
                await transport.aclose()

    def _explained(self, request: Request, failure: ModelError, attempts: int) -> ModelError:
        model = request.model
        key = self._keys.get(model.base_url)
        said = str(failure).replace(key, "[key]") if key and len(key) >= 8 else str(failure)
        if isinstance(failure, KeyRefused):
            return ModelError(f"{model.base_url} refused the key ({said}); check {model.key_source or 'SHOAL_API_KEY'}")
        if isinstance(failure, NoConnection):
            return ModelError(
                f"cannot reach {model.base_url} ({said}); check that the server is up, and SHOAL_BASE_URL"
            )
        if isinstance(failure, Transient):
            return ModelError(f"{model.name} failed {attempts} times in a row ({said}); try again later")
        return type(failure)(f"{model.name}: {said}")

    async def _attempt(self, request: Request) -> Reply:
        base_url = request.model.base_url
        idle = self._idle.setdefault(base_url, [])
        transport = idle.pop() if idle else self._connect(base_url)
        try:
            async with asyncio.timeout(MAX_REPLY_SECONDS):
                response = await transport.handle_async_request(self._post(request))
                try:
                    return await _read_reply(response, len(request.body))
                finally:
                    await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise NoConnection(str(error) or "timed out") from None
        except (httpx.HTTPError, TimeoutError) as error:
            raise Transient(str(error) or type(error).__name__) from None
        finally:
            idle.append(transport)

    def _post(self, request: Request) -> httpx.Request:
        headers = {"content-type": "application/json", "user-agent": f"shoal/{shoal.__version__}"}
        if key := self._keys.get(request.model.base_url):
            headers["authorization"] = f"Bearer {key}"
        url = _endpoint(request.model.base_url)
        return httpx.Request("POST", url, headers=headers, content=request.body, extensions={"timeout": TIMEOUTS})

    def _connect(self, base_url: str) -> httpx.AsyncHTTPTransport:
        url = _endpoint(base_url)
        proxies = {name[:-6].lower(): v for name, v in self._environment.items() if name.lower().endswith("_proxy")}
        direct = url.host in ("localhost", "127.0.0.1", "::1") or _bypasses(url.host, proxies)
        proxy = None if direct else proxies.get(url.scheme) or proxies.get("all") or None
        try:
            context = _certificates(url.scheme == "https", self._environment.get("SSL_CERT_FILE"))
            return httpx.AsyncHTTPTransport(verify=context, proxy=proxy, trust_env=False)
        except (OSError, ValueError, ImportError) as error:
            raise ModelError(f"cannot use the proxy or SSL_CERT_FILE in the environment: {error}") from None


def _bypasses(host: str, proxies: dict[str, str]) -> bool:
    return bool(urllib.request.proxy_bypass_environment(host, proxies))  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=64)
def _endpoint(base_url: str) -> httpx.URL:
    return httpx.URL(f"{base_url}/chat/completions")


@functools.lru_cache(maxsize=8)
def _certificates(needed: bool, file: str | None) -> ssl.SSLContext:
    if not needed:  # loading the authorities takes 30 ms
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context(cafile=file) if file else httpx.create_ssl_context(trust_env=False)


async def _read_reply(response: httpx.Response, request_bytes: int) -> Reply:
    streamed = response.status_code == 200 and "json" not in response.headers.get("content-type", "")
    builder, splitter = ReplyBuilder(request_bytes), EventSplitter()
    whole, size = bytearray(), 0
    try:
        async for chunk in response.aiter_bytes():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise ModelError(f"the reply is over {MAX_REPLY_BYTES:,} bytes")
            if streamed:
                _feed(builder, splitter.feed(chunk))
            else:
                whole += chunk
        if response.status_code != 200:
            raise classify(response.status_code, _json_or_text(whole), response.headers)
        if "html" in response.headers.get("content-type", ""):
            raise classify(200, "the server sent a web page")
        _feed(builder, splitter.feed(b"\n\n") if streamed else [bytes(whole)])
        return builder.finish()
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise Transient(f"the reply is malformed: {type(error).__name__}") from None


def _feed(builder: ReplyBuilder, events: list[bytes]) -> None:
    for data in events:
        if data.strip() not in (b"", b"[DONE]"):
            builder.feed(json.loads(data.decode(errors="replace")))


def _json_or_text(data: bytearray) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        return data[:4000].decode(errors="replace")
