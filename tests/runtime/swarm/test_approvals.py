"""Test the rules for permission levels and for requests to approve a cell or a command."""

import pytest

from shoal.runtime.base.values import Value
from shoal.runtime.errors import PermissionDenied, UsageError
from shoal.runtime.protocol.autonomy import AutonomySettings, Question
from shoal.runtime.protocol.permissions import Permissions
from shoal.runtime.protocol.swarm_config import Sandbox
from shoal.runtime.swarm import questions
from tests.runtime.swarm.test_autonomy import answer, swarm_with
from tests.support.rules import TEXT
from tests.support.swarms import swarm_config


def ask(swarm, member, kind):
    question = Question(id=f"q{len(swarm.events)}", agent=member.id, kind=kind, text=TEXT)
    return questions.ask(swarm.rules, member, question, False)


def test_a_swarm_stored_with_no_level_stays_in_its_sandbox_until_the_user_changes_that():
    config = swarm_config().model_copy(update={"sandbox": Sandbox(network=True)})
    assert Permissions.of(config, AutonomySettings()) == Permissions("sandboxed", False, Sandbox(network=True))
    assert Permissions.of(config, AutonomySettings(permissions="ask")).sandbox is None
    assert Permissions.of(swarm_config(), AutonomySettings()) == Permissions("full", False, None)


@pytest.mark.parametrize(
    ("autonomy", "why"),
    [
        ({}, "not in a sandbox"),
        ({"permissions": "read-only"}, "read-only"),
        ({"permissions": "sandboxed", "planning": True}, "not approved yet"),
    ],
)
def test_only_the_sandboxed_level_may_ask_to_run_a_command_outside(autonomy, why):
    swarm, root = swarm_with(**autonomy)
    with pytest.raises(PermissionDenied, match=why):
        ask(swarm, root, "command")


def test_a_request_waits_in_an_autonomous_run_and_an_answer_with_text_does_not_approve_it():
    swarm, root = swarm_with(permissions="sandboxed", autonomous=True)
    ask(swarm, root, "command")
    swarm.report_idle(root)
    with pytest.raises(UsageError, match="with no text"):
        answer(swarm, "approve", Value.of_text("no"))
    assert root.open and not root.inbox
    answer(swarm, "approve")
    assert [(message.command, message.text) for message in root.inbox] == [("run_outside", TEXT)]


def test_a_question_with_the_same_text_is_not_the_same_request():
    swarm, root = swarm_with(permissions="sandboxed")
    assert ask(swarm, root, "question") != ask(swarm, root, "command") == ask(swarm, root, "command")


@pytest.mark.parametrize(("level", "kind", "later"), [("ask", "cell", "full"), ("sandboxed", "command", "read-only")])
def test_a_new_level_withdraws_a_request_without_approving_it(level, kind, later):
    swarm, root = swarm_with(permissions=level)
    ask(swarm, child := swarm.spawn(root), kind)
    swarm.instruct(root, text=None, conduct={"permissions": later})
    assert not swarm.state.questions and not any(message.verdict for message in child.inbox)


def test_the_cells_of_a_wide_map_can_all_wait():
    swarm, root = swarm_with(permissions="ask")
    for item in swarm.map(root, questions.MAX_OPEN + 1)[2]:
        ask(swarm, item, "cell")
    assert len(swarm.state.questions) == questions.MAX_OPEN + 1
