"""Run a few seeds of the simulation, and check that it detects bugs that are planted on purpose.

`.ci/run` runs a thousand seeds with `python -m tests.simulation`.
"""

import dataclasses
import re

import pytest

from shoal.runtime.agent import answer_log, batches, events, model_caller, state, turn
from shoal.runtime.models.types import UnreportedCounts
from shoal.runtime.protocol.permits import Spend
from shoal.runtime.storage import log
from shoal.runtime.supervisor import agent_service, budget_margin, daily_budgets, item_timeouts, registry, scheduler
from shoal.runtime.swarm import budget, daily_spend, rules, timers
from shoal.runtime.swarm import steering as steering_rules
from tests.simulation import ask_map, daily_limit, fan_out, goal, steering

SEEDS_TO_FIND_A_BUG = 300


@pytest.mark.parametrize("first", range(0, 20, 10))
def test_every_guarantee_holds(first):
    for seed in range(first, first + 10):
        try:
            fan_out.run_seed(seed)
            goal.run_seed(seed)
            steering.run_seed(seed)
            ask_map.run_seed(seed)
        except Exception as error:
            raise AssertionError(f"repeat with: python -m tests.simulation 1 {seed}") from error


def test_a_daily_limit_holds():
    daily_limit.run_seed(0)


def test_a_seed_repeats_exactly():
    assert fan_out.run_seed(7) == fan_out.run_seed(7)


def acknowledge_before_durable(patch):
    async def flush(self):
        pass

    patch.setattr(log.Log, "flush", flush)


def overwrite_instead_of_create(patch):
    write = log.Log._write_segment

    async def buggy(self, lines):
        self._store.create = lambda key, data: _true_after(self._store.put(key, data))
        return await write(self, lines)

    patch.setattr(log.Log, "_write_segment", buggy)


async def _true_after(work):
    await work
    return True


def ignore_epochs(patch):
    claim = log.Log.claim.__func__

    async def buggy(cls, store, name, kind, clock, epoch, *more, **options):
        claimed = await claim(cls, store, name, kind, clock, None, *more, **options)
        claimed.epoch = epoch or claimed.epoch
        return claimed

    patch.setattr(log.Log, "claim", classmethod(buggy))


def run_an_interrupted_cell_again(patch):
    async def buggy(self):
        call = self.log.state.unanswered[0]
        await self.kernel_manager.run(call.code, events.CellStarted(call=call.id))

    patch.setattr(turn.Turn, "_answer_next_call", buggy)


def accept_a_repeated_send(patch):
    send = rules.SwarmRules.send

    def buggy(self, sender, *arguments):
        sender.last_serial = (0, 0)
        send(self, sender, *arguments)

    patch.setattr(rules.SwarmRules, "send", buggy)


def never_resume_a_map(patch):
    reserve = batches.Batches.reserve
    patch.setattr(batches.Batches, "reserve", lambda self, key, text: reserve(self, f"{key}{self._log.length}", text))


def forget_which_mail_was_read(patch):
    received = state.AgentState._received

    def buggy(self, event):
        received(self, event)
        self.consumed = min(self.consumed, 1) if self.steps == 2 else self.consumed

    patch.setattr(state.AgentState, "_received", buggy)


def ignore_budgets(patch):
    patch.setattr(budget, "is_metered", lambda state, member: False)


def count_a_waiting_parent_as_running(patch):
    patch.setattr(scheduler.Placement, "running", property(lambda self: self.active))


def reserve_nothing(patch):
    reserve = rules.SwarmRules.reserve
    patch.setattr(rules.SwarmRules, "reserve", lambda self, *call: reserve(self, *call[:3], Spend(), *call[4:]))


def charge_nothing_for_a_failed_call(patch):
    patch.setattr(model_caller, "_outcome_of", lambda failure, call: model_caller.CallOutcome())


def trust_estimates_of_usage(patch):
    charge = model_caller.charge
    patch.setattr(
        model_caller,
        "charge",
        lambda permit_request, usage, unreported: charge(permit_request, usage, UnreportedCounts()),
    )


def resume_every_stopped_descendant(patch):
    resume = rules.SwarmRules.resume_in_steps

    def buggy(self, top):
        for member in list(self.state.subtree(top)):
            yield from resume(self, member)

    patch.setattr(rules.SwarmRules, "resume_in_steps", buggy)


def time_items_out_during_a_pause(patch):
    patch.setattr(item_timeouts.ItemTimeouts, "_is_held_up", lambda *_: False)


def change_autonomy_before_refusing(patch):
    check = steering_rules._check_room

    def buggy(rules, member, instruction):
        steering_rules.plans.set_autonomy(rules, **instruction.conduct)
        check(rules, member, instruction)

    patch.setattr(steering_rules, "_check_room", buggy)


def fire_a_schedule_at_a_full_mailbox(patch):
    fire = timers.fire
    patch.setattr(timers, "due", lambda state, now: list(state.timers.values()))

    def buggy(rules, now):
        for timer in rules.state.timers.values():
            rules.check_mailbox(rules.state.members[timer.agent])
        fire(rules, now)

    patch.setattr(timers, "fire", buggy)


def forget_a_chunks_replies(patch):
    init = answer_log.AnswerLog.__init__

    def buggy(self, *arguments):
        init(self, *arguments)
        self._logged = {}

    patch.setattr(answer_log.AnswerLog, "__init__", buggy)


def ask_on_before_a_reply_is_stored(patch):
    async def buggy(self, answer, wait):
        self._log.append(answer)

    patch.setattr(answer_log.AnswerLog, "_store", buggy)


def spend_past_a_block(patch):
    patch.setattr(Spend, "covers", lambda self, other: True)


def use_a_block_before_it_is_stored(patch):
    async def buggy(self, agent_epoch, serial, request):
        return self._admission.renew_block(self._caller(agent_epoch), serial, request)

    patch.setattr(agent_service.AgentService, "renew_block", buggy)


def forget_the_calls_that_a_block_carries_over(patch):
    renew = agent_service.AgentService.renew_block

    def buggy(self, agent_epoch, serial, request):
        request.report.running_spend = Spend()
        return renew(self, agent_epoch, serial, request)

    patch.setattr(agent_service.AgentService, "renew_block", buggy)


def spend_past_a_margin(patch):
    patch.setattr(budget_margin.BudgetMargin, "_has_room", lambda self, swarm, spend: True)


def count_only_a_swarms_own_cost(patch):
    def buggy(self, swarm):
        daily, own = budget_of(self, swarm), swarm.state.costs_on(daily_spend.day_of(self._clock()))
        return daily and dataclasses.replace(daily, counted=sum(own.values()))

    budget_of = daily_budgets.DailyBudgets.budget_of
    patch.setattr(daily_budgets.DailyBudgets, "budget_of", buggy)


def forget_what_removed_swarms_spent(patch):
    def buggy(self):
        return {id: entry.spend for id, entry in self.swarms.items() if entry.spend}

    patch.setattr(registry.Registry, "daily_spends", buggy)


OVER_DAILY_LIMIT = r"\d+ tokens were spent in a day under a limit"
OVERSPENT = r"\d+ tokens were spent under a limit"
UNCOUNTED = r"\d+ tokens were spent, and the store counts"
# Each function plants one bug. Its value is the scenario that must find the bug, and the failure to expect.
PLANTED_BUGS = {
    acknowledge_before_durable: (fan_out.run_seed, "a cell ran twice|a message was lost"),
    overwrite_instead_of_create: (fan_out.run_seed, "a stale owner wrote"),
    ignore_epochs: (fan_out.run_seed, "a stale owner wrote"),
    run_an_interrupted_cell_again: (fan_out.run_seed, "a cell ran twice"),
    accept_a_repeated_send: (fan_out.run_seed, "a message was duplicated"),
    never_resume_a_map: (fan_out.run_seed, "a map was started twice"),
    forget_which_mail_was_read: (fan_out.run_seed, "a message was duplicated"),
    ignore_budgets: (fan_out.run_seed, OVERSPENT),
    reserve_nothing: (fan_out.run_seed, f"{OVERSPENT}|{UNCOUNTED}"),
    charge_nothing_for_a_failed_call: (fan_out.run_seed, OVERSPENT),
    trust_estimates_of_usage: (fan_out.run_seed, OVERSPENT),
    spend_past_a_margin: (fan_out.run_seed, UNCOUNTED),
    count_a_waiting_parent_as_running: (fan_out.run_seed, "it never ended"),
    forget_a_chunks_replies: (ask_map.run_seed, "requested a logged reply again"),
    ask_on_before_a_reply_is_stored: (ask_map.run_seed, "more than the calls in flight"),
    spend_past_a_block: (ask_map.run_seed, UNCOUNTED),
    use_a_block_before_it_is_stored: (ask_map.run_seed, UNCOUNTED),
    forget_the_calls_that_a_block_carries_over: (ask_map.run_seed, UNCOUNTED),
    resume_every_stopped_descendant: (steering.run_seed, "a stopped child ran again"),
    time_items_out_during_a_pause: (steering.run_seed, "a map lost an item"),
    change_autonomy_before_refusing: (steering.run_seed, "a log was abandoned: LimitReached"),
    fire_a_schedule_at_a_full_mailbox: (steering.run_seed, "a log was abandoned: LimitReached"),
}
DAILY_LIMIT_BUGS = {
    count_only_a_swarms_own_cost: (daily_limit.run_seed, OVER_DAILY_LIMIT),
    forget_what_removed_swarms_spent: (daily_limit.run_seed, "usage shrank"),
}


@pytest.mark.parametrize(
    "plant", [*PLANTED_BUGS, *(pytest.param(plant, marks=pytest.mark.slow) for plant in DAILY_LIMIT_BUGS)]
)
def test_a_planted_bug_causes_the_expected_failure(plant, monkeypatch):
    run_seed, expected = (PLANTED_BUGS | DAILY_LIMIT_BUGS)[plant]
    plant(monkeypatch)
    others = []
    for seed in range(SEEDS_TO_FIND_A_BUG):
        try:
            run_seed(seed)
        except Exception as failure:  # the bug may cause other failures too, which do not count
            if isinstance(failure, AssertionError) and re.search(expected, str(failure)):
                break
            others.append(f"seed {seed}: {failure!s:.100}")
    else:
        pytest.fail(f"no seed failed with {expected!r}; other failures: {others[:5]}")
    monkeypatch.undo()
    run_seed(seed)  # the same seed must pass without the bug
