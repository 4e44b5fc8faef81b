"""Turn the errors of obstore and of the vendors' libraries into short text that holds no secret.

They quote URLs, which may hold a signature or a proxy's password, and S3's error documents repeat the session token.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from shoal.runtime.base.text import one_line

METADATA_HOSTS = ("169.254.169.254", "169.254.170.2", "169.254.170.23", "metadata.google.internal")
_SHORTEST_SECRET = 8
_URL = re.compile(r"(\w+://)(?:\S*@)?([\w.:\[\]-]*[\w\]])[^\s'\")]*")
_METADATA_ADDRESS = re.compile(rf"(?:\w+://)?(?:{'|'.join(map(re.escape, METADATA_HOSTS))})\d*(?::\d+)?")
_REQUEST = re.compile(
    r".*?Error performing [A-Z]+ (?:REDACTED|(\S+)) in .*? - (?:Server returned non-2xx status code: )?", re.S
)
_XML_ERROR = re.compile(r"\ufeff?<.*?Code>([^<]*)</Code>(?:.*?<Message>([^<\n]*))?.*", re.S)
_INNERMOST_CAUSE = re.compile(r'reqwest::Error.*?(?:"([^"]*)"|(\w+))[\s,)}]*$', re.S)


def without_secrets(text: str, secrets: Iterable[str], limit: int) -> str:
    """Hide the secrets and any metadata address, and cut each URL down to its host."""
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return one_line(_METADATA_ADDRESS.sub("the metadata service", _URL.sub(r"\1\2", text)), limit)


def describe_request_error(error: Exception, secrets: Iterable[str]) -> str:
    """Name the server and its answer. Times and ids are left out, so that one failure always has the same text."""
    summary, _, details = str(error).partition("\n\nDebug source")
    summary = _XML_ERROR.sub(r"\1 \2", _REQUEST.sub(r"\1 : ", summary, count=1))
    if cause := _INNERMOST_CAUSE.search(details):
        summary += f": {cause[1] or cause[2]}"
    return without_secrets(summary, secrets, 300).replace(" : ", ": ", 1).strip(".: ")
