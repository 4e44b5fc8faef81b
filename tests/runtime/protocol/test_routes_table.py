"""The declarations that clients use agree with the models and the handlers that the daemon uses."""

import re
from pathlib import Path

import pytest

from shoal.cluster.gateway.app import ROUTERS
from shoal.runtime.base.values import Value
from shoal.runtime.harness.scope_log import EntryChanged
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol import (
    autonomy,
    causes,
    harness_entries,
    harness_settings,
    json_types,
    messages,
    progress,
    routes,
    supervisor_types,
    swarm_config,
)
from shoal.runtime.protocol.requests import AutonomyChanges
from shoal.runtime.supervisor.harness_user_service import ScopeSelector

MODELS = {
    name: model
    for module in (
        autonomy,
        causes,
        harness_entries,
        harness_settings,
        messages,
        progress,
        supervisor_types,
        swarm_config,
    )
    for name, model in vars(module).items()
} | {"Value": Value, "Usage": Usage, "EntryChanged": EntryChanged, "ScopeSelector": ScopeSelector}
DERIVED = {"crew_ended", "person"}
ADDED_BY_THE_GATEWAY = {"Progress": {"kind"}, "Question": {"path"}, "Timer": {"path"}, "EntryChanged": {"scope"}}


@pytest.mark.parametrize(
    "name", [name[:-4] for name in vars(json_types) if name.endswith("Json") and name != "GoalJson"]
)
def test_each_json_type_has_the_fields_of_its_model(name):
    declared = set(getattr(json_types, f"{name}Json").__annotations__)
    assert declared == set(MODELS[name].model_fields) - DERIVED | ADDED_BY_THE_GATEWAY.get(name, set())


def test_every_autonomy_setting_can_be_changed():
    assert set(vars(AutonomyChanges())) == set(autonomy.AutonomySettings.model_fields) - DERIVED


def test_every_declared_route_has_one_handler_and_is_documented():
    declared = [
        f"{getattr(route, 'method', 'GET')} /v1/{route.path}"
        for route in vars(routes).values()
        if isinstance(route, routes.Route | routes.StreamRoute)
    ]
    served = [f"{route.method} {route.path}" for router in ROUTERS for route in router.routes]
    page = (Path(__file__).parents[3] / "docs/routes.md").read_text()
    assert sorted(served) == sorted(declared)
    assert set(re.findall(r"`([A-Z]+ /v1/[\w/-]+)`", page)) == set(declared), "bring docs/routes.md up to date"
