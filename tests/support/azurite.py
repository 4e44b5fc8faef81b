"""Run Azurite, Microsoft's emulator of Azure Storage, with TLS. This needs `azurite-blob` from npm."""

import base64
import contextlib
import hmac
import os
import shutil
import ssl
import subprocess
import time
from urllib.parse import urlencode

import httpx
import trustme
from joserfc import jwt
from joserfc.jwk import OctKey

from tests.support.seaweed import free_ports
from tests.support.shoal import until

ACCOUNT = "shoaltests"
KEY = base64.b64encode(b"azurite-secret-51e0-never-stored").decode()
STORE = "az://swarms/shoal"


def is_installed():
    return shutil.which("azurite-blob") is not None


def signature(permissions):
    """Return a shared access signature for the container."""
    template = f"{{sp}}\n\n{{se}}\n/blob/{ACCOUNT}/swarms\n\n\n\n{{sv}}\n{{sr}}" + "\n" * 6
    return _signed(template, sp=permissions, sr="c")


def _signed(template, **fields):
    fields |= {"se": "2100-01-01T00:00:00Z", "sv": "2019-12-12"}
    digest = hmac.digest(base64.b64decode(KEY), template.format(**fields).encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(digest)})


def access_token(seconds):
    """Return a token as Entra ID issues them. Azurite checks its times, issuer and audience, but not its signature."""
    now = int(time.time())
    claims = {"iss": "https://sts.windows.net/test/", "aud": "https://storage.azure.com"}
    times = {"iat": now - 60, "nbf": now - 60, "exp": now + seconds}
    return jwt.encode({"alg": "HS256"}, claims | times, OctKey.generate_key())


@contextlib.contextmanager
def azurite(folder):
    """Run a server with one empty container. Yield its endpoint and the file of its certificate authority."""
    folder.mkdir()
    authority, (port,) = trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    command = [
        *("azurite-blob", "--disableTelemetry", "--inMemoryPersistence", "--silent", "--blobHost", "127.0.0.1"),
        *("--blobPort", str(port), "--oauth", "basic", "--cert", "server.pem", "--key", "server.pem"),
    ]
    variables = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    endpoint = f"https://127.0.0.1:{port}/{ACCOUNT}"
    may_create = _signed(ACCOUNT + "\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n", sp="wc", ss="b", srt="c")
    with (
        httpx.Client(verify=ssl.create_default_context(cafile=folder / "ca.pem"), trust_env=False) as client,
        subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as server,
    ):

        def create_container():
            with contextlib.suppress(httpx.ConnectError):
                return client.put(f"{endpoint}/swarms?restype=container&{may_create}").raise_for_status()
            return None

        try:
            until(create_container, "Azurite")
            yield endpoint, str(folder / "ca.pem")
        finally:
            server.kill()
