"""Test the timeline that is kept up to date for `shoal web`, against the report of the same simulated swarm."""

import asyncio

from shoal.runtime.report.live_timeline import KEEP_SECONDS, MAX_TIMELINES, LiveTimelines
from tests.simulation import clock
from tests.support.audit import SWARM, Audit


class CountingStore:
    """A store that records the key of each object that is read, and counts its listings."""

    def __init__(self, store):
        self._store, self.read, self.listings = store, [], 0

    async def get(self, key):
        self.read.append(key)
        return await self._store.get(key)

    async def keys(self, *arguments):
        self.listings += 1
        return await self._store.keys(*arguments)


def named(spans, nodes):
    return [(start, end, kind, kind and nodes[node]) for start, end, kind, node in spans]


def test_a_followed_timeline_reads_each_segment_once_and_ends_like_the_report():
    async def main():
        audit = Audit(14)
        await audit.start()
        store, views = CountingStore(audit.cluster.store), audit.cluster.views
        timeline, lengths = LiveTimelines(store, views.clock).of(SWARM), []

        async def refresh():
            rows = (await views.snapshot(SWARM)).agents
            return await timeline.lanes([row.id for row in rows] + ["unknown"], {row.id for row in rows if row.node})

        while not (await views.progress(SWARM, None, 3)).settled:
            lengths.append((await refresh())["length"])
        await audit.cluster.users.unload(SWARM)
        last = await refresh()
        store.listings = 0
        assert await refresh() == last and store.listings == 1, "only the swarm's log is looked at again"
        assert len(store.read) == len(set(store.read)) and len(set(lengths)) > 10
        return last, await audit.report_data()

    live, report = clock.run(main)
    assert live["length"] == report["length"]
    assert {id: named(spans, live["nodes"]) for id, spans in live["lanes"].items()} == {
        row["id"]: named(row["spans"], report["nodes"]) for row in report["rows"] if not row["items"]
    }


def test_only_the_timelines_in_use_are_kept():
    async def main():
        timelines = LiveTimelines(None, None)
        used, unused = timelines.of("used"), timelines.of("unused")
        for number in range(MAX_TIMELINES):
            timelines.of(str(number))
            await asyncio.sleep(KEEP_SECONDS / 20)
            assert timelines.of("used") is used
        assert timelines.of("unused") is not unused
        await asyncio.sleep(KEEP_SECONDS + 1)
        assert timelines.of("used") is not used

    clock.run(main)
