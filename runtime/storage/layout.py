"""The keys under which everything is stored. docs/storage.md describes the layout."""

import re

BLOB_KEY = re.compile(r"swarms/\w+/blobs/[0-9a-f]{64}")
BLOB_SWARM = re.compile(r"swarms/(\w+)/blobs/[0-9a-f]{64}")
"""Finds the id of the swarm in a blob's key."""
WORKSPACE_KEY = re.compile(r"workspaces/(?:trees|packs)/[0-9a-f]{64}")
BUNDLE_KEY = re.compile(r"(?:harness/bundles|swarms/\w+/blobs)/[0-9a-f]{64}")
MARKER = "shoal-store"
RESERVE = "reserved-space"
DAEMON = "daemon"
REGISTRY = "registry"
SWARMS = "swarms"
TEMPORARY = "tmp"
CACHE = "cache"
TOKENS = "tokens"
TREES = "workspaces/trees"
PACKS = "workspaces/packs"


def swarm_of(agent: str) -> str:
    """Return the id of an agent's swarm. It is the root's id, and every descendant's id begins with it."""
    return agent.partition("-")[0]


def map_of(agent: str) -> str | None:
    """Return the id of the map that an agent is an item of. Only an item's id has a third part, its index."""
    return agent.rpartition("-")[0] if agent.count("-") == 2 else None


def swarm_folder(swarm: str) -> str:
    return f"{SWARMS}/{swarm}"


def swarm_log(swarm: str) -> str:
    return f"{SWARMS}/{swarm}/swarm"


def agent_log(agent: str) -> str:
    return f"{SWARMS}/{swarm_of(agent)}/agents/{agent}"


def blob(swarm: str, digest: str) -> str:
    return f"{SWARMS}/{swarm}/blobs/{digest}"


def tree(digest: str) -> str:
    return f"{TREES}/{digest}"


def pack(digest: str) -> str:
    return f"{PACKS}/{digest}"


def cached(digest: str) -> str:
    return f"{CACHE}/{digest}"


def is_cached(key: str) -> bool:
    return key.startswith(f"{CACHE}/")


def is_named_by_content(key: str) -> bool:
    """Return whether the key is a hash of the object, so that every write to it has the same bytes."""
    return bool(BUNDLE_KEY.fullmatch(key) or WORKSPACE_KEY.fullmatch(key))


def token(digest: str) -> str:
    return f"{TOKENS}/{digest}"


def temporary(name: str) -> str:
    return f"{TEMPORARY}/{name}"


def segments(log: str) -> str:
    return f"{log}/log"


def segment(log: str, number: int) -> str:
    return f"{log}/log/{number:010d}.jsonl"


def segment_number(key: str) -> int | None:
    stem = key.rpartition("/")[2].removesuffix(".jsonl")
    return int(stem) if stem.isdecimal() else None


def checkpoint(log: str) -> str:
    return f"{log}/checkpoint"
