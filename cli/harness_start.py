"""What a new swarm takes of the harness from the command that starts it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from shoal.cli.harness_project import project_of, top_of
from shoal.cli.terminal import note
from shoal.cluster.client import Client, Json
from shoal.runtime.errors import UsageError
from shoal.runtime.text import clean, one_line

SKILL_PLACES = (".shoal/skills", ".agents/skills", ".claude/skills")
MAX_FOLDERS = 200
MAX_DESCRIPTION = 1024


def for_new_swarm(client: Client, with_folders: bool = True) -> Json:
    top = top_of(client.home, client.directory)
    return {
        "project": project_of(client.home, top),
        "folders": _skill_folders(client, top) if with_folders else [],
        "auto_refine": client.settings.auto_refine,
    }


def upload(client: Client, packed: list[bytes]) -> list[str]:
    """Store those of these bundles that the store lacks, and return the keys of all."""
    from shoal.runtime.harness import bundles

    keys = [bundles.key(data) for data in packed]
    for key in client.request("POST", "harness/bundles/missing", {"keys": keys}) if keys else ():
        client.request("PUT", "harness/bundles", packed[keys.index(key)])
    return keys


def _skill_files(client: Client, top: Path) -> Iterator[Path]:
    """The nearest first."""
    inside = [folder for folder in (client.directory, *client.directory.parents) if folder.is_relative_to(top)]
    places = [folder / place for folder in inside for place in SKILL_PLACES]
    places += [client.home.path / "skills", *(Path(os.path.expanduser("~"), place) for place in SKILL_PLACES[1:])]
    for place in filter(os.path.isdir, dict.fromkeys(places)):
        yield from sorted(place.glob("*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"))


def _skill_folders(client: Client, top: Path) -> list[Json]:
    """One that cannot be read is reported and left out, since it may belong to another program."""
    found: dict[str, tuple[str, bytes]] = {}
    for file in _skill_files(client, top):
        if len(found) >= MAX_FOLDERS:
            note(f"only the nearest {MAX_FOLDERS} skill folders are loaded")
            break
        try:
            if skill := _read_skill(file):
                found.setdefault(skill[0], skill[1:])
        except (UsageError, OSError) as error:
            note(f"left out a skill: {error}")
    keys = upload(client, [data for _, data in found.values()]) if found else []
    return [{"name": name, "description": found[name][0], "bundle": key} for name, key in zip(found, keys, strict=True)]


def _read_skill(file: Path) -> tuple[str, str, bytes] | None:
    from shoal.runtime.harness import bundles, front_matter

    files = bundles.read_folder(file.parent, bundles.MAX_FOLDER_BYTES)
    if file.name not in files:
        raise UsageError(f"{file} is not a file inside its folder; link the whole folder instead")
    files["SKILL.md"] = files.pop(file.name)
    fields, _ = front_matter.parse(files["SKILL.md"], str(file))
    if fields.get("disable-model-invocation") is True:
        return None
    description = fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise UsageError(f"{file} has no description; add a line `description: what it does, and when to use it`")
    name = one_line(clean(str(fields.get("name") or file.parent.name)), 64)
    return name, one_line(clean(description), MAX_DESCRIPTION), bundles.pack(files)
