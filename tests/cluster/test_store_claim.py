"""Which daemons may start on a store, on a virtual clock. test_recovery.py tries it with real ones."""

import asyncio
import shutil

import pytest

from shoal.cluster.store_claim import ANSWER_SECONDS, POLL_SECONDS, StoreInUse, claim_store
from shoal.runtime.base.waits import Waits
from shoal.runtime.config.home import Home
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import layout
from tests.simulation import clock
from tests.support.memory_store import MemoryStore


def on_virtual_clock(test):
    def run(tmp_path):
        clock.run(lambda: test(tmp_path))

    return run


class Daemon:
    """A daemon's claim on the store. After `crash`, none of its operations reach the store."""

    def __init__(self, store, path, take_over=False):
        self._store, self._crashed = store, False
        Home(path).create()
        self._claim = claim_store(self, Home(path), Waits(), take_over=take_over)

    def __getattr__(self, operation):
        if self._crashed:
            raise StoreUnavailable("it has crashed")
        return getattr(self._store, operation)

    async def start(self):
        began = asyncio.get_running_loop().time()
        await self._claim.__aenter__()
        self.waited = asyncio.get_running_loop().time() - began
        return self

    async def stop(self):
        await self._claim.__aexit__(None, None, None)

    def crash(self):
        self._crashed = True


@on_virtual_clock
async def test_a_running_daemon_is_named_and_writes_only_to_answer(tmp_path):
    store = MemoryStore()
    await Daemon(store, tmp_path / "first").start()
    await asyncio.sleep(3600)
    assert store.writes == 1
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    for name in ("second", "copy"):
        with pytest.raises(StoreInUse, match=f"{tmp_path / 'first'} on "):
            await asyncio.wait_for(Daemon(store, tmp_path / name).start(), POLL_SECONDS + 0.5)


@on_virtual_clock
async def test_the_same_path_on_another_machine_is_another_home(tmp_path):
    store = MemoryStore()
    await Daemon(store, tmp_path).start()
    Home(tmp_path).daemon_id.write_text("the id on that machine")
    with pytest.raises(StoreInUse):
        await Daemon(store, tmp_path).start()


@on_virtual_clock
async def test_only_another_home_waits_and_only_after_a_crash(tmp_path):
    store = MemoryStore()
    (await Daemon(store, tmp_path / "first").start()).crash()
    restarted = await Daemon(store, tmp_path / "first").start()
    restarted.crash()
    replacement = await Daemon(store, tmp_path / "second").start()
    with pytest.raises(StoreInUse, match="second on "):
        await Daemon(store, tmp_path / "first").start()
    await replacement.stop()
    assert not store.objects
    after_a_stop = await Daemon(store, tmp_path / "third").start()
    assert (restarted.waited, replacement.waited, after_a_stop.waited) == (0, ANSWER_SECONDS, 0)


@on_virtual_clock
async def test_of_two_replacements_only_one_starts(tmp_path):
    store = MemoryStore()
    (await Daemon(store, tmp_path / "dead").start()).crash()
    earlier = asyncio.create_task(Daemon(store, tmp_path / "earlier").start())
    await asyncio.sleep(1)
    with pytest.raises(StoreInUse, match="earlier on "):
        await Daemon(store, tmp_path / "later").start()
    await earlier


@on_virtual_clock
async def test_a_daemon_that_took_over_stays_protected_when_the_old_one_stops(tmp_path):
    store = MemoryStore()
    old = await Daemon(store, tmp_path / "old").start()
    assert (await Daemon(store, tmp_path / "new", take_over=True).start()).waited == 0
    await asyncio.sleep(3 * POLL_SECONDS)
    await old.stop()
    with pytest.raises(StoreInUse, match="new on "):
        await Daemon(store, tmp_path / "old").start()


@on_virtual_clock
async def test_a_damaged_record_is_written_again(tmp_path):
    store = MemoryStore()
    await Daemon(store, tmp_path / "first").start()
    store.objects[layout.DAEMON] = b"damaged"
    await asyncio.sleep(2 * POLL_SECONDS)
    with pytest.raises(StoreInUse, match="first on "):
        await Daemon(store, tmp_path / "second").start()
