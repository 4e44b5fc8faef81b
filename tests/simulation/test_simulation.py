"""A few seeds here; `.ci/run` runs a thousand. The planted bugs show that the simulation can fail."""

import pytest

from shoal.runtime.agent import batches, state, turn
from shoal.runtime.storage import log
from shoal.runtime.swarm import budget, rules, scheduler
from tests.simulation import overnight
from tests.simulation.story import run_seed

SEEDS_TO_FIND_A_BUG = 300


@pytest.mark.parametrize("first", range(0, 20, 10))
def test_every_promise_holds(first):
    for seed in range(first, first + 10):
        try:
            run_seed(seed)
            overnight.run_seed(seed)
        except Exception as error:
            raise AssertionError(f"repeat with: python -m tests.simulation 1 {seed}") from error


def test_a_seed_repeats_exactly():
    assert run_seed(7) == run_seed(7)


def acknowledge_before_durable(patch):
    async def flush(self):
        pass

    patch.setattr(log.Log, "flush", flush)


def overwrite_instead_of_create(patch):
    write = log.Log._write_segment

    async def careless(self, lines):
        self._store.create = lambda key, data: _true_after(self._store.put(key, data))
        return await write(self, lines)

    patch.setattr(log.Log, "_write_segment", careless)


async def _true_after(work):
    await work
    return True


def ignore_epochs(patch):
    claim = log.Log.claim.__func__

    async def careless(cls, store, name, kind, clock, epoch, *more, **options):
        claimed = await claim(cls, store, name, kind, clock, None, *more, **options)
        claimed.epoch = epoch or claimed.epoch
        return claimed

    patch.setattr(log.Log, "claim", classmethod(careless))


def run_a_cut_off_cell_again(patch):
    async def careless(self):
        await self.workbench.run(self.log.state.unanswered[0])

    patch.setattr(turn.Turn, "_answer_next_call", careless)


def accept_a_repeated_send(patch):
    send = rules.Rules.send

    def careless(self, sender, *arguments):
        sender.last_serial = (0, 0)
        send(self, sender, *arguments)

    patch.setattr(rules.Rules, "send", careless)


def never_pick_up_a_map(patch):
    hold = batches.Batches.hold
    patch.setattr(batches.Batches, "hold", lambda self, key, text: hold(self, f"{key}{self._log.length}", text))


def forget_which_mail_was_read(patch):
    received = state.AgentState._received

    def careless(self, event):
        received(self, event)
        self.consumed = min(self.consumed, 1) if self.steps == 2 else self.consumed

    patch.setattr(state.AgentState, "_received", careless)


def ignore_budgets(patch):
    patch.setattr(budget, "is_metered", lambda state, member: False)


def keep_a_waiting_parents_place(patch):
    patch.setattr(scheduler.Placement, "running", property(lambda self: self.active))


@pytest.mark.parametrize(
    "plant",
    [
        acknowledge_before_durable,
        overwrite_instead_of_create,
        ignore_epochs,
        run_a_cut_off_cell_again,
        accept_a_repeated_send,
        never_pick_up_a_map,
        forget_which_mail_was_read,
        ignore_budgets,
        keep_a_waiting_parents_place,
    ],
)
def test_a_planted_bug_is_found(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Exception) as found:
        for seed in range(SEEDS_TO_FIND_A_BUG):
            run_seed(seed)
    print(f"seed {seed}: {found.value!r:.200}")
    monkeypatch.undo()
    run_seed(seed)  # so it was the bug, and not the seed
