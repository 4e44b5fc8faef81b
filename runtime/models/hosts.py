"""The providers that can be named in `provider/model`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass

from shoal.runtime.errors import UsageError

COMPATIBLE = "compatible"


@dataclass(frozen=True)
class Host:
    base_url: str
    key_variable: str
    default_model: str


HOSTS = {
    "openai": Host("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-5.2"),
    "gemini": Host(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "gemini-3.1-pro-preview"
    ),
    "openrouter": Host("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "anthropic/claude-sonnet-4.5"),
    "deepseek": Host("https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-v4-pro"),
    "groq": Host("https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"),
    "cerebras": Host("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", "gpt-oss-120b"),
}
COMPATIBLE_KEY_VARIABLE = "SHOAL_API_KEY"

# Kept from kernels whether or not Shoal can call the provider.
KEY_VARIABLES = frozenset(
    {COMPATIBLE_KEY_VARIABLE, *(host.key_variable for host in HOSTS.values())}
    | {"ANTHROPIC_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_API_KEY", "FIREWORKS_API_KEY", "KIMI_API_KEY"}
    | {"MINIMAX_API_KEY", "MISTRAL_API_KEY", "MODEL_API_KEY", "MOONSHOT_API_KEY", "PRIME_API_KEY", "XAI_API_KEY"}
)


def find_keys(environment: Mapping[str, str], compatible_url: str | None) -> dict[str, str]:
    """The keys in an environment, by the endpoint that each is for."""
    variables = {host.base_url: host.key_variable for host in HOSTS.values()}
    if compatible_url and environment.get(COMPATIBLE_KEY_VARIABLE):
        variables[compatible_url] = COMPATIBLE_KEY_VARIABLE
    return {url: key for url, name in variables.items() if (key := environment.get(name, "").strip())}


def default_model(keys: Mapping[str, str]) -> str | None:
    return next((f"{name}/{host.default_model}" for name, host in HOSTS.items() if host.base_url in keys), None)


def find_endpoint(name: str, compatible_url: str | None, keys: Mapping[str, str]) -> tuple[str, str | None]:
    """A model's base URL, and the variable that holds its key if it has one."""
    provider, _, model = name.partition("/")
    providers = [COMPATIBLE, *HOSTS]
    if not model or provider not in providers:
        near = difflib.get_close_matches(provider, providers, 1)
        hint = f"did you mean {near[0]}?" if near and model else f"the providers are {', '.join(providers)}"
        raise UsageError(f"the model {name!r} is not provider/model with a known provider; {hint}")
    if provider == COMPATIBLE:
        if not compatible_url:
            raise UsageError(f"{name} needs its server's address; set SHOAL_BASE_URL, as in http://localhost:8000/v1")
        url, source = compatible_url, COMPATIBLE_KEY_VARIABLE if compatible_url in keys else None
    else:
        url, source = HOSTS[provider].base_url, HOSTS[provider].key_variable
        if url not in keys:
            raise UsageError(f"{name} needs a key; set {source}")
    if not (key := keys.get(url, "")).isascii() or not key.isprintable():
        raise UsageError(f"{source} holds characters that no key has; copy the key again")
    return url, source
