"""Send requests to a bucket through obstore, with credentials that may change between requests."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import obstore.store
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import ObjectStore

from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import clouds
from shoal.runtime.storage.bucket_access import AccessCache, BucketAccess, FetchAccess
from shoal.runtime.storage.credential_lookup import find_access
from shoal.runtime.storage.error_text import describe_request_error

T = TypeVar("T")

REOPEN_SECONDS = 30.0
"""If obstore finds the credentials and requests fail, it is opened again this often, so that it rereads its files."""


class RequestFailed(StoreUnavailable):
    def __init__(self, error: Exception, access: BucketAccess) -> None:
        self.reason = describe_request_error(error, (access.credentials or {}).values())
        self.is_denied = isinstance(error, PermissionDeniedError | UnauthenticatedError)
        self.may_be_credentials = self.is_denied or access.may_have_expired
        self.advice = access.advice
        super().__init__(f"{self.reason}; {self.advice}" if self.may_be_credentials else self.reason)


class BucketClient:
    def __init__(self, url: str, fetch: FetchAccess, first: BucketAccess | None) -> None:
        """`first` is used until the store refuses it. Every other access comes from `fetch`."""
        self._url = url
        self._cache = AccessCache(fetch, first)
        self._open: tuple[BucketAccess, ObjectStore] | None = None
        self._opened_at = 0.0

    @classmethod
    def for_this_process(cls, url: str, fetch: FetchAccess | None) -> BucketClient:
        """Begin with the keys in this process's variables, if it has any. Without `fetch`, it finds its own."""
        own = None
        with contextlib.suppress(StoreUnavailable):  # `fetch` reports what is wrong, if it has no better variables
            own = clouds.access_in(os.environ, clouds.cloud_of(url))
        return cls(url, fetch or (lambda _: asyncio.to_thread(find_access, url, os.environ)), own)

    async def send(self, request: Callable[[ObjectStore], Awaitable[T]]) -> T:
        """Make a request. If it fails and there are newer credentials, repeat it once with those."""
        access = await self._cache.get()
        try:
            return await self._send_with(access, request)
        except RequestFailed as error:
            if access.credentials is None and time.monotonic() - self._opened_at > REOPEN_SECONDS:
                self._open = None
            newer = await self._cache.get(access) if error.may_be_credentials else access
            if newer.credentials == access.credentials:
                raise
        return await self._send_with(newer, request)

    async def _send_with(self, access: BucketAccess, request: Callable[[ObjectStore], Awaitable[T]]) -> T:
        if self._open is None or self._open[0].credentials != access.credentials:
            self._open, self._opened_at = (access, _open_bucket(self._url, access)), time.monotonic()
        with _as_request_failed(access):
            return await request(self._open[1])


def download(url: str, key: str) -> Iterator[bytes]:
    """Yield an object in blocks, without an event loop. Raises KeyError if it does not exist."""
    access = find_access(url, os.environ)
    objects = _open_bucket(url, access)
    with _as_request_failed(access), contextlib.suppress(FileNotFoundError):
        yield from map(bytes, objects.get(key).stream())
        return
    raise KeyError(key)


def _open_bucket(url: str, access: BucketAccess) -> ObjectStore:
    """obstore's own credential adapters are not used. They import the vendor's library into every process."""
    cloud = clouds.cloud_of(url)
    address: Any = access.address | cloud.address(os.environ)  # a node may reach the store by another endpoint
    client: Any = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "600s"}
    endpoint = address.get("endpoint") or address.get("base_url") or "https://"
    if not endpoint.lower().startswith(("http://", "https://")):  # obstore would panic
        raise StoreUnavailable("its endpoint must begin with https:// or http://")
    if endpoint.lower().startswith("http://"):
        client["allow_http"] = True
    if certificates := clouds.certificates_in(os.environ, cloud) or access.certificates:
        client["root_certificate"] = certificates
    # Retry only briefly here, because RetryingStore keeps trying and reports why it is waiting.
    backoff = {"init_backoff": timedelta(seconds=cloud.first_retry_seconds)}
    retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10), "backoff": backoff}
    credentials = access.credentials
    provider: Any = credentials and (lambda: credentials | {"expires_at": None})
    try:
        with _as_request_failed(access):
            return obstore.store.from_url(
                url, config=address, client_options=client, retry_config=retries, credential_provider=provider
            )
    except ValueError as error:
        raise RequestFailed(error, access) from None


@contextlib.contextmanager
def _as_request_failed(access: BucketAccess) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise RequestFailed(error, access) from None  # the original may quote a secret
