"""Read a store's credentials from variables, renew them, and keep them out of messages."""

import asyncio
import time

import pytest

from shoal.runtime.config import environment
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import clouds, error_text
from shoal.runtime.storage.bucket_access import AccessCache, BucketAccess
from shoal.runtime.storage.credential_source import CredentialSource
from shoal.runtime.storage.store import open_store
from tests.stores.fake_gcs import FakeGcs
from tests.support.loopback import Handler, Server

AZURE = clouds.CLOUDS["az"]


@pytest.mark.parametrize(
    ("text", "address", "credentials"),
    [
        (
            "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=k==;EndpointSuffix=core.chinacloudapi.cn",
            {"account_name": "a", "endpoint": "https://a.blob.core.chinacloudapi.cn"},
            {"access_key": "k=="},
        ),
        ('"accountname=a; accountkey=k==;"\r\n', {"account_name": "a"}, {"access_key": "k=="}),
        (
            "BlobEndpoint=https://a.blob.invalid/;SharedAccessSignature=sv=1&sig=s%3D",
            {"account_name": "a", "endpoint": "https://a.blob.invalid"},
            {"sas_token": "sv=1&sig=s%3D"},
        ),
        ("UseDevelopmentStorage=true", {"account_name": "devstoreaccount1", "use_emulator": "true"}, None),
    ],
)
def test_a_connection_string_gives_the_address_and_the_key(text, address, credentials):
    access = clouds.access_in({clouds.CONNECTION_STRING: text}, AZURE)
    assert (access.address, access.credentials) == (address, credentials)


def test_a_connection_string_for_another_account_is_ignored_and_half_of_one_is_refused():
    given = {clouds.CONNECTION_STRING: "AccountName=other;AccountKey=k", "AZURE_STORAGE_ACCOUNT_NAME": "mine"}
    assert clouds.access_in(given, AZURE) is None
    with pytest.raises(StoreUnavailable, match="set all of it, in quotes"):
        clouds.access_in({clouds.CONNECTION_STRING: "DefaultEndpointsProtocol=https"}, AZURE)


async def test_many_callers_share_one_renewal_which_delays_none_of_them():
    old, new = BucketAccess({}, {"token": "old"}, "", time.time() + 3600, 0.0), BucketAccess({}, {"token": "new"}, "")
    answer, calls = asyncio.Event(), []

    async def fetch(refused):
        calls.append(refused)
        await answer.wait()
        return new

    cache = AccessCache(fetch, old)
    assert await asyncio.gather(*(cache.get() for _ in range(100))) == [old] * 100
    refused = asyncio.gather(*(cache.get(old) for _ in range(100)))
    answer.set()
    assert await refused == [new] * 100 and await cache.get(old) == new and calls == [None]


async def test_credentials_are_used_until_they_expire_even_if_renewing_them_fails():
    async def fail(refused):
        raise StoreUnavailable("log in again")

    due = BucketAccess({}, {"token": "t"}, "", time.time() + 3600, 0.0)
    cache = AccessCache(fail, due)
    with pytest.raises(StoreUnavailable, match="log in again"):
        await cache.get(due)
    assert await cache.get() == due
    with pytest.raises(StoreUnavailable, match="log in again"):
        await AccessCache(fail, BucketAccess({}, {"token": "t"}, "", 1.0, 0.0)).get()


async def test_a_refused_token_is_replaced_by_an_offered_one_at_the_same_address(variables):
    with FakeGcs() as gcs:
        source = CredentialSource("gs://b", gcs.variables, {})
        store = open_store("gs://b", source.get)
        await store.put("key", b"kept")
        gcs.token = "second-token"
        with pytest.raises(StoreUnavailable, match=r"401 Unauthorized: AuthenticationRequired; .*export new ones"):
            await store.get("key")
        source.offer({"GOOGLE_BEARER_TOKEN": gcs.token, "GOOGLE_BASE_URL": "http://127.0.0.1:9"})
        source.offer({"GOOGLE_BEARER_TOKEN": "for-another-account"})
        assert await store.get("key") == b"kept"


async def test_an_endpoint_without_a_scheme_is_refused(variables):
    source = CredentialSource("gs://b", {"GOOGLE_BEARER_TOKEN": "t", "GOOGLE_BASE_URL": "127.0.0.1:9"}, {})
    with pytest.raises(StoreUnavailable, match="endpoint must begin with https://"):
        await open_store("gs://b", source.get).get("key")


class ExpiredToken(Handler):
    """Answers as S3 does, with status 400 and a copy of the token."""

    def do_GET(self):
        token = self.headers["x-amz-security-token"]
        fields = f"<Code>ExpiredToken</Code><Message>It has expired.</Message><Token-0>{token}</Token-0>"
        body = f'<?xml version="1.0"?>\n<Error>{fields}<RequestId>{time.time()}</RequestId></Error>'
        self.send(400, "application/xml", body)


async def test_an_expired_session_token_gives_the_cause_and_the_cure_but_not_the_token(variables):
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "session-token"}
    with Server(ExpiredToken) as server, pytest.raises(StoreUnavailable) as failure:
        source = CredentialSource("s3://b", keys | {"AWS_ENDPOINT_URL": server.url}, {})
        await open_store("s3://b", source.get).get("key")
    assert str(failure.value) == (
        f"{server.url.removesuffix('/v1')}: 400 Bad Request: ExpiredToken It has expired; "
        "if the AWS credentials have expired or are wrong, export new ones and run `shoal status`"
    )
    assert failure.value.__suppress_context__ and not failure.value.__cause__


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot reach 'http://me:p@ss/w0rd@proxy:3128'", "cannot reach 'http://proxy:3128'"),
        ("GET https://a.invalid/c/k?sig=abc failed", "GET https://a.invalid failed"),
        ("PUT http://169.254.169.254/latest/api/token", "PUT the metadata service"),
        ("host='169.254.170.23'", "host='the metadata service'"),
        ("bad key long-secret-value", "bad key [hidden]"),
    ],
)
def test_a_message_shows_no_password_signature_or_metadata_address(text, shown):
    assert error_text.without_secrets(text, ["long-secret-value"], 200) == shown


@pytest.mark.parametrize(
    ("given", "proxies"),
    [
        ({"HTTPS_PROXY": "http://upper", "https_proxy": "http://lower"}, {"https_proxy": "http://lower"}),
        ({"HTTP_PROXY": "proxy:3128", "ALL_PROXY": "socks5://other"}, {"http_proxy": "proxy:3128"}),
        ({"HTTP_PROXY": "proxy:3128", "NO_PROXY": "*"}, {}),
    ],
)
def test_the_daemon_gets_the_proxies_that_it_can_use(given, proxies):
    passed = environment.common_variables({"NO_PROXY": ".corp", "OPENAI_API_KEY": "k"} | given)
    assert {name: value for name, value in passed.items() if "proxy" in name.lower() and name != "no_proxy"} == proxies
    assert "OPENAI_API_KEY" not in passed
    assert not proxies or {".corp", "localhost", "169.254.169.254"} <= set(passed["no_proxy"].split(","))
