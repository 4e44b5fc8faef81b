"""Open a store by its URL."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import unquote, urlsplit

from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.storage import envelope, layout
from shoal.runtime.storage.bucket import BucketStore
from shoal.runtime.storage.bucket_access import FetchAccess
from shoal.runtime.storage.bucket_client import BucketClient
from shoal.runtime.storage.clouds import CLOUDS
from shoal.runtime.storage.folder import FolderStore
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.permission_check import check_permissions


def open_store(url: str, fetch_access: FetchAccess | None = None, *, uses_reserve: bool = False) -> Store:
    """Open an existing store. With `uses_reserve`, writes to a folder on a full disk may use its reserved space.

    A bucket gets its credentials from `fetch_access`, unless this process has keys that work.
    """
    scheme = urlsplit(url).scheme
    if scheme == "file":
        return FolderStore(_folder(url), uses_reserve)
    if scheme in CLOUDS:
        return BucketStore(BucketClient.for_this_process(url, fetch_access))
    raise UsageError(
        f"the store {url} is of no known kind; set SHOAL_STORE to a folder, or an s3://, gs:// or az:// URL"
    )


def _folder(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


async def prepare_store(url: str, fetch_access: FetchAccess | None = None) -> Store:
    """Open a store, creating it if it is new. Check that it allows every operation and that it supports fencing."""
    try:
        if url.startswith("file:"):
            FolderStore.initialise(_folder(url))
        store = open_store(url, fetch_access, uses_reserve=True)
        await check_permissions(store, url)
        await store.create(layout.MARKER, envelope.seal(b""))
        envelope.unseal(layout.MARKER, await store.get(layout.MARKER))
    except (OSError, StoreUnavailable) as error:
        raise UsageError(f"cannot write to the store {url} ({error}); fix that, or set SHOAL_STORE") from None
    return open_store(url, fetch_access)
