"""Who a client says that it is, who may call a route, and where the gateway agrees to listen."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from shoal.cluster.gateway import app
from shoal.cluster.gateway.gateway import Gateway
from shoal.cluster.gateway.token_store import TokenStore
from shoal.cluster.tcp_listener import open_listener
from shoal.runtime.config import settings, user_name
from shoal.runtime.config.daemon_config import Role, save_token
from shoal.runtime.config.home import Home
from shoal.runtime.config.personal_tokens import new_token, token_hash
from shoal.runtime.config.tokens import Login
from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.identity import Identity
from shoal.runtime.protocol.requests import Caller
from tests.support.memory_store import MemoryStore


def test_two_homes_of_one_account_name_are_two_users_and_sudo_keeps_a_name(tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("LOGNAME", "CORP\\data analyst")
    first, again, second = (user_name.remote_name(Home(tmp_path / name)) for name in "aab")
    assert first == again != second and settings.checked("user", first).startswith("CORP_data_analyst@")
    monkeypatch.setenv("SUDO_USER", "reviewer")
    assert user_name.account_name() == "reviewer"


@pytest.mark.parametrize("address", ["head:7433", "http://head:7433", "https://head:99999", "https://me:pw@head"])
def test_a_client_refuses_an_address_that_is_neither_loopback_nor_https(address):
    with pytest.raises(UsageError, match="https://HOST:PORT, or this end of an SSH tunnel"):
        settings.checked("gateway", address)


@pytest.mark.parametrize(
    ("given", "cure"),
    [
        ({"gateway_host": "0.0.0.0"}, "only with TLS; set SHOAL_GATEWAY_CERT"),
        ({"gateway_host": "::"}, "only with TLS"),
        ({"gateway_port": 1, "gateway_cert": __file__}, "set both"),
        ({"gateway_port": 1, "gateway_cert": __file__, "gateway_key": __file__}, "must be readable PEM files"),
    ],
)
def test_the_gateway_refuses_to_listen_unsafely(given, cure):
    with pytest.raises(UsageError, match=cure):
        open_listener(Role().with_listener(settings.Settings(**given)))


def test_a_flag_wins_over_the_port_setting_and_a_lone_daemon_has_no_port_unless_asked():
    def port(role, **given):
        return role.with_listener(settings.Settings(**given)).gateway_port

    assert (port(Role()), port(Role("member"), gateway_port=2), port(Role("head"))) == (0, 0, 7433)
    assert (port(Role("head"), gateway_port=2), port(Role("head", gateway_port=1), gateway_port=2)) == (2, 1)


def test_a_personal_token_never_becomes_rays(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", new_token())
    with pytest.raises(UsageError, match="is a personal token"):
        save_token(Home(tmp_path), may_generate=True)


async def test_a_route_that_declares_nothing_is_for_administrators():
    async def new_route(_):
        return web.Response()

    gateway = Gateway(None, MemoryStore(), None)
    for kind in ("admin", "person", "metrics"):
        await gateway.tokens.create(token_hash(kind), kind, kind)
    application = app.application(gateway, "")
    application.router.add_get("/new", new_route)
    async with TestClient(TestServer(application)) as client:
        answers = [
            await client.get("/new", headers={"authorization": f"Bearer {token}"})
            for token in ("admin", "person", "metrics", "other", "")
        ]
    assert [answer.status for answer in answers] == [200, 403, 403, 401, 401]
    assert routes.Route("GET", "new").access == routes.StreamRoute("new").access == "admin"


async def test_a_persons_logins_do_not_run_on_the_daemons_machine():
    gateway = Gateway(type("Config", (), {"store": "file:///store"}), None, None)
    caller = Caller(keys={"url": ""}, environment={}, logins={"url": Login("aws", "", "/")})
    own, persons = (gateway.credentials(Identity("analyst", kind), caller) for kind in ("admin", "person"))
    assert own.logins and own.may_use_node_logins
    assert not (persons.logins or persons.keys or persons.may_use_node_logins)


async def test_a_token_is_refused_at_once_even_if_the_store_fails_and_revoking_can_be_repeated(monkeypatch):
    async def fail(_):
        raise StoreUnavailable("down")

    store = MemoryStore()
    await TokenStore(store).create(token_hash("secret"), "analyst", "person")
    await (tokens := TokenStore(store)).load()
    assert tokens.identify("secret") == Identity("analyst", "person")
    with pytest.raises(UsageError, match="has a token of the kind person"):
        await tokens.create(token_hash("other"), "analyst", "admin")
    with monkeypatch.context() as outage, pytest.raises(StoreUnavailable, match="revoke it again"):
        outage.setattr(store, "delete", fail)
        await tokens.delete(tokens.refuse("analyst"))
    assert tokens.identify("secret") is None
    await tokens.delete(tokens.refuse("analyst"))
    assert not store.objects
