"""What the tests of buckets share."""

import json

from shoal.runtime.storage.credential_source import CredentialSource
from shoal.runtime.storage.store import prepare_store
from tests.support.loopback import Handler

NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    "NO_GCE_CHECK": "true",
}
"""With these, no vendor's library asks a metadata service."""


async def start_store(url, variables):
    """Open and check a store, as a daemon with these variables does."""
    return await prepare_store(url, CredentialSource(url, variables, {}).get)


def write_program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)


class JsonAnswer(Handler):
    """Answers every request with the server's `answer`, and keeps the last one in its `request`."""

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.request = f"{self.path} {self.headers} {sent}"
        self.send(200, "application/json", json.dumps(self.server.answer))

    do_POST = do_GET
