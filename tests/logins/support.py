"""Connect a command's keys to a model client as the daemon does, but in one process."""

import contextlib
import functools
import json
from types import SimpleNamespace

from pydantic import TypeAdapter

from shoal.cluster.gateway.gateway import Gateway
from shoal.runtime.models.catalogue import ModelOverrides, model_spec
from shoal.runtime.models.dialects import plain_request
from shoal.runtime.models.http import HttpModel
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.requests import Caller
from shoal.runtime.supervisor.token_cache import TokenCache
from tests.runtime.models.fake_provider import PRICE


def credentials_of(client):
    caller = TypeAdapter(Caller).validate_json(json.dumps(client.caller, default=vars))
    gateway = SimpleNamespace(config=SimpleNamespace(store="file:///store"))
    return Gateway.credentials(gateway, Identity("analyst", is_local=True), caller)


@contextlib.asynccontextmanager
async def swarm_of(client, name):
    """Yield a function that makes one model call, as an agent of a swarm that this command started."""
    credentials = credentials_of(client)
    spec = model_spec(name, client.hosts, credentials.keys, ModelOverrides(window=200_000, price=PRICE))
    get_token = functools.partial(TokenCache().get, credentials)
    async with contextlib.AsyncExitStack() as stack:
        model = HttpModel(credentials.keys, credentials.full_environment, get_token)
        stack.push_async_callback(model.close)

        async def ask():
            return (await model.attempt(plain_request(spec, "Go."))).message.text

        yield ask
