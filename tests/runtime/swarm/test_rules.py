"""Test the rules for assignments, messages, maps, stops and resumes."""

import random

import pytest

from shoal.runtime.base.values import Value
from shoal.runtime.errors import LimitReached, NotFamily, ShoalError, UsageError
from shoal.runtime.protocol.autonomy import GateRun, Question, Timer
from shoal.runtime.protocol.causes import StopCause
from shoal.runtime.swarm import events, questions, steering, timers
from shoal.runtime.swarm.rules import MAX_CRASHES
from shoal.runtime.swarm.state import SWARM_LOG, SwarmState
from tests.support.rules import SCHEMA, TEXT, Swarm, kinds


def test_an_agent_settles_only_after_its_descendants_and_their_results():
    swarm = Swarm()
    child = swarm.spawn(swarm.root)
    grandchild = swarm.spawn(child)
    for member in (swarm.root, child, grandchild):
        swarm.report_idle(member)
    assert grandchild.result and not child.result and kinds(child) == ["result"]
    swarm.report_idle(child)
    assert child.result and not swarm.root.result
    swarm.report_idle(swarm.root)
    assert swarm.root.result.outcome == "done"


def test_a_running_job_holds_up_the_result():
    swarm = Swarm()
    swarm.report_idle(swarm.root, jobs=True)
    assert swarm.root.open
    swarm.report_idle(swarm.root)
    assert not swarm.root.open


def test_only_parents_siblings_and_children_can_be_reached():
    swarm = Swarm()
    a, b = swarm.spawn(swarm.root, "a"), swarm.spawn(swarm.root, "b")
    leaf = swarm.spawn(a, "leaf")
    for address in ("parent", "root", "b", "root/b", b.id, "leaf", "root/a/leaf"):
        swarm.send(a, address)
    assert (swarm.root.posted, b.posted, leaf.posted) == (3, 4, 3)
    for sender, address in ((leaf, "root"), (leaf, "root/b"), (b, leaf.id), (a, "a"), (swarm.root, "parent"), (a, "x")):
        with pytest.raises(NotFamily):
            swarm.send(sender, address)


def test_a_follow_up_steers_an_open_assignment_and_opens_the_next_after_it():
    swarm = Swarm()
    child, sibling = swarm.spawn(swarm.root, "child", SCHEMA), swarm.spawn(swarm.root)
    swarm.send(swarm.root, "child")
    assert child.assignment == 1
    swarm.report_idle(child, finished=TEXT)
    swarm.send(sibling, "child")
    swarm.report_idle(child, finished=Value.of_text("another"))
    assert child.assignment == 1 and child.result.value == TEXT
    swarm.send(swarm.root, "child")
    assert (child.assignment, child.owes, child.result) == (2, None, None)


def test_a_child_with_a_result_schema_is_reminded_twice_and_not_while_it_waits():
    swarm = Swarm()
    child = swarm.spawn(swarm.root, owes=SCHEMA)
    grandchild = swarm.spawn(child)
    swarm.report_idle(child)
    assert kinds(child) == []
    swarm.report_idle(grandchild)
    for _ in range(2):
        swarm.report_idle(child)
        assert kinds(child) == ["reminder"]
    swarm.report_idle(child)
    assert child.result.outcome == "failed" and "fits the schema" in child.result.reason


def test_a_map_is_given_up_when_its_first_ten_fail_alike():
    swarm = Swarm()
    _, batch, items = swarm.map(swarm.root, 30)
    for number, item in enumerate(items[:10]):
        assert batch.cause is None
        swarm.report_idle(item, error=f"HTTP 401 for request {number}")
    assert batch.cause.startswith("HTTP 401") and batch.pending == 0
    assert {item.result.outcome for item in items[10:]} == {"stopped"}


def test_a_map_goes_on_when_its_failures_differ():
    swarm = Swarm()
    _, batch, items = swarm.map(swarm.root, 12)
    for number, item in enumerate(items[:10]):
        swarm.report_idle(item, error="one cause" if number else "another")
    assert batch.cause is None and batch.pending == 2 and kinds(swarm.root) == ["text"]


def test_reopening_a_stopped_map_resumes_only_its_unfinished_items():
    swarm = Swarm()
    request, batch, (done, unfinished) = swarm.map(swarm.root, 2)
    swarm.report_idle(done)
    swarm.stop(swarm.root, by="user")
    with pytest.raises(LimitReached):
        swarm.spawn(swarm.root)
    swarm.instruct(swarm.root)
    swarm.open_map(swarm.root, request)
    assert (done.busy, unfinished.busy, batch.pending) == (False, True, 1)
    assert unfinished.results[1].outcome == "stopped"


def test_resuming_leaves_alone_a_child_that_its_parent_stopped():
    swarm = Swarm()
    unwanted, wanted = swarm.spawn(swarm.root), swarm.spawn(swarm.root)
    swarm.stop(unwanted, by="parent")
    swarm.stop(swarm.root, by="user")
    swarm.rules.resume(swarm.root)
    assert (unwanted.busy, wanted.busy, swarm.root.busy) == (False, True, True)


def busy(*members):
    return [member.busy for member in members]


@pytest.mark.parametrize("stop_the_root", ["never", "before", "after"])
def test_a_child_that_the_user_stopped_stays_stopped_when_its_root_is_resumed(stop_the_root):
    swarm = Swarm()
    unwanted, wanted = swarm.spawn(swarm.root), swarm.spawn(swarm.root)
    grandchild = swarm.spawn(unwanted)
    for member in {"never": [unwanted], "before": [swarm.root, unwanted], "after": [unwanted, swarm.root]}[
        stop_the_root
    ]:
        swarm.stop(member, by="user")
    swarm.rules.resume(swarm.root)
    assert busy(swarm.root, wanted, unwanted, grandchild) == [True, True, False, False]
    swarm.rules.resume(unwanted)
    assert busy(unwanted, grandchild) == [True, True]


def test_the_children_of_a_root_that_failed_and_was_renamed_are_resumed():
    swarm = Swarm()
    child = swarm.spawn(swarm.root)
    swarm.rules.fail(swarm.root, "the provider is down")
    assert child.result.cause == StopCause(code="failed", origin=swarm.root.id)
    swarm.rules.emit(events.RootRenamed(name="other"))
    swarm.rules.resume(swarm.root)
    assert busy(swarm.root, child) == [True, True]


def test_a_child_that_failed_for_the_same_reason_as_its_parent_is_not_resumed_with_it():
    swarm = Swarm()
    failed, interrupted = swarm.spawn(swarm.root), swarm.spawn(swarm.root)
    steering.interrupt(swarm.rules, interrupted)
    for member in (failed, swarm.root):
        swarm.rules.fail(member, "the provider is down")
    swarm.rules.resume(swarm.root)
    assert (failed.open, interrupted.open, swarm.root.open) == (False, False, True)


def test_a_command_between_a_stop_and_a_resume_changes_nothing_but_a_new_task_does():
    for between, is_resumed in (
        (lambda swarm: steering.command(swarm.rules, swarm.root, "request", "compact", None, None), True),
        (lambda swarm: (swarm.instruct(swarm.root), swarm.stop(swarm.root, by="user")), False),
    ):
        swarm = Swarm()
        child = swarm.spawn(swarm.root)
        swarm.stop(swarm.root, by="user")
        between(swarm)
        swarm.rules.resume(swarm.root)
        assert (swarm.root.open, child.open) == (True, is_resumed)


def test_reopening_a_map_leaves_alone_an_item_that_the_user_stopped():
    swarm = Swarm()
    request, _, (unwanted, wanted) = swarm.map(swarm.root, 2)
    for member in (unwanted, swarm.root):
        swarm.stop(member, by="user")
    swarm.rules.resume(swarm.root)
    swarm.open_map(swarm.root, request)
    assert busy(unwanted, wanted) == [False, True]


@pytest.mark.parametrize("stopped", ["root", "root/child"])
def test_a_stop_holds_back_the_schedule_of_an_agent_that_had_failed(stopped):
    swarm = Swarm()
    child = swarm.spawn(swarm.root, "child")
    timers.start(swarm.rules, Timer(id="t", agent=child.id, kind="schedule", by_user=True, text=TEXT, due=0), 0)
    swarm.rules.fail(child, "the provider is down")
    assert timers.due(swarm.state, 1)
    swarm.stop(swarm.state.at_path(stopped), by="user")
    assert not timers.due(swarm.state, 1)


def test_a_schedule_waits_for_room_in_the_mailbox(monkeypatch):
    monkeypatch.setattr("shoal.runtime.swarm.records.MAX_UNREAD", 2)
    swarm = Swarm()
    sink, sender = swarm.spawn(swarm.root, "sink"), swarm.spawn(swarm.root)
    swarm.report_idle(sink)
    timers.start(swarm.rules, Timer(id="t", agent=sink.id, kind="schedule", by_user=True, text=TEXT, due=0), 0)
    swarm.send(sender, "sink")
    swarm.send(sender, "sink")
    timers.fire(swarm.rules, 1)
    assert not sink.open
    swarm.report_idle(sink)
    timers.fire(swarm.rules, 2)
    assert sink.open and not swarm.state.timers


def test_limits_on_depth_and_agents_refuse_the_whole_call():
    swarm = Swarm(max_depth=1, max_agents=4)
    with pytest.raises(LimitReached, match="--max-depth"):
        swarm.spawn(swarm.spawn(swarm.root))
    with pytest.raises(LimitReached, match=r"only 2 of.*--max-agents"):
        swarm.map(swarm.root, 3)
    assert len(swarm.state.members) == 2


def test_removing_a_child_frees_its_name():
    swarm = Swarm()
    first = swarm.spawn(swarm.root, "a")
    with pytest.raises(UsageError, match="already have a child"):
        swarm.spawn(swarm.root, "a")
    swarm.rules.remove(first)
    assert swarm.spawn(swarm.root, "a") is swarm.state.at_path("root/a") is not first


def test_an_agent_that_keeps_killing_its_actor_fails():
    swarm = Swarm()
    for _ in range(MAX_CRASHES):
        assert swarm.root.open
        swarm.rules.crashed(swarm.root, "killed")
    assert "actor died" in swarm.root.result.reason and not swarm.root.busy


AUTONOMY_CHANGES = [{"planning": True}, {"planning": False}, {"grill_rounds": 2}, {"gates": ("true",)}, {"gates": ()}]


def act_at_random(swarm, rng):
    member, other = (rng.choice(list(swarm.state.members.values())) for _ in range(2))
    unique, kind = str(rng.random()), rng.choice(("heartbeat", "schedule"))
    timer = Timer(id=unique, agent=member.id, kind=kind, by_user=True, text=TEXT, due=0, every=5)

    def answer(question):
        questions.answer(swarm.rules, unique, question, rng.choice(("approve", "reject")), rng.choice((None, TEXT)))

    actions = {
        lambda: swarm.report_idle(member, finished=rng.choice((None, TEXT))): 12,
        lambda: swarm.report_idle(member, error="failed"): 1,
        lambda: swarm.report_idle(member, jobs=True): 1,
        lambda: swarm.spawn(member, owes=rng.choice((None, SCHEMA))): 3,
        lambda: swarm.map(member, 3): 1,
        lambda: swarm.send(member, other.id): 4,
        lambda: swarm.instruct(member, follow_up=rng.random() < 0.5, goal=rng.random() < 0.3): 2,
        lambda: swarm.instruct(swarm.root, text=rng.choice((None, TEXT)), conduct=rng.choice(AUTONOMY_CHANGES)): 1,
        lambda: swarm.report_idle(member, gate=GateRun(checks=("true",), failure=rng.choice((None, TEXT)))): 2,
        lambda: steering.interrupt(swarm.rules, member): 0.5,
        lambda: steering.command(swarm.rules, member, unique, "compact", None, None): 0.5,
        lambda: steering.change_goal(swarm.rules, member, rng.choice(("pause", "resume", "clear"))): 1,
        lambda: questions.ask(
            swarm.rules, member, Question(id=unique, agent=member.id, text=TEXT), bool(member.goal and member.open)
        ): 1,
        lambda: [answer(question) for question in list(swarm.state.questions)[:1]]: 2,
        lambda: timers.start(swarm.rules, timer, 0): 0.3,
        lambda: timers.fire(swarm.rules, len(swarm.events)): 1,
        lambda: swarm.stop(member, by="user"): 1,
        lambda: swarm.rules.resume(member): 2,
        lambda: member.parent and swarm.rules.remove(member): 0.3,
    }
    emitted = len(swarm.events)
    try:
        rng.choices(list(actions), actions.values())[0]()
    except ShoalError as refusal:
        assert len(swarm.events) == emitted, f"a refusal changed the swarm: {refusal}"


@pytest.mark.parametrize("seed", range(100))
def test_any_history_keeps_the_invariants(seed, monkeypatch):
    if seed % 2:  # so that every kind of refusal is met
        monkeypatch.setattr("shoal.runtime.swarm.records.MAX_UNREAD", 2)
        monkeypatch.setattr(steering, "MAX_FOLLOW_UPS", 1)
        monkeypatch.setattr(questions, "MAX_OPEN", 1)
    rng, swarm, results = random.Random(seed), Swarm(max_agents=25), {}
    state = swarm.state
    for _ in range(150):
        act_at_random(swarm, rng)
        for member in state.members.values():
            assert state.is_settled(member) == (
                not any(below.busy or state.questions_of(below) for below in state.subtree(member))
            )
            assert not (member.removed and member.busy)
            assert not (member.open and state.is_settled(member)), "a settled agent has its result"
            assert member.open or not member.goal or member.goal.status != "blocked"
            for number, result in member.results.items():
                assert results.setdefault((member.id, number), result) == result, "a result never changes"
        for batch in state.batches.values():
            items = [state.members[item] for item in batch.items]
            assert batch.pending == sum(item.open and item.is_map_item for item in items)

    replayed = SwarmState()
    for event in swarm.events:
        replayed.apply(SWARM_LOG.events.validate_json(SWARM_LOG.events.dump_json(event, exclude_none=True)))
    checkpointed = SWARM_LOG.states.validate_json(SWARM_LOG.states.dump_json(state))
    for copy in (replayed, checkpointed):
        assert copy == state
        assert [copy.is_settled(member) for member in copy.members.values()] == [
            state.is_settled(member) for member in state.members.values()
        ]
