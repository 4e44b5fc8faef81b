"""Read the variables that the vendors' SDKs read, and send each key only to its own address."""

import dataclasses

import pytest

from shoal.cli.client import open_client
from shoal.runtime.agent.model_secrets import without_model_secrets
from shoal.runtime.agent.options import Options
from shoal.runtime.agent.swarm_config import swarm_config
from shoal.runtime.base.values import Value
from shoal.runtime.config import environment, logins
from shoal.runtime.config.tokens import Login
from shoal.runtime.errors import UsageError
from shoal.runtime.models.builtin_providers import BUILTIN_PROVIDERS
from shoal.runtime.models.providers import available_providers, endpoint_for
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Profile
from shoal.runtime.protocol.supervisor_types import Lease
from tests.logins.support import credentials_of, swarm_of
from tests.runtime.models.fake_provider import KEY, FakeProvider, Say

OPENAI = BUILTIN_PROVIDERS["openai"].base_url


def lease_of(client):
    config = swarm_config(client.settings, client.caller.keys, client.environment, "/", Value(kind="text", size=0))
    unused = dict.fromkeys(field.name for field in dataclasses.fields(Lease))
    return Lease(**unused | {"config": config, "profile": Profile(), "credentials": credentials_of(client)})


@pytest.fixture
async def gateway(home, monkeypatch):
    async with FakeProvider(lambda seen: Say("ok"), "openai") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


async def test_anthropics_variables_reach_a_gateway(home, monkeypatch):
    async with FakeProvider(lambda seen: Say("ok"), "anthropic") as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Anthropic-Workspace-Id: w1\nX-Team: a:b")
        client = open_client()
        assert client.hosts["anthropic"].base_url == server.url
        async with swarm_of(client, "anthropic/claude-sonnet-5-5") as ask:
            assert await ask() == "ok"
    assert server.seen[0].headers.items() >= {"anthropic-workspace-id": "w1", "x-team": "a:b"}.items()


async def test_a_stored_key_is_used_only_at_the_address_for_which_it_was_stored(gateway, home, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    for stored_for in (OPENAI, gateway.url):
        logins.write(home, {stored_for: {"key": KEY}})
        client = open_client()
        with pytest.raises(UsageError, match="needs a key"):
            endpoint_for("openai/m", client.hosts, client.caller.keys)
        monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


async def test_children_and_resumed_swarms_keep_the_gateways_address(gateway, monkeypatch):
    lease = lease_of(open_client(model="openai/gpt-6.2-sol"))
    child = await Options(model="openai/gpt-6-luna").chosen_model(lease, lease.config.model)
    assert child.base_url == lease.config.model.base_url == gateway.url
    assert credentials_of(open_client()).has_key_for(lease.config.model)
    monkeypatch.delenv("OPENAI_BASE_URL")  # the key is now one for the vendor
    assert not credentials_of(open_client()).has_key_for(lease.config.model)


@pytest.mark.parametrize("table", [{"base_url": "http://lab/v1"}, {"key_variable": "WORK_KEY"}])
def test_a_table_with_its_own_address_or_key_ignores_the_base_url_variable(table):
    providers = available_providers({"OPENAI_BASE_URL": "http://gateway/v1"}, None, {"openai": table})
    assert providers["openai"].base_url == table.get("base_url", OPENAI)


def test_an_invalid_base_url_does_not_mean_the_vendors():
    providers = available_providers({"OPENAI_BASE_URL": "http://me:secret@gateway/v1"})
    with pytest.raises(UsageError, match="OPENAI_BASE_URL must be") as caught:
        endpoint_for("openai/m", providers, {OPENAI: KEY})
    assert "secret" not in str(caught.value)


def test_an_alternative_variable_comes_after_a_stored_key_and_the_usual_variable(home, monkeypatch):
    url = BUILTIN_PROVIDERS["gemini"].base_url
    monkeypatch.setenv("GOOGLE_API_KEY", "alternative")
    assert open_client().caller.keys[url] == "alternative"
    logins.write(home, {url: {"key": "stored"}})
    assert open_client().caller.keys[url] == "stored"
    monkeypatch.setenv("GEMINI_API_KEY", "usual")
    assert open_client().caller.keys[url] == "usual"


def test_kernels_get_none_of_the_sdks_secrets():
    names = "GOOGLE_API_KEY ANTHROPIC_AUTH_TOKEN OPENAI_ADMIN_KEY AZURE_OPENAI_AD_TOKEN OPENAI_CUSTOM_HEADERS"
    assert environment.without_secrets(dict.fromkeys(names.split(), "x"), "file:///store", ()) == {}


async def test_kernels_get_neither_a_headers_variable_nor_the_secrets_of_the_models_cloud(gateway):
    lease = lease_of(open_client(model="openai/gpt-6.2-sol"))
    variables = {"TEAM": "secret", "AWS_SECRET_ACCESS_KEY": "secret", "PATH": "p"}
    child = lease.config.model.model_copy(update={"headers": {"x-team": "Bearer ${TEAM}"}})
    lease = dataclasses.replace(lease, config=lease.config.model_copy(update={"child_model": child}))
    for used, left in (({}, {"AWS_SECRET_ACCESS_KEY", "PATH"}), ({gateway.url: Login("aws", "", "/")}, {"PATH"})):
        given = dataclasses.replace(lease, credentials=Credentials({}, variables, used))
        assert without_model_secrets(given).credentials.environment.keys() == left


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("", "aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("us-east5", "us-east5-aiplatform.googleapis.com"),
    ],
)
def test_vertex_has_a_host_for_each_location(location, host):
    providers = available_providers({"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": location})
    root = f"https://{host}/v1/projects/p/locations/{location or 'global'}"
    assert providers["vertex"].base_url == f"{root}/endpoints/openapi"
    assert providers["vertex-claude"].base_url == f"{root}/publishers/anthropic"
