"""Print the commands, the Python API and the settings of the Shoal that this Python has installed, as JSON."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import click
from signatures import describe, signature

import shoal
from shoal.cli.main import cli
from shoal.runtime.repo import Repo

SAMPLES = ("true", "2048", "90m", "2GB", "3,15", "$2.50", "/a /b", "localhost:7433", "http://localhost:8000/v1", "-1")
"""Each setting is given each of these values through its variable."""


def commands(command, path):
    """Yield the path and the parameters of a command and of every command under it."""
    context = click.Context(command, **command.context_settings)
    parameters = command.get_params(context)
    arguments = [one for one in parameters if isinstance(one, click.Argument)]
    described = {f"argument {position}": parameter(one) for position, one in enumerate(arguments, 1)}
    for option in parameters:
        if isinstance(option, click.Option):
            described |= dict.fromkeys(option.opts + option.secondary_opts, parameter(option))
    required = [one.opts[-1] if isinstance(one, click.Option) else "argument" for one in parameters if one.required]
    yield path, described | {"required": " ".join(sorted(required))}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def parameter(declared):
    info = declared.to_info_dict()
    facts = ["takes no value" if info.get("is_flag") else f"takes {info['nargs']}".replace("-1", "any number")]
    default = None if info["default"] is False or info["default"] == () else info["default"]
    facts.append(f"default {default}")
    if info["multiple"]:
        facts.append("repeatable")
    return facts + [f"choice {choice}" for choice in info["type"].get("choices", ())]


def python_api():
    names = {f"shoal.{name}": describe(getattr(shoal, name)) for name in shoal.__all__}
    classes = (shoal.Client, shoal.AsyncClient, shoal.Agent, shoal.Event, shoal.Paused, Repo)
    constructors = {f"{cls.__name__}()": signature(cls) for cls in classes}
    return names | constructors | {"shoal.runtime.repo.Repo": describe(Repo)}


def settings(folder):
    """For each setting, give its default, what its variable accepts, and whether a project file needs trust for it."""
    # These modules are not public, and their paths differ between releases. The commands have imported them.
    (module,) = [one for name, one in sys.modules.items() if name.endswith("settings") and hasattr(one, "Settings")]
    (loader,) = [one for name, one in sys.modules.items() if name.startswith(module.__name__) and hasattr(one, "load")]
    home = next(one for name, one in sys.modules.items() if name.endswith(".home")).Home(folder / "home")
    project_file = folder / "project" / ".shoal" / "config.toml"
    project_file.parent.mkdir(parents=True)

    def load(name, directory, environment):
        try:
            return getattr(loader.load(home, directory, environment, {}), name)
        except shoal.UsageError as error:
            return error

    found = {}
    for name in (field.name for field in dataclasses.fields(module.Settings)):
        variable = f"SHOAL_{name.upper()}"
        values = {text: load(name, folder, {variable: text}) for text in SAMPLES}
        accepted = [
            f"{text} -> {json.dumps(value)}".replace(Path.cwd().as_uri(), "CWD")
            for text, value in values.items()
            if not isinstance(value, shoal.UsageError)
        ]
        project_file.write_text(f"{name} = 'x'")
        needs_trust = "shoal trust" in str(load(name, folder / "project", {}))
        found[name] = {"default": json.dumps(load(name, folder, {})), "needs trust": needs_trust, variable: accepted}
    others = ("SHOAL_HOME", "SHOAL_API_KEY", "SHOAL_TOKEN")
    return found | {"(other variables)": [name for name in others if load("model", folder, {name: "x"}) is None]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        observed = {"commands": dict(commands(cli, "shoal")), "python": python_api()}
        json.dump(observed | {"settings": settings(Path(scratch))}, sys.stdout)
