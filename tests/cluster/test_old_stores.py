"""Every store that a release has written must open with nothing lost. tests/released checks pickles in more detail."""

import json
import sys
import tarfile
from pathlib import Path

import pytest

from tests.fixtures.make_store import OWNER, PORT, PROJECT
from tests.support.model import Say, ScriptedModel
from tests.support.shoal import Shoal

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVES = sorted(FIXTURES.glob("*.tar.gz"))


class ContinuingModel(ScriptedModel):
    """Finishes the conversations in an old store, whose scripts it does not have."""

    def __init__(self):
        super().__init__(port=PORT)
        child = "rlm.finish(open('file').read())"
        self.scripts = {
            f"s{n}": (lambda request: child if "Task from" in request.mail else Say("went on"),) for n in range(20)
        }
        self.numbers = iter(range(20, 100))


def check_unattended(shoal):
    """Check the schedule, plan, harness and variables that stores have held since format 2."""
    assert "0 0 29 2 *" in shoal("schedule", "ls").stdout and "the plan" in shoal("approve", "--list").stdout
    shoal("approve", "planner")
    assert shoal("wait", "planner").stdout == "went on\n"
    look = (
        "import helper; print(mine, helper.tries(), rlm.harness.get('a flaky test').content, "
        "await rlm.cache.get(['key']), files[0].path, len(shards), study.findings)"
    )
    assert shoal("py", "learner", look).stdout.strip() == "5 3 retry it {'key': [1]} file 1 []"


def check_coding(shoal):
    """Check the undo, the permission level and the waiting cell that stores have held since format 3."""
    assert [event["cause"] for event in shoal.events("coder") if event["kind"] == "files_changed"] == ["work", "undo"]
    assert "* ask" in shoal("permissions", "coder").stdout and "approved = True" in shoal("approve", "coder").stderr
    assert shoal("wait", "coder").stdout == "went on\n"
    assert shoal("py", "coder", "approved").stdout == "True\n"


def check_team(shoal):
    """Check the token, the daily limit and the change of owner that stores have held since format 3."""
    assert [token["name"] for token in json.loads(shoal("token", "list", "--json").stdout)] == ["analyst"]
    people = json.loads(shoal("daily-limit", "--json").stdout)["people"]
    assert {person["person"]: person["limit"] for person in people}["analyst"] == 5
    assert shoal.agents()["inherited"]["owner"] == OWNER


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_an_old_store_opens(archive, tmp_path):
    PROJECT.mkdir(exist_ok=True)
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "home", filter="data")
    with ContinuingModel() as model, Shoal(tmp_path / "home", tmp_path / "project", model) as shoal:
        shoal.env["SHOAL_USER"] = OWNER
        assert shoal("wait", "crashed").stdout == "went on\n"
        outcomes = {path: row["outcome"] for path, row in shoal.agents().items()}
        is_format_1 = archive.name == "format-1.tar.gz"
        if not is_format_1:
            assert (outcomes.pop("learner"), outcomes.pop("planner")) == ("done", None)
            check_unattended(shoal)
        if archive.name >= "format-3":
            assert outcomes.pop("coder") is None
            check_coding(shoal)
            assert outcomes.pop("inherited") == "done"
            check_team(shoal)
            assert (outcomes.pop("asked"), outcomes.pop("asked/chunk-0")) == (None, "done")
            assert shoal("results", "asked").stdout.count('"an answer"') == 2
        assert outcomes == {
            **dict.fromkeys(("done", "done/map1-0", "done/map1-1", "done/helper", "stopped/map1-0"), "done"),
            **dict.fromkeys(("crashed", "crashed/map1-0", "crashed/map1-1"), "done"),
            **dict.fromkeys(("stopped", "stopped/map1-1"), "stopped"),
            "copy": None,
        }
        assert shoal("wait", "crashed/map1-1").stdout == "content\n"
        assert shoal("wait", "done/helper").stdout == '{"n": 3}\n'
        assert all("matches" in shoal("replay", agent).stdout for agent in ("done", "done/helper", "crashed"))
        look = "print(numbers, len(text), step, helper.name, len(rlm.history.search('needle hay')) > 0)"
        # The clone in format 1 was made before the last snapshot.
        for agent, step in (("done", 39), ("copy", 38 if is_format_1 else 39)):
            assert shoal.follow_up(agent, look).endswith(f"[1, 2, 3] 5000 {step} helper True")
        if sys.version_info[:2] == (3, 11):  # The stores hold this class as bytecode for 3.11.
            assert shoal.follow_up("done", "rows == [Row(n=1), Row(n=2)]") == "True"


def test_a_store_of_format_2_with_numbers_that_do_not_parse_opens(tmp_path):
    """The routes once accepted these numbers. The swarm `held` was paused after the user had stopped `held/x`."""
    PROJECT.mkdir(exist_ok=True)
    (PROJECT / "file").write_text("content")
    with tarfile.open(FIXTURES / "damaged" / "format-2.tar.gz") as packed:
        packed.extractall(tmp_path / "home", filter="data")
    with ContinuingModel() as model, Shoal(tmp_path / "home", tmp_path / "project", model) as shoal:
        for swarm in ("fractional-limit", "nan-steps", "nan-timeout", "nan-price", "infinite-gate", "nan-timer"):
            assert shoal("py", swarm, "kept").stdout == "42\n", swarm
        assert "2100-01-01" in shoal("schedule", "ls").stdout
        assert "100,000 tokens" in shoal("send", "fractional-limit", "x" * 100_000, "--wait", code=3).stderr
        shoal("resume", "held")
        assert [shoal.agents()[path]["outcome"] for path in ("held", "held/x", "held/y")] == ["done", "stopped", "done"]
