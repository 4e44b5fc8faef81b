"""Read `[models."provider/name"]` tables, and apply them wherever a model is chosen."""

from types import SimpleNamespace

import pytest

from shoal.cluster.gateway.instructions import choose_model
from shoal.runtime.agent.options import Options
from shoal.runtime.agent.swarm_config import swarm_config
from shoal.runtime.base.values import Value
from shoal.runtime.config import settings_loader
from shoal.runtime.config.home import Home
from shoal.runtime.errors import UsageError
from shoal.runtime.models.prices import Price
from shoal.runtime.protocol.credentials import Credentials
from shoal.runtime.protocol.messages import Profile
from shoal.runtime.protocol.requests import Caller
from shoal.runtime.protocol.swarm_config import SwarmConfig

SETTINGS = """
model = "compatible/main"
child_model = "compatible/tuned"
ask_model = "compatible/tuned"
fallback_model = "compatible/tuned"
base_url = "http://127.0.0.1:1/v1"
context_window = 9000
effort = "low"

[models."compatible/tun*"]
window = 50_000
max_output = 700
price = [3, 15]
effort = "high"
efforts = ["low", "high"]
timeout = "20m"
fenced = true
sees_images = true
structured_output = "none"
headers = { x-team = "tuned" }
extra_body = { provider = { sort = "price" } }

[models."compatible/*"]
headers = { X-Team = "all", x-token = "${TOKEN}" }
extra_body = { top_p = 0.5, provider = { zdr = true } }
"""


@pytest.fixture
def load(tmp_path):
    home = Home(tmp_path / "home")
    home.create()

    def load(text, **flags):
        home.config.write_text(text)
        return settings_loader.load(home, tmp_path, {}, flags)

    return load


def stored_config(loaded):
    config = swarm_config(loaded, {}, {"TOKEN": "hidden-value"}, "/", Value.of_text("prompt"))
    assert "hidden-value" not in config.model_dump_json()
    return SwarmConfig.model_validate_json(config.model_dump_json(exclude_none=True))


def lease_of(config):
    return SimpleNamespace(config=config, profile=Profile(), credentials=Credentials({}, {}))


async def test_tables_apply_to_every_role_to_cells_and_to_a_change_of_model(load):
    loaded = load(SETTINGS)
    config = stored_config(loaded)
    in_cell = await Options(model="compatible/tuned-2").chosen_model(lease_of(config), config.model)
    changed = await choose_model(config.model, "compatible/tuned-3", None, loaded, Caller(keys={}, environment={}))
    for spec in (config.child_model, config.ask_model, config.fallback_model, in_cell, changed):
        assert (spec.window, spec.max_output, spec.price, spec.effort) == (50_000, 700, Price(3, 15), "high")
        assert (spec.timeout, spec.fenced, spec.sees_images) == (1200, True, True)
        assert (spec.quirks.structured_output, spec.quirks.always_sends_cap) == ("none", True)
        assert spec.headers == {"x-team": "tuned", "x-token": "${TOKEN}"}
        assert spec.extra_body == {"top_p": 0.5, "provider": {"zdr": True, "sort": "price"}}
    assert (config.model.window, config.model.effort, config.model.headers["x-team"]) == (9000, "low", "all")


async def test_an_effort_from_a_flag_a_cell_or_a_command_wins_and_is_one_that_the_model_accepts(load):
    assert stored_config(load(SETTINGS, effort="none")).child_model.effort == "low"
    loaded = load(SETTINGS)
    config = stored_config(loaded)
    in_cell = await Options(effort="minimal").chosen_model(lease_of(config), config.child_model)
    changed = await choose_model(config.child_model, None, "none", loaded, Caller(keys={}, environment={}))
    assert in_cell.effort == changed.effort == "low"


def test_a_projects_tables_need_trust(load, tmp_path):
    (tmp_path / ".shoal").mkdir()
    (tmp_path / settings_loader.PROJECT_FILE).write_text('[models."openai/*"]\nwindow = 9000')
    with pytest.raises(UsageError, match="shoal trust"):
        load("")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ('models = "hidden"', "must be tables"),
        ("[models]\nwindow = 9000", "with the quotes"),
        ("[models.openai]\nwindow = 9000", "with the quotes"),
        ('[models."opnai/x"]', "did you mean openai"),
        *(
            (f'[models."openai/x"]\n{line}', fix)
            for line, fix in [
                ("context_window = 9000", "did you mean window"),
                ('api_key = "hidden"', "must not hold a key"),
                ("price = 3", "dollars per million"),
                ("timeout = 0", "above zero"),
                ("structured_output = true", "one of none, json"),
                ('headers = { x-api-key = "hidden" }', "hold a secret"),
                ('headers = { x-a = "Bearer hidden" }', "hold a secret"),
                ('headers = { x-a = "hidden\\nx-b: 1" }', "ASCII text"),
                ('headers = { Host = "hidden" }', "Shoal sets it"),
                ('extra_body = { a = { b = "sk-hidden0123456789abcdef" } }', "hold a secret"),
                ("extra_body = { day = 2026-01-01 }", "JSON values"),
                ("extra_body = { top_p = nan }", "JSON values"),
                ("extra_body = { max_completion_tokens = 5 }", "set max_output"),
                *(
                    (f"extra_body = {{ {field} = 1 }}", f"cannot set {field}")
                    for field in ("model", "messages", "input", "stream", "tools", "n")
                ),
            ]
        ),
    ],
)
def test_a_bad_table_is_refused_without_showing_its_values(load, text, fix):
    with pytest.raises(UsageError, match=fix) as caught:
        load(text)
    assert "hidden" not in str(caught.value)
