"""Use buckets on real servers, without a daemon."""

import asyncio
import json
import os
import re
import time
from pathlib import Path

import pytest

from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.storage.credential_source import CredentialSource
from shoal.runtime.storage.store import prepare_store
from tests.stores.support import start_store, write_program
from tests.support import azurite, minio

pytestmark = pytest.mark.slow


def documented_policy(without=None):
    page = (Path(__file__).parents[2] / "docs/cloud-stores.md").read_text()
    policy = json.loads(re.search(r"```json(.*?)```", page, re.S)[1])
    for statement in policy["Statement"]:
        statement["Action"] = [action for action in statement["Action"] if action != without]
    return policy | {"Statement": [statement for statement in policy["Statement"] if statement["Action"]]}


async def use_every_operation(store):
    large = os.urandom(6 * 2**20)
    await store.put("folder/a/large", large)
    assert [await store.create(f"folder/b/{name}", b"x") for name in "121"] == [True, True, False]
    assert await store.get("folder/a/large") == large and await store.get("folder/none") is None
    assert [item.key for item in await store.keys("folder/b", after="folder/b/1")] == ["folder/b/2"]
    assert await store.folders("folder") == ["a", "b"]
    await store.delete(["folder/none", "folder/a/large", "folder/b/1", "folder/b/2"])
    assert await store.keys("folder") == []


async def test_the_documented_s3_policy_is_enough(s3, variables):
    await use_every_operation(await start_store(minio.STORE, s3.temporary_keys(policy=documented_policy())))


@pytest.mark.parametrize("action", [action for rule in documented_policy()["Statement"] for action in rule["Action"]])
async def test_a_missing_s3_permission_is_named(s3, variables, action):
    with pytest.raises(UsageError) as refusal:
        await start_store(minio.STORE, s3.temporary_keys(policy=documented_policy(without=action)))
    assert re.findall(r"s3:[A-Z]\w+", str(refusal.value)) == [action]


async def test_a_profile_assumes_a_role_at_its_own_endpoint_and_region(s3, variables, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(
        f"[profile work]\nrole_arn = {minio.ROLE}\nsource_profile = me\n"
        f"region = {minio.REGION}\nendpoint_url = {s3.endpoint}\n"
        f"[profile me]\naws_access_key_id = {minio.USER}\naws_secret_access_key = {minio.SECRET}\n"
    )
    source = CredentialSource(minio.STORE, variables | {"AWS_PROFILE": "work"}, {})
    await prepare_store(minio.STORE, source.get)
    access = await source.get()
    assert access.credentials["access_key_id"] != minio.USER and access.renew_at == access.expires_at - 300


async def test_offered_keys_are_taken_only_when_needed_and_only_if_they_work(s3, variables):
    first, second = s3.temporary_keys(seconds=4), s3.temporary_keys()
    source = CredentialSource(minio.STORE, first, {})
    store = await prepare_store(minio.STORE, source.get)
    source.offer(s3.temporary_keys(policy=documented_policy(without="s3:DeleteObject")))
    with pytest.raises(StoreUnavailable, match="export new ones"):
        while True:
            await store.put("beat", b"x")
            await asyncio.sleep(0.1)
    assert source.variables == first
    source.offer(fresh := second | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"})
    source.offer(second | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert await store.get("beat") == b"x" and source.variables == fresh


@pytest.mark.parametrize("missing", ["", "l", "d", "r", "w"])
async def test_a_sas_needs_the_documented_permissions_and_is_never_shown(azure, variables, missing):
    endpoint, authority = azure
    sas = azurite.signature("rcwdl".replace(missing, ""))
    given = {
        "AZURE_STORAGE_CONNECTION_STRING": f"AccountName={azurite.ACCOUNT};BlobEndpoint={endpoint};SharedAccessSignature={sas}",
        "REQUESTS_CA_BUNDLE": authority,
    }
    if not missing:
        await use_every_operation(await start_store(azurite.STORE, given))
        return
    with pytest.raises(UsageError, match=rf"\({missing} in a SAS\)") as refusal:
        await start_store(azurite.STORE, given)
    assert "sig=" not in str(refusal.value)


async def test_a_token_from_az_login_is_replaced_when_it_is_refused(azure, variables, tmp_path):
    endpoint, authority = azure
    answer = tmp_path / "answer"
    write_program(tmp_path / "bin/az", f"cat {answer}")
    variables |= {"PATH": f"{tmp_path}/bin:{variables['PATH']}", "REQUESTS_CA_BUNDLE": authority}
    variables |= {"AZURE_STORAGE_ACCOUNT_NAME": azurite.ACCOUNT, "AZURE_STORAGE_ENDPOINT": endpoint}
    source = CredentialSource(azurite.STORE, variables, {})

    def log_in(seconds):
        answer.write_text(json.dumps({"accessToken": azurite.access_token(seconds), "expires_on": time.time() + 3600}))
        source.offer(variables)

    log_in(seconds=-10)
    with pytest.raises(UsageError, match="run `az login`"):
        await prepare_store(azurite.STORE, source.get)
    log_in(seconds=3600)
    await use_every_operation(await prepare_store(azurite.STORE, source.get))


async def test_an_unknown_certificate_authority_is_named_as_the_cause(azure, variables):
    given = f"AccountName={azurite.ACCOUNT};AccountKey={azurite.KEY};BlobEndpoint={azure[0]}"
    with pytest.raises(UsageError, match=r"https://127\.0\.0\.1:\d+: .*UnknownIssuer"):
        await start_store(azurite.STORE, {"AZURE_STORAGE_CONNECTION_STRING": given})
