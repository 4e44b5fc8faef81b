"""Find a bucket's credentials in some variables, or else through the vendor's library."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from typing import Any

from shoal.runtime.base import forkserver
from shoal.runtime.errors import StoreUnavailable
from shoal.runtime.storage import clouds, error_text
from shoal.runtime.storage.bucket_access import BucketAccess
from shoal.runtime.storage.clouds import Variables

HELPER_SECONDS = 45
RENEWAL_MARGIN_SECONDS = 300
"""Credentials are renewed this long before they expire, or halfway there if that is later."""
_SECRET_VARIABLE = re.compile(r"(SECRET|PASSWORD|TOKEN|KEY|HEADER|STRING)$")


def find_access(url: str, variables: Variables) -> BucketAccess:
    """Return the access that a program with these variables has. This may be slow. Raises StoreUnavailable."""
    cloud = clouds.cloud_of(url)
    if access := clouds.access_in(variables, cloud):
        return access
    address = cloud.address(variables)
    if cloud is clouds.CLOUDS["az"] and "account_name" not in address:
        raise StoreUnavailable(f"no Azure account is named; set AZURE_STORAGE_ACCOUNT_NAME or {cloud.key_variables}")
    answer = _run_helper(url.partition(":")[0], variables)
    if "lacks_library" in answer:
        advice = (
            f"found no {cloud.name} keys, so unless this machine has a role, set {cloud.key_variables}, "
            f"or install 'shoal[{cloud.extra}]' to use {cloud.login}"
        )
        return BucketAccess(address, None, advice, certificates=clouds.certificates_in(variables, cloud))
    if "credentials" not in answer:
        secrets = (value for name, value in variables.items() if _SECRET_VARIABLE.search(name))
        reason = error_text.without_secrets(answer.get("error", ""), secrets, 250)
        problem = f"got no {cloud.name} credentials ({reason})" if reason else f"found no {cloud.name} credentials"
        raise StoreUnavailable(f"{problem}; run {cloud.login}, or set {cloud.key_variables}")
    expires_at = answer["expires_at"]
    return BucketAccess(
        {name: value for name, value in answer.get("address", {}).items() if value} | address,
        {name: value for name, value in answer["credentials"].items() if value},
        f"if the {cloud.name} credentials have expired or are wrong, run {cloud.login}",
        expires_at,
        expires_at and max(expires_at - RENEWAL_MARGIN_SECONDS, (time.time() + expires_at) / 2),
        clouds.certificates_in(variables, cloud, answer.get("ca_bundle")),
    )


def _run_helper(scheme: str, variables: Variables) -> dict[str, Any]:
    """Return the helper's answer. Its own session lets a credential program that hangs be ended with it."""
    command = forkserver.python_command("shoal.runtime.storage.credential_helper", scheme)
    try:
        with subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as helper:
            try:
                answer: dict[str, Any] = json.loads(helper.communicate(timeout=HELPER_SECONDS)[0])
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(helper.pid, signal.SIGKILL)
                return {"error": f"looking for them took over {HELPER_SECONDS} s"}
    except (OSError, ValueError) as error:
        return {"error": f"the process that looks for them failed: {error}"}
    return answer
