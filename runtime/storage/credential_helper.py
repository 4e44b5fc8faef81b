"""The process that gets a store's credentials through a vendor's library. Its argument is the store's URL scheme.

It prints a JSON answer and exits. So no other process imports such a library, and each renewal reads the user's files
again.
"""

from __future__ import annotations

import datetime
import json
import os
import sys
from typing import Any

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_SCOPE = "https://storage.azure.com/.default"


def _aws() -> dict[str, Any]:
    import botocore.session
    from botocore.configprovider import ConfiguredEndpointProvider

    session = botocore.session.get_session()
    if region := os.environ.get("AWS_REGION"):  # botocore reads only AWS_DEFAULT_REGION
        session.set_config_variable("region", region)
    if (found := session.get_credentials()) is None:
        return {}
    keys = found.get_frozen_credentials()
    expiry = getattr(found, "_expiry_time", None)  # botocore has no public way to read it
    endpoint = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
    return {
        "credentials": {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token},
        "expires_at": expiry and expiry.timestamp(),
        "address": {"region": session.get_config_variable("region"), "endpoint": endpoint},
        "ca_bundle": session.get_config_variable("ca_bundle"),
    }


def _google() -> dict[str, Any]:
    os.environ.setdefault("GCE_METADATA_DETECT_RETRIES", "1")  # otherwise a machine elsewhere waits about 10 s
    import google.auth
    from google.auth.transport.requests import Request

    # With a project, the library does not look one up, which would need another permission.
    os.environ.setdefault("GOOGLE_CLOUD_PROJECT", "unused")
    credentials, _ = google.auth.default(scopes=[GOOGLE_SCOPE])
    credentials.refresh(Request())  # type: ignore[no-untyped-call]
    expiry = credentials.expiry
    return {
        "credentials": {"token": credentials.token},
        "expires_at": expiry and expiry.replace(tzinfo=datetime.UTC).timestamp(),
    }


def _azure() -> dict[str, Any]:
    from azure.identity import DefaultAzureCredential

    token = DefaultAzureCredential(process_timeout=30).get_token(AZURE_SCOPE)
    return {"credentials": {"token": token.token}, "expires_at": token.expires_on}


if __name__ == "__main__":
    output, sys.stdout = sys.stdout, sys.stderr  # a library's own output must not mix with the answer
    if "SSL_CERT_FILE" in os.environ:  # the libraries read only the other variable
        os.environ.setdefault("REQUESTS_CA_BUNDLE", os.environ["SSL_CERT_FILE"])
    try:
        answer = {"s3": _aws, "gs": _google, "az": _azure}[sys.argv[1]]()
    except ImportError:
        answer = {"lacks_library": True}
    except Exception as error:  # the libraries and the credential programs that they run have no common error class
        answer = {"error": str(error)}
    json.dump(answer, output)
