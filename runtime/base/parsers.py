"""Parsers for the values that people write in flags, environment variables and settings files.

A parser takes text or a TOML value and returns the checked value. Otherwise it raises ValueError with a description of
what it expects, worded to follow "NAME must be". The description never quotes the value, which could be a secret.
"""

from __future__ import annotations

import difflib
import ipaddress
import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

T = TypeVar("T")
Parser = Callable[[object], Any]

LONGEST_SECONDS = 100 * 365 * 86_400
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|[smhdw])\s*"


def suggest(name: str, known: Collection[str], plural: str, spell: Callable[[str], str] = str) -> str:
    """Return advice for an unknown name: the closest known name, or all of them if none is close."""
    if close := difflib.get_close_matches(name, known, 1):
        return f"did you mean {spell(close[0])}?"
    return f"the {plural} are {', '.join(map(spell, sorted(known)))}"


def duration(value: object) -> float:
    """Parse text such as `90s` or `1h30m` into seconds. A number without a unit is seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("a duration such as 90s, 10m or 2h")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if seconds > LONGEST_SECONDS:
        raise ValueError("a duration of at most 100 years")
    return seconds


def positive_duration(value: object) -> float:
    if (seconds := duration(value)) <= 0:
        raise ValueError("a duration above zero, such as 90s")
    return seconds


def whole_number(minimum: int) -> Callable[[object], int]:
    """Return a parser for whole numbers from `minimum` up. Commas or underscores may separate thousands."""

    def parse(value: object) -> int:
        text = str(value).strip()
        digits = re.sub("[,_]", "", text)
        if not re.fullmatch(r"\d{1,15}|\d{1,3}([,_]\d{3}){1,4}", text) or int(digits) < minimum:
            raise ValueError(f"a whole number, {minimum:,} or more")
        return int(digits)

    return parse


def size(value: object) -> int:
    """Parse text such as `500MB` into bytes. Units are powers of 1024."""
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([kmg])i?b?", str(value).strip().lower())):
        raise ValueError("a size such as 500MB or 2GB")
    return int(float(match[1]) * {"k": 2**10, "m": 2**20, "g": 2**30}[match[2]])


def dollars(value: object) -> float:
    text = str(value).strip().removeprefix("$")
    if not re.fullmatch(r"\d{1,15}(\.\d*)?|\.\d+", text) or float(text) == 0:
        raise ValueError("dollars, above zero, such as 2.50")
    return float(text)


def price(value: object) -> tuple[float, ...]:
    parts = value if isinstance(value, list) else str(value).split(",")
    if not 2 <= len(parts) <= 4 or not all(re.fullmatch(r"\d{1,15}(\.\d*)?", str(part).strip()) for part in parts):
        raise ValueError("dollars per million tokens of input, output and optionally cache reads and writes, as 3,15")
    return tuple(map(float, parts))


def boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text in ("true", "on", "yes", "1"):
        return True
    if text in ("false", "off", "no", "0"):
        return False
    raise ValueError("true or false")


def one_of(*choices: T) -> Callable[[object], T]:
    def parse(value: object) -> T:
        if value not in choices:
            raise ValueError(" or ".join(f'"{choice}"' for choice in choices))
        return choices[choices.index(value)]

    return parse


def line(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise ValueError("one line of text")
    return value.strip()


def words(value: object) -> tuple[str, ...]:
    """Parse a list, or text that is split as a shell would split it."""
    items = value if isinstance(value, list | tuple) else shlex.split(line(value))
    return tuple(map(line, items))


def project_patterns(value: object) -> tuple[str, ...]:
    patterns = words(value)
    if any(not pattern.strip("/.") or ".." in pattern.split("/") for pattern in patterns):
        raise ValueError("paths inside the project, such as data or *.env")
    return patterns


def absolute_paths(value: object) -> tuple[str, ...]:
    paths = tuple(map(os.path.expanduser, words(value)))
    if not all(map(os.path.isabs, paths)):
        raise ValueError("whole paths, such as /opt/tools or ~/.cargo")
    return paths


def command(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a shell command")
    return value


def commands(value: object) -> tuple[str, ...]:
    """Parse one shell command or a list of them. An empty command is refused, because it would always pass."""
    parsed = tuple(map(command, value if isinstance(value, list | tuple) else [value]))
    if not all(text.strip() and "\0" not in text for text in parsed):
        raise ValueError("a shell command")
    return parsed


def tables(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("tables such as [hosts.NAME] in a settings file")
    return value


def merge_tables(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested tables key by key. Where both have any other value, that of `changes` wins."""
    nested = (name for name, value in changes.items() if isinstance(value, dict) and isinstance(base.get(name), dict))
    return {**base, **changes} | {name: merge_tables(base[name], changes[name]) for name in nested}


def is_http_url(url: str) -> bool:
    """Return whether this is an HTTP or HTTPS URL with a host, a usable port and no user name."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.username
    except ValueError:
        return False


def base_url(value: object) -> str:
    url = line(value).rstrip("/").removesuffix("/chat/completions")
    if not is_http_url(url) or " " in url or urlsplit(url).query or urlsplit(url).fragment:
        raise ValueError("an address such as http://localhost:8000/v1, with any key in SHOAL_API_KEY instead")
    return url


def gateway_address(value: object) -> str:
    """Parse an HTTPS URL, or a loopback address for plain HTTP, which becomes `HOST:PORT`."""
    text = line(value).removesuffix("/")
    if match := re.fullmatch(r"(?:http://)?((?:localhost|127\.0\.0\.1):\d{1,5})", text):
        return match[1]
    if re.fullmatch(r"https://(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d+)?", text, re.ASCII) and is_http_url(text):
        return text
    raise ValueError(
        "https://HOST:PORT, or this end of an SSH tunnel such as localhost:7433, since keys pass through it"
    )


def ip_address(value: object) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if value == "localhost" else line(value)))
    except ValueError:
        raise ValueError("an IP address of this machine, or 0.0.0.0 for all of them") from None


def port(value: object) -> int:
    if not re.fullmatch(r"\d{1,5}", text := str(value).strip()) or not 0 < int(text) <= 65_535:
        raise ValueError("a port number, from 1 to 65535")
    return int(text)


def file_path(value: object) -> str:
    return os.path.abspath(os.path.expanduser(line(value)))


def user_name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name := line(value)):
        raise ValueError("up to 64 letters, digits and . _ - @ +, beginning with a letter or digit")
    return name


def store_url(value: object) -> str:
    """Parse a URL or a local path. A path becomes an absolute `file://` URL."""
    text = line(value)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    elif "://" in text:
        return text.rstrip("/")
    return Path(text).expanduser().resolve().as_uri()
