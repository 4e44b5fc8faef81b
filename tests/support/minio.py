"""Run MinIO as an S3 server that enforces policies, and whose STS issues keys that expire. This needs `minio`."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import time

import botocore.exceptions
import botocore.session
import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support.loopback import Handler, Server
from tests.support.seaweed import free_ports
from tests.support.shoal import until

BUCKET = "my-bucket"
STORE = f"s3://{BUCKET}/shoal"
REGION = "eu-north-1"
USER, SECRET = "test", "minio-secret-4c7d-never-stored"
_CLIENT_ID = "shoal-tests"
ROLE = "arn:minio:iam:{}::role/{}".format(
    REGION, base64.urlsafe_b64encode(hashlib.sha1(_CLIENT_ID.encode()).digest()).decode().rstrip("=")
)


def is_installed():
    return shutil.which("minio") is not None


class _IdentityProvider(Handler):
    """Serves an OpenID configuration and its keys, in one document."""

    def do_GET(self):
        url, key = self.server.url, self.server.key.as_dict(private=False)
        body = json.dumps({"issuer": url, "jwks_uri": url, "keys": [key]})
        self.send(200, "application/json", body)


class Minio:
    def __init__(self, endpoint, signing_key):
        self.endpoint, self._signing_key = endpoint, signing_key
        self._session = botocore.session.get_session()

    def client(self, service):
        return self._session.create_client(
            service,
            REGION,
            endpoint_url=self.endpoint,
            aws_access_key_id=USER,
            aws_secret_access_key=SECRET,
            config=Config(retries={"max_attempts": 0}, proxies={}),
        )

    def revoke(self, subject):
        """Deny everything to the keys of this subject, by changing the role's policy."""
        rule = {"Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}
        denial = rule | {"Effect": "Deny", "Condition": {"StringEquals": {"jwt:sub": [subject]}}}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule | {"Effect": "Allow"}, denial]})
        request = AWSRequest("PUT", f"{self.endpoint}/minio/admin/v3/add-canned-policy?name=readwrite", data=policy)
        S3SigV4Auth(Credentials(USER, SECRET), "s3", REGION).add_auth(request)
        httpx.put(request.url, content=policy, headers=dict(request.headers), trust_env=False).raise_for_status()

    def identity_token(self, seconds, subject="someone"):
        """Return a token for the role. The keys that STS gives for it expire when it does."""
        claims = {"sub": subject, "aud": _CLIENT_ID, "exp": int(time.time() + seconds)}
        return jwt.encode({"alg": "RS256", "kid": "test"}, claims, self._signing_key)

    def temporary_keys(self, seconds=3600, policy=None, subject="someone"):
        """Return the variables for keys that expire, and that may be limited to a policy."""
        keys = self.client("sts").assume_role_with_web_identity(
            RoleArn=ROLE,
            RoleSessionName="test",
            WebIdentityToken=self.identity_token(seconds, subject),
            **({"Policy": json.dumps(policy)} if policy else {}),
        )["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
        }


@contextlib.contextmanager
def minio(folder, host="127.0.0.1"):
    """Run a server with its data in `folder`, and one empty bucket."""
    folder.mkdir()
    address = f"{host}:{free_ports(1)[0]}"
    with Server(_IdentityProvider) as provider, (folder / "log").open("w") as log:
        provider.key = RSAKey.generate_key(parameters={"kid": "test"})
        settings = {
            "ROOT_USER": USER,
            "ROOT_PASSWORD": SECRET,
            "SITE_REGION": REGION,
            "UPDATE": "off",
            "CALLHOME_ENABLE": "off",
            "BROWSER": "off",
            "IDENTITY_OPENID_CONFIG_URL": provider.url,
            "IDENTITY_OPENID_CLIENT_ID": _CLIENT_ID,
            "IDENTITY_OPENID_ROLE_POLICY": "readwrite",
        }
        variables = {f"MINIO_{name}": value for name, value in settings.items()}
        variables |= {"PATH": os.environ["PATH"], "HOME": str(folder), "CI": "true"}  # CI lowers its use of memory
        command = ["minio", "server", "--address", address, folder / "data"]
        with subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process:
            try:
                server = Minio(f"http://{address}", provider.key)
                s3 = server.client("s3")
                until(lambda: _succeeds(lambda: s3.create_bucket(Bucket=BUCKET)), "MinIO")
                until(lambda: _succeeds(server.temporary_keys), "MinIO's STS")
                yield server
            finally:
                process.kill()


def _succeeds(request):
    with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        return request()
    return None
