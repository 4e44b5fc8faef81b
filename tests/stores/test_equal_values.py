"""An equal value is written once, and is still safe from garbage collection."""

import asyncio
import os
import time

import pytest

from shoal.runtime.storage import bucket, layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.store import open_store, prepare_store
from shoal.runtime.supervisor.cleanup import GRACE_SECONDS
from shoal.runtime.workspace.tree import write_tree
from tests.stores.fake_gcs import FakeGcs


@pytest.fixture
def gcs(variables, monkeypatch):
    with FakeGcs() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize("write", [lambda store: Blobs(store, "a").write(b"x"), lambda store: write_tree(store, {})])
async def test_a_new_value_costs_one_request_and_is_written_once_by_all_processes(gcs, write):
    first, second = open_store("gs://b"), open_store("gs://b")
    await asyncio.gather(*(write(first) for _ in range(5)))
    assert gcs.requests == ["PUT"]
    await asyncio.gather(*(write(second) for _ in range(5)))
    assert gcs.requests == ["PUT", "PUT", "HEAD"] and len(gcs.writes) == 1


async def test_an_equal_value_is_written_again_well_before_it_could_be_collected_or_if_it_is_cut_short(gcs):
    key = await Blobs(open_store("gs://b"), "a").write(b"x")
    whole = gcs.objects[key]
    gcs.written_at[key] -= GRACE_SECONDS / 4
    await Blobs(open_store("gs://b"), "a").write(b"x")
    gcs.objects[key] = whole[:-1]
    await Blobs(open_store("gs://b"), "a").write(b"x")
    assert gcs.writes == [key] * 3 and gcs.objects[key] == whole


async def test_a_process_trusts_another_ones_write_only_while_that_write_is_recent(gcs, monkeypatch):
    key, blobs = await Blobs(open_store("gs://b"), "a").write(b"x"), Blobs(open_store("gs://b"), "a")
    gcs.written_at[key] -= 300
    await blobs.write(b"x")
    monkeypatch.setattr(bucket, "RECENT_SECONDS", 200)
    await blobs.write(b"x")
    assert gcs.writes == [key] * 2


async def test_a_cached_value_is_replaced_only_by_a_different_one(gcs):
    first, second, key = open_store("gs://b"), open_store("gs://b"), layout.cached("0" * 64)
    for store, value in ((first, b"a"), (second, b"a"), (second, b"b"), (first, b"a")):
        await store.put(key, value)
    assert len(gcs.writes) == 3 and gcs.objects[key] == b"a"


async def test_deleting_goes_on_after_an_object_that_is_already_gone(gcs):
    store, keys = open_store("gs://b"), [f"k{number}" for number in range(30)]
    gcs.objects = dict.fromkeys(keys[1:], b"")
    await store.delete(keys)
    assert not gcs.objects


async def test_a_folder_keeps_an_equal_file_but_resets_its_age_and_repairs_a_damaged_one(tmp_path):
    blobs = Blobs(await prepare_store(tmp_path.as_uri()), "a")
    file = tmp_path / await blobs.write(b"x")
    inode, whole = file.stat().st_ino, file.read_bytes()
    os.utime(file, (0, 0))
    await blobs.write(b"x")
    assert file.stat().st_ino == inode and file.stat().st_mtime > time.time() - GRACE_SECONDS
    file.write_bytes(whole[:-1] + b"y")
    await blobs.write(b"x")
    assert file.read_bytes() == whole
