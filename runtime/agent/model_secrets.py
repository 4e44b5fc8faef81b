"""Hide from an agent's kernels the variables with which its swarm's models are called."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from shoal.runtime.base import variable_references
from shoal.runtime.protocol.supervisor_types import Lease

_CLOUD_SECRETS = {
    "aws": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "azure": ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD"),
}


def without_model_secrets(lease: Lease) -> Lease:
    """Remove the variables that extra headers refer to, and the secrets of a cloud that serves one of the models."""
    config, credentials = lease.config, lease.credentials
    stored = [config.model_dump(exclude={"mcp"}), lease.profile.model_dump(include={"model"})]
    hidden = {name for value in _header_values(stored) for name in variable_references.names(value)}
    for model in (config.model, config.child_model, config.ask_model, config.fallback_model, lease.profile.model):
        if model and (login := credentials.logins.get(model.base_url)):
            hidden.update(_CLOUD_SECRETS.get(login.kind, ()))
    environment = {name: value for name, value in credentials.environment.items() if name not in hidden}
    return dataclasses.replace(lease, credentials=dataclasses.replace(credentials, environment=environment))


def _header_values(stored: object) -> Iterator[str]:
    """Yield every table of headers as text, whether it belongs to a model or to the settings for one."""
    if isinstance(stored, dict):
        yield str(stored.get("headers", ""))
        stored = list(stored.values())
    if isinstance(stored, list | tuple):
        for item in stored:
            yield from _header_values(item)
