"""Check that a store allows every operation that Shoal needs, and that it supports fencing."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator

from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.storage import layout
from shoal.runtime.storage.bucket_client import RequestFailed
from shoal.runtime.storage.clouds import CLOUDS, Permissions
from shoal.runtime.storage.interface import Store

_FOLDER = Permissions("", "", "", "", None)


async def check_permissions(store: Store, url: str) -> None:
    """Raise UsageError, naming the permission, if an operation fails. Raises StoreUnavailable if nothing works."""
    cloud = CLOUDS.get(url.partition(":")[0])
    needed = cloud.permissions if cloud else _FOLDER
    probe = layout.temporary(secrets.token_hex(8))

    @contextlib.contextmanager
    def step(action: str, permission: str) -> Iterator[None]:
        try:
            yield
        except RequestFailed as error:
            raise UsageError(
                f"cannot {action} the store {url} ({error.reason}); check that its credentials allow {permission}"
            ) from None

    try:
        is_created = await store.create(probe, b"first")
    except RequestFailed as error:
        if error.is_denied:
            otherwise = f"otherwise check the bucket's name, and that they allow {needed.create}"
            raise StoreUnavailable(f"{error.reason}; {error.advice}; {otherwise}") from None
        raise
    try:
        with step("read from", needed.read):
            await store.get(probe)
        with step("replace an object in", needed.overwrite or needed.create):
            is_replaced = await store.create(probe, b"second") or await store.get(probe) != b"first"
        # Some S3-compatible servers accept the condition and ignore it. Two owners could then both write to one log.
        if is_replaced or not is_created:
            raise UsageError(
                f"the store {url} does not honour create-if-absent (If-None-Match); upgrade it, or use another"
            )
        with step("list", needed.list):
            await store.keys(layout.TEMPORARY)
        with step("tell that an object is absent from", needed.list):  # without it, S3 denies the read
            await store.get(f"{probe}-absent")
        if needed.overwrite:
            with step("replace an object in", needed.overwrite):
                await store.put(probe, b"third")
    except UsageError:
        with contextlib.suppress(StoreUnavailable):
            await store.delete([probe])
        raise
    with step("delete from", needed.delete):
        await store.delete([probe])
