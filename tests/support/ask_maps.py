"""Start a map of asks on a simulated cluster, and read its results."""

from shoal.runtime.base.values import Value
from shoal.runtime.errors import Fenced
from shoal.runtime.packing import pack, schema_message
from shoal.runtime.protocol.ask_maps import chunks_of, unpack_outcomes
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import AskSettings, Profile, Schema, Task
from shoal.runtime.protocol.supervisor_types import MapRequest
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.supervisor.map_service import map_id
from tests.simulation.cluster import ServiceProxy

SWARM = "0000000001"


async def start_ask_map(cluster, config, rows, chunk_rows, user=None, **limits):
    """Ask for an integer about each of the rows 0, 1, 2 and so on. The prompt of row 7 begins "Square <7>"."""
    blobs = Blobs(cluster.store, SWARM)
    schema = schema_message({"type": "integer"})
    owes = Schema(key=schema["key"], definition=await blobs.save(schema["definition"]))
    prompt = Value.of_text("Square <{item}>")
    task = Task(prompt=prompt, profile=Profile(asks=AskSettings(prompt=prompt, owes=owes, retries=2)))
    items = [await blobs.save(chunk) for _, chunk in chunks_of(map(pack, range(rows)), chunk_rows)]
    request = MapRequest(id=map_id(SWARM), task=task, items=items, name="chunk", **limits)
    credentials = cluster.supervisor_config.credentials[SWARM] = Credentials({}, {}, user=user)
    await cluster.users.create_swarm(SWARM, "root", config, Task(prompt=None), credentials)
    await cluster.users.grant_credentials(SWARM, credentials)
    await ServiceProxy(cluster, "maps", (Fenced,)).start(SWARM, request)


async def until_ended(cluster):
    """Wait until the map ends or pauses. Returns how it ended, and the outcomes of its finished chunks' rows."""
    blobs, cursor, chunks = Blobs(cluster.store, SWARM), 0, {}
    while True:
        update = await cluster.views.map_update(SWARM, cursor, 10)
        assert not cluster.unexpected_errors, cluster.unexpected_errors
        cursor = update.cursor
        for _, index, result, *_ in update.results:
            assert index not in chunks, "a chunk had two results"
            chunks[index] = unpack_outcomes(await blobs.load(result.value)) if result.value else []
        if update.ending:
            return update.ending, [row for index in sorted(chunks) for row in chunks[index]]


def row_of(request):
    """Return the row that a model request is about."""
    return int(request.body.partition(b"Square <")[2].partition(b">")[0])
