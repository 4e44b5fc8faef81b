"""Get a store's credentials through the vendors' own libraries, from identity services on loopback."""

import hashlib
import json

import pytest

from shoal.runtime.errors import StoreUnavailable, UsageError
from shoal.runtime.storage import credential_lookup
from shoal.runtime.storage.credential_lookup import find_access
from shoal.runtime.storage.store import open_store
from tests.stores.fake_gcs import FakeGcs
from tests.stores.support import JsonAnswer, start_store, write_program
from tests.support.loopback import Handler, Server

pytestmark = pytest.mark.slow

KEYS = {"access_key_id": "id", "secret_access_key": "secret", "token": "token"}
YEAR_2100, YEAR_2100_TEXT = 4_102_444_800, "2100-01-01T00:00:00Z"
WITH_ACCOUNT = {"AZURE_STORAGE_ACCOUNT_NAME": "mine"}


@pytest.fixture
def service():
    with Server(JsonAnswer) as server:
        yield server


def write_config(home, text):
    (home / ".aws/sso/cache").mkdir(parents=True)
    (home / ".aws/config").write_text(text)


def test_aws_sso_needs_a_login_and_then_gives_the_roles_keys(variables, tmp_path, service):
    write_config(
        tmp_path,
        "[default]\nsso_session = work\nsso_account_id = 1\nsso_role_name = r\nregion = eu-west-3\n"
        "[sso-session work]\nsso_region = us-east-1\nsso_start_url = https://sso.invalid\n",
    )
    variables["AWS_ENDPOINT_URL_SSO"] = service.url
    with pytest.raises(StoreUnavailable, match=r"SSO Token.*run `aws sso login`"):
        find_access("s3://b", variables)
    login = tmp_path / f".aws/sso/cache/{hashlib.sha1(b'work').hexdigest()}.json"
    login.write_text(json.dumps({"accessToken": "logged-in", "expiresAt": YEAR_2100_TEXT}))
    keys = {"accessKeyId": "id", "secretAccessKey": "secret", "sessionToken": "token", "expiration": YEAR_2100 * 1000}
    service.answer = {"roleCredentials": keys}
    access = find_access("s3://b", variables)
    assert (access.credentials, access.expires_at, access.address) == (KEYS, YEAR_2100, {"region": "eu-west-3"})


def test_aws_container_credentials(variables, service):
    service.answer = {"AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "token", "Expiration": YEAR_2100_TEXT}
    access = find_access("s3://b", variables | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": service.url})
    assert (access.credentials, access.expires_at) == (KEYS, YEAR_2100)


def test_a_credential_process_may_answer_or_hang(variables, tmp_path, monkeypatch):
    write_config(tmp_path, f"[default]\ncredential_process = {tmp_path}/bin/keys\n")
    answer = {"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "secret", "SessionToken": "token"}
    write_program(tmp_path / "bin/keys", f"echo '{json.dumps(answer)}'")
    assert find_access("s3://b", variables).credentials == KEYS
    write_program(tmp_path / "bin/keys", "sleep 600")
    monkeypatch.setattr(credential_lookup, "HELPER_SECONDS", 1)
    with pytest.raises(StoreUnavailable, match="took over 1 s"):
        find_access("s3://b", variables)


async def test_googles_federated_credentials_are_exchanged_for_a_token(variables, tmp_path, service, monkeypatch):
    (tmp_path / "subject").write_text("from-another-provider")
    federation = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/q",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": service.url,
        "credential_source": {"file": str(tmp_path / "subject")},
    }
    (tmp_path / "google.json").write_text(json.dumps(federation))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))  # obstore cannot read this kind
    variables["GOOGLE_APPLICATION_CREDENTIALS"] = str(tmp_path / "google.json")
    with FakeGcs() as gcs:
        service.answer = {"access_token": gcs.token, "expires_in": 3600}
        await start_store("gs://b", variables | {"GOOGLE_BASE_URL": gcs.variables["GOOGLE_BASE_URL"]})
    assert "subject_token=from-another-provider" in service.request and "shoal-store" in gcs.objects


@pytest.mark.parametrize(
    ("url", "cure"), [("s3://b", "aws sso login"), ("gs://b", "gcloud auth"), ("az://b", "az login")]
)
async def test_with_no_credentials_the_error_says_so(variables, url, cure):
    with pytest.raises(UsageError, match=rf"no [\w ]+ credentials.*run `{cure}"):
        await start_store(url, variables | WITH_ACCOUNT | {"PATH": "/nowhere"})


@pytest.mark.parametrize(
    ("url", "package", "extra"),
    [("s3://b", "botocore", "s3"), ("gs://b", "google", "gcs"), ("az://b", "azure", "azure")],
)
def test_without_the_extra_obstore_finds_the_credentials_and_errors_name_the_extra(
    variables, tmp_path, url, package, extra
):
    (tmp_path / f"{package}.py").write_text("raise ImportError")
    access = find_access(url, variables | WITH_ACCOUNT | {"PYTHONPATH": str(tmp_path)})
    assert access.credentials is None and f"install 'shoal[{extra}]'" in access.advice


class MachineRole(Handler):
    """Serves a role's keys as an instance's metadata service does, and takes any object."""

    def do_GET(self):
        keys = {"AccessKeyId": "role-key", "SecretAccessKey": "s", "Token": "t", "Expiration": YEAR_2100_TEXT}
        body = json.dumps(keys) if self.path.endswith("/role") else "role"
        self.server.authorization = self.headers["authorization"]
        self.send(200, "text/plain", body)

    do_PUT = do_GET


def test_botocore_finds_a_machines_role(variables):
    del variables["AWS_EC2_METADATA_DISABLED"]
    with Server(MachineRole) as server:
        access = find_access("s3://b", variables | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": server.url})
    assert (access.credentials["access_key_id"], access.expires_at) == ("role-key", YEAR_2100)


async def test_obstore_still_uses_a_machines_role_by_itself(variables, monkeypatch):
    with Server(MachineRole) as server:
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        assert await open_store("s3://b").get("key") == b"role"
    assert "Credential=role-key/" in server.authorization
