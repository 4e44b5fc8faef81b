import os
import sys

import pytest

from tests.stores.support import NO_METADATA
from tests.support import azurite, minio


@pytest.fixture
def variables(tmp_path, monkeypatch):
    """Empty this process's environment, and return the variables of a user who has no credentials."""
    for name in os.environ.keys() - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **NO_METADATA}


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if sys.platform != "linux" or not minio.is_installed():
        pytest.skip("needs Linux and MinIO (`minio`) for an S3 server that enforces policies and expiry")
    with minio.minio(tmp_path_factory.mktemp("s3") / "minio", "127.0.0.2") as server:  # 127.0.0.1 is never proxied
        yield server


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    if not azurite.is_installed():
        pytest.skip("needs Azurite (`azurite-blob`)")
    with azurite.azurite(tmp_path_factory.mktemp("azure") / "azurite") as found:
        yield found
