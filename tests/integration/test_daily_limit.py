"""Daily limits and usage by person, from the command line."""

import json

import pytest

from tests.support.model import Say
from tests.support.seaweed import free_ports
from tests.support.shoal import Shoal, until

pytestmark = pytest.mark.slow


def dollars_billed(model):
    return sum(request.tokens * 2 + 10 * 10 for request in model.seen) / 1e6


def test_concurrent_swarms_stay_within_a_daily_limit_through_a_kill_and_finish_when_it_is_raised(own_shoal):
    shoal, limit = own_shoal, 0.25
    assert "not 'lots'" in shoal.refusal("daily-limit", "lots")
    assert "$0.25" in shoal("daily-limit", limit).stdout
    assert "has no known price" in shoal.refusal("run", "Say hello.")
    shoal.env |= {"SHOAL_PRICE": "2,10", "SHOAL_MAX_OUTPUT": "500", "SHOAL_USER": "analyst"}
    # Each swarm alone costs more than the limit, so none can finish by getting ahead of the others.
    steps = ["await rlm.ask_all([f'{n} ' + 'x' * 2000 for n in range(4)])", *["await asyncio.sleep(0.05)"] * 70]
    names = [shoal.detach("import asyncio", *steps, "rlm.finish(7)")[0] for _ in range(3)]

    until(lambda: dollars_billed(shoal.model) > limit / 4, "a quarter of the limit")
    shoal.kill_all()
    assert dollars_billed(shoal.model) < limit * 0.9, "the swarms had already paused"
    assert "the daemon's daily limit of $0.25" in shoal.refusal("wait", names[0], code=3)
    until(lambda: len(shoal.status()["daily_pauses"]) == 3, "every swarm to pause")
    assert limit * 0.7 < dollars_billed(shoal.model) <= limit
    for command in ("ls", "status"):
        assert shoal(command).stdout.count("daily limit") == 3

    shoal("daily-limit", "none")
    assert [shoal("wait", name).stdout for name in names] == ["7\n"] * 3
    own_cost = json.loads(shoal("usage", "--json").stdout)["models"]["compatible/scripted"]["cost"]
    assert own_cost > 3 * limit
    shoal("rm", *names)
    rows = json.loads(shoal("usage", "--by-person", "--json").stdout)["usage"]
    assert {row["person"] for row in rows} == {"analyst"}
    assert own_cost - 1e-9 <= sum(row["cost"] for row in rows) <= dollars_billed(shoal.model) + 1e-9


def test_a_person_sees_only_their_own_figures_and_cannot_raise_their_limit(own_shoal, tmp_path):
    admin, (port,) = own_shoal, free_ports(1)
    admin.env |= {"SHOAL_GATEWAY_PORT": str(port), "SHOAL_PRICE": "2,10", "SHOAL_USER": "boss"}
    analyst = Shoal(tmp_path / "analyst", tmp_path / "analyst's project", admin.model)
    token = admin("token", "create", "analyst").stdout.strip()
    analyst.env |= {"SHOAL_GATEWAY": f"localhost:{port}", "SHOAL_TOKEN": token, "SHOAL_PRICE": "2,10"}
    said = admin("daily-limit", "0.02", "--person", "analyst").stderr
    assert "The count is today's usage, plus" in said and "spelling" not in said
    assert "no token, swarm or usage has the name 'anlyst'" in admin("daily-limit", "1", "--person", "anlyst").stderr
    admin("daily-limit", "none", "--person", "anlyst")
    admin.run(Say("done"))
    reason = analyst.refusal("run", admin.model.script("1"), "--name", "first", code=3)
    assert "analyst's daily limit of $0.02" in reason and "`shoal daily-limit USD --person analyst`" in reason
    calls = len(admin.model.seen)
    said = admin("resume", "first", "--detach").stderr
    assert "first stays paused" in said and "continues" not in said
    assert "first stays paused" in analyst("resume", "first", code=3).stderr
    assert (
        "analyst's daily limit" in analyst.refusal("fork", "first", "Go on.", code=3) and len(admin.model.seen) == calls
    )
    assert "administrator" in analyst.refusal("daily-limit", "100", "--person", "analyst")
    for viewer, people in ((analyst, {"analyst"}), (admin, {"analyst", "boss"})):
        usage = json.loads(viewer("usage", "--by-person", "--json").stdout)["usage"]
        limits = json.loads(viewer("daily-limit", "--json").stdout)["people"]
        assert {row["person"] for row in usage} == {row["person"] for row in limits} == people
    assert limits[0]["limit"] == 0.02 and sum(row["calls"] for row in usage) == calls
    assert "spelling" not in admin("daily-limit", "1", "--person", "boss").stderr
    analyst.env["SHOAL_GATEWAY"] = f"https://localhost:{port}"
    assert "if it has no certificate, use an SSH tunnel" in analyst.refusal("ls", code=1)
