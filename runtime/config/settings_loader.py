"""Load settings from flags, environment variables and settings files, and record which projects the user trusts.

Every command imports this module at start, so it must not import anything slow, such as pydantic.
"""

from __future__ import annotations

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shoal.runtime.base import parsers
from shoal.runtime.base.text import decode
from shoal.runtime.config import mcp_servers, model_tables
from shoal.runtime.config.home import Home
from shoal.runtime.config.permission_levels import SANDBOXED_LEVELS
from shoal.runtime.config.project_files import WORKING_TREE, ProjectFiles
from shoal.runtime.config.settings import DECLARATIONS, Settings, flag_name, parse_value, variable_name
from shoal.runtime.errors import UsageError

PROJECT_FILE = Path(".shoal", "config.toml")
_OTHER_VARIABLES = ("home", "api_key", "token")  # these SHOAL_* variables are valid, but they are not settings
_MAX_FILE_BYTES = 2**20


def load(
    home: Home,
    directory: Path,
    environment: Mapping[str, str],
    flags: Mapping[str, object],
    name_in_errors: Callable[[str], str] = flag_name,
    files: ProjectFiles = WORKING_TREE,
) -> Settings:
    """Read the settings for a command that runs in `directory`. Raises UsageError.

    Flags override variables, which override the project's file, which overrides the user's. Tables merge by name.
    """
    values: dict[str, Any] = {}
    from_files = _from_files(home, directory, files)
    for layer in (*from_files, _from_variables(environment), _from_flags(flags, name_in_errors)):
        given = {name: (source, parse_value(name, value, source)) for source, name, value in layer}
        _replace_permission_level(values, given)
        for name, (_, parsed) in given.items():
            values[name] = values.get(name, {}) | parsed if isinstance(parsed, dict) else parsed
    if flags.get("sandbox_network") and not (values.get("sandbox") or values.get("permissions") in SANDBOXED_LEVELS):
        network, sandbox = name_in_errors("sandbox_network"), name_in_errors("sandbox")
        raise UsageError(f"{network} only opens a sandbox's network; add {sandbox}, or there is none")
    if "mcp" in values:
        values["mcp"] = mcp_servers.checked(values["mcp"])
    if "models" in values:
        values["models"] = model_tables.checked(values["models"], values.get("hosts", {}))
        for table in values["models"].values():
            if flags.get("effort") and "effort" in table:
                table["effort"] = values["effort"]
    return Settings(**values)


def _replace_permission_level(values: dict[str, Any], given: Mapping[str, tuple[str, Any]]) -> None:
    """Drop the level in `values` if a later layer gives one, by either of the two settings that can."""
    sandbox_source, sandbox = given.get("sandbox", ("", False))
    level_source, level = given.get("permissions", ("", None))
    if sandbox and level not in (None, "sandboxed"):
        raise UsageError(f"{sandbox_source} means the level sandboxed, but {level_source} is {level}; give only one")
    if sandbox or level:
        values.pop("sandbox", None)
        values.pop("permissions", None)


_GivenValue = tuple[str, str, object]
"""The source of a value as an error would name it, the setting's name, and the unparsed value."""


def _from_files(home: Home, directory: Path, files: ProjectFiles) -> Iterator[Iterator[_GivenValue]]:
    yield _from_file(home.config, WORKING_TREE, trusted=True)
    if project := find_project(home, directory, files):
        yield _from_file(project / PROJECT_FILE, files, trusted=is_trusted(home, project))


def _from_file(file: Path, files: ProjectFiles, trusted: bool) -> Iterator[_GivenValue]:
    for name, value in _read_toml(files.source(file)).items():
        if name == "api_key":
            raise UsageError(f"{file} must not hold a key; remove api_key and set SHOAL_API_KEY")
        if name not in DECLARATIONS:
            advice = parsers.suggest(name.lower(), DECLARATIONS, "settings")
            raise UsageError(f"{name} in {file} is not a setting; {advice}")
        if DECLARATIONS[name].needs_trust and not trusted:
            raise UsageError(f"{file} sets {name}, which needs your trust; read it, then run `shoal trust`")
        is_path = name == "store" or DECLARATIONS[name].parse is parsers.file_path
        if is_path and isinstance(value, str) and "://" not in value:  # a path is relative to the file
            value = str(file.parent / os.path.expanduser(value))
        yield f"{name} in {file}", name, value


def _from_variables(environment: Mapping[str, str]) -> Iterator[_GivenValue]:
    for variable, text in environment.items():
        name = variable.removeprefix("SHOAL_").lower()
        if not variable.startswith("SHOAL_") or not text or name in _OTHER_VARIABLES:
            continue
        if name not in DECLARATIONS:
            advice = parsers.suggest(name, [*DECLARATIONS, *_OTHER_VARIABLES], "settings", variable_name)
            raise UsageError(f"{variable} is not a setting; {advice}")
        yield variable, name, text


def _from_flags(flags: Mapping[str, object], name_in_errors: Callable[[str], str]) -> Iterator[_GivenValue]:
    for name, value in flags.items():
        if value is not None and value != ():
            yield name_in_errors(name), name, value


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            text = decode(stream.read(_MAX_FILE_BYTES))
        if text is None:
            raise UsageError(f"{file} is not text; save it as UTF-8")
        return tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"cannot read {file} ({error.strerror}); fix that, or remove it") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{file} is not valid TOML: {error}; write lines like model = "provider/name"') from None


def find_project(home: Home, directory: Path, files: ProjectFiles = WORKING_TREE) -> Path | None:
    """Return the nearest folder, from `directory` upwards, that has a project settings file.

    The user's own file does not count. Neither does `~/.shoal/config.toml` when SHOAL_HOME points elsewhere.
    """
    user_files = (home.config, Path("~/.shoal/config.toml").expanduser())
    for folder in (directory, *directory.parents):
        if folder / PROJECT_FILE not in user_files and os.path.isfile(files.source(folder / PROJECT_FILE)):
            return folder
    return None


def is_trusted(home: Home, project: Path) -> bool:
    return home.trusted.exists() and project.as_uri() in home.trusted.read_text().split()


def trust(home: Home, project: Path) -> None:
    """Allow the project's file to set the settings that need trust."""
    if not is_trusted(home, project):
        home.create()
        with home.trusted.open("a") as trusted:
            print(project.as_uri(), file=trusted)
