"""Choose which of the user's environment variables are passed to the store and to kernels."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from shoal.runtime.base import forkserver
from shoal.runtime.models.providers import KEY_VARIABLES
from shoal.runtime.storage.error_text import METADATA_HOSTS

STORE_PREFIXES = {
    "s3": ("AWS_",),
    "gs": ("GOOGLE_", "SERVICE_ACCOUNT"),
    "az": ("AZURE_", "IDENTITY_ENDPOINT", "IDENTITY_HEADER", "MSI_ENDPOINT", "MSI_SECRET"),
}
_FOR_CREDENTIAL_PROGRAMS = re.compile(
    r"TMPDIR|USER|LOGNAME|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE"
    r"|CLOUDSDK_CONFIG|GCE_METADATA_\w+|NO_GCE_CHECK|IMDS_ENDPOINT"
)
_PATH_VARIABLE = re.compile(
    r"\w+_(FILE|PATH|DIR|BUNDLE|CONFIG)|GOOGLE_APPLICATION_CREDENTIALS|(GOOGLE_)?SERVICE_ACCOUNT"
)
_NEVER_PROXIED = ("localhost", "127.0.0.1", "::1", *METADATA_HOSTS)
_RAY_SECRETS = frozenset({"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "SHOAL_TOKEN"})
_SHORTEST_SECRET = 12  # a shorter key, such as the placeholder "none", would match unrelated variables


def store_variables(environment: Mapping[str, str], store: str) -> dict[str, str]:
    """Return the variables that configure the store with this URL, such as `AWS_*` for S3."""
    prefixes = STORE_PREFIXES.get(store.partition(":")[0], ())
    return {
        name: value for name, value in environment.items() if name.startswith(prefixes) and name not in KEY_VARIABLES
    }


def variables_for_daemon(environment: Mapping[str, str], stores: Iterable[str]) -> dict[str, str]:
    """Return the variables of all these stores, in a form that works from any directory."""
    found = (store_variables(environment, store) for store in stores)
    return _with_absolute_paths({name: value for variables in found for name, value in variables.items()})


def common_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return what a store's client and the clouds' credential programs need, other than the store's own variables."""
    chosen = {name: value for name, value in environment.items() if _FOR_CREDENTIAL_PROGRAMS.fullmatch(name)}
    return forkserver.minimal_environment() | _with_absolute_paths(chosen) | _proxy_variables(environment)


def _proxy_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Use lower case only, as libraries disagree on which case comes first. obstore cannot use a SOCKS proxy."""

    def value_of(name: str) -> str:
        return environment.get(name, environment.get(name.upper(), "")).strip()

    proxies = {name: value_of(name) for name in ("http_proxy", "https_proxy", "all_proxy")}
    usable = {name: url for name, url in proxies.items() if url and not url.lower().startswith("socks")}
    if not usable or value_of("no_proxy") == "*":
        return {}
    return usable | {"no_proxy": ",".join(filter(None, (value_of("no_proxy"), *_NEVER_PROXIED)))}


def _with_absolute_paths(variables: Mapping[str, str]) -> dict[str, str]:
    """Resolve the variables that name a file relative to this directory, as the daemon runs in another."""
    return {
        name: os.path.abspath(value) if _PATH_VARIABLE.fullmatch(name) and os.path.exists(value) else value
        for name, value in variables.items()
    }


def is_otlp_headers(name: str) -> bool:
    """Return whether this variable holds headers for an OpenTelemetry collector, which usually include its key."""
    return name.startswith("OTEL_EXPORTER_OTLP_") and name.endswith("_HEADERS")


def without_secrets(environment: Mapping[str, str], store: str, other_keys: Collection[str]) -> dict[str, str]:
    """Return the environment for a kernel: no provider key under any name, no store credential and no Ray token."""
    withheld = KEY_VARIABLES | _RAY_SECRETS | store_variables(environment, store).keys()
    known = [*other_keys, *(environment.get(name, "").strip() for name in KEY_VARIABLES)]
    keys = [key for key in known if len(key) >= _SHORTEST_SECRET]
    return {
        name: value
        for name, value in environment.items()
        if name not in withheld and not is_otlp_headers(name) and not any(key in value for key in keys)
    }


def user_environment(directory: Path) -> dict[str, str]:
    """Return this process's environment, without what `uv run` added to start Shoal from another project."""
    environment = dict(os.environ)
    prefix = Path(sys.prefix)
    added_by_uv = "UV_RUN_RECURSION_DEPTH" in environment and environment.get("VIRTUAL_ENV") == sys.prefix
    if added_by_uv and not directory.is_relative_to(prefix.parent):
        del environment["VIRTUAL_ENV"]
        path = environment.get("PATH", "").split(os.pathsep)
        environment["PATH"] = os.pathsep.join(entry for entry in path if Path(entry) != prefix / "bin")
    return environment
