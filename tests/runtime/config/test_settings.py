"""Load settings, and check what is derived from their declarations."""

import dataclasses
import subprocess
import sys
import typing

import click
import pytest

from shoal.cli import options
from shoal.runtime.config import settings, settings_loader
from shoal.runtime.config.home import Home
from shoal.runtime.errors import UsageError
from shoal.runtime.protocol.autonomy import AutonomySettings
from shoal.runtime.protocol.constants import LimitName
from shoal.runtime.protocol.swarm_config import Limits, RateSettings, WorkspaceSettings
from tests.runtime.config import settings_page


@pytest.fixture
def load(tmp_path):
    home, project = Home(tmp_path / "home"), tmp_path / "project"
    (project / ".shoal").mkdir(parents=True)
    home.create()

    def load(user="", project_file="", variables=None, **flags):
        home.config.write_text(user)
        (project / settings_loader.PROJECT_FILE).write_bytes(project_file.encode("utf-16"))
        return settings_loader.load(home, project / "deep" / "inside", variables or {}, flags)

    load.trust = lambda: settings_loader.trust(home, project)
    return load


def test_flags_override_variables_then_the_project_then_the_home(load):
    user = "max_agents = 1\nmax_depth = 1\nmax_steps = 1\ncell_timeout = '1h30m'"
    project_file = "max_agents = 2\r\nmax_depth = 2\r\nmax_steps = 2"
    loaded = load(user, project_file, {"SHOAL_MAX_AGENTS": "3", "SHOAL_MAX_DEPTH": "3"}, max_agents="4,000")
    assert (loaded.max_agents, loaded.max_depth, loaded.max_steps, loaded.cell_timeout) == (4000, 3, 2, 5400)


def test_a_project_needs_trust_to_choose_the_endpoint(load):
    with pytest.raises(UsageError, match="shoal trust"):
        load(project_file='base_url = "http://127.0.0.1:9/v1"')
    load.trust()
    assert load(project_file='base_url = "http://127.0.0.1:9/v1/"').base_url == "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"variables": {"SHOAL_MODLE": "x"}}, "SHOAL_MODLE is not a setting; did you mean SHOAL_MODEL?"),
        ({"user": "cell_timout = 3"}, "did you mean cell_timeout?"),
        ({"variables": {"SHOAL_IDLE_UNLOAD": "soon"}}, "SHOAL_IDLE_UNLOAD must be a duration"),
        ({"max_steps": "0"}, "--max-steps must be a whole number, 1 or more"),
        ({"user": "model = compatible/x"}, "is not valid TOML"),
        ({"user": 'api_key = "x"'}, "must not hold a key"),
        ({"variables": {"SHOAL_BASE_URL": "localhost:8000"}}, "SHOAL_BASE_URL must be an address"),
    ],
)
def test_a_wrong_setting_is_named(load, given, message):
    with pytest.raises(UsageError) as error:
        load(**given)
    assert message in str(error.value)


def test_the_settings_that_need_trust():
    """Removing a name from this list lets any cloned repository set it."""
    assert {name for name, declaration in settings.DECLARATIONS.items() if declaration.needs_trust} >= {
        *("base_url", "hosts", "price", "store", "gateway", "workspace_setup", "workspace_include", "packages", "gate"),
        *("hook", "mcp", "sandbox", "sandbox_network", "sandbox_readable", "sandbox_variables", "kernel_memory"),
    }


def test_the_last_source_that_gives_a_permission_level_wins(load):
    assert load().permission_level == "full"
    assert load("sandbox = true", permissions="ask").permission_level == "ask"
    assert load("permissions = 'read-only'", sandbox=True).permission_level == "sandboxed"
    assert load("permissions = 'ask'", variables={"SHOAL_SANDBOX": "false"}).permission_level == "ask"
    with pytest.raises(UsageError, match="--sandbox means the level sandboxed, but --permissions is full"):
        load(sandbox=True, permissions="full")
    with pytest.raises(UsageError, match='--permissions must be "read-only" or "ask" or'):
        load(permissions="none")
    with pytest.raises(UsageError, match="sets permissions, which needs your trust"):
        load("permissions = 'ask'", "permissions = 'full'")


def test_every_default_passes_the_check_of_a_request():
    for name, value in dataclasses.asdict(settings.Settings()).items():
        assert settings.checked(name, value) == value


def test_the_stored_limits_agree_with_the_settings_that_are_limits():
    types, defaults = typing.get_type_hints(settings.Settings), settings.Settings()
    stored = {name: (field.annotation, field.default) for name, field in Limits.model_fields.items()}
    assert stored == {name: (types[name], getattr(defaults, name)) for name in settings.LIMITS}
    assert set(typing.get_args(LimitName)) == set(settings.LIMITS)


def test_other_stored_defaults_agree_with_the_settings():
    defaults = settings.Settings()
    assert AutonomySettings().gate_timeout == defaults.gate_timeout
    assert WorkspaceSettings().max_bytes == defaults.workspace_max
    assert RateSettings().model_dump().items() <= dataclasses.asdict(defaults).items()


def test_flags_reach_the_settings_and_absent_flags_override_nothing(load):
    @click.command()
    @options.gate_options
    @options.start_options
    @options.limit_options
    def command(**flags):
        return load(user="sandbox = true\nmax_depth = 1\nprotect = ['tests']", **flags)

    arguments = ["--gate", "make a", "--gate", "make b", "--sandbox-network", "--max-time", "2h", "--model", "a/b"]
    assert command.main(arguments, standalone_mode=False) == settings.Settings(
        gate=("make a", "make b"),
        sandbox_network=True,
        max_time=7200,
        model="a/b",
        sandbox=True,
        max_depth=1,
        protect=("tests",),
    )


def test_reading_settings_does_not_import_pydantic(tmp_path):
    (tmp_path / "config.toml").write_text("[mcp.files]\ncommand = 'serve .'\ntimeout = '5s'")
    code = (
        "import pathlib, sys, shoal.cli.options; from shoal.runtime.config import home, settings_loader;"
        "folder = pathlib.Path(sys.argv[1]); settings_loader.load(home.Home(folder), folder, {}, {});"
        "print({'pydantic', 'httpx'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True).stdout == "set()\n"


def test_the_settings_page_is_up_to_date():
    page = settings_page.PAGE.read_text()
    assert page == settings_page.updated(page), f"docs/settings.md is out of date; run `{settings_page.COMMAND}`"
