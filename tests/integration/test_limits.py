"""Budgets, pauses and rate limits, for whole swarms."""

import json
import threading

import pytest

from tests.support.model import Refuse, Say, echo
from tests.support.shoal import until


def spent(model):
    return sum(request.tokens + 10 for request in model.seen)


def test_a_swarm_pauses_short_of_its_limit_and_goes_on_with_a_higher_one(shoal):
    name, child = shoal.new_name(), shoal.model.script("await rlm.ask('x' * 2000)", "rlm.finish(context)")
    prompt = shoal.model.script(f"rlm.finish(sum(await rlm.map({child!r}, range(20))))")
    assert "limit of 40,000 tokens (--max-tokens)" in shoal.refusal(
        "run", prompt, "--name", name, "--max-tokens", 40_000, code=3
    )
    assert 30_000 < spent(shoal.model) <= 40_000 and shoal.agents()[name]["outcome"] == "paused"
    assert min(request.body["max_tokens"] for request in shoal.model.seen) < 8000
    paused_again = shoal.refusal("resume", name, code=3)  # a smaller call may still fit before it pauses
    assert f"{spent(shoal.model):,} are counted, and the next call must" in paused_again
    assert shoal("resume", name, "--max-tokens", "1,000,000").stdout == "190\n" and len(shoal.model.seen) == 61

    used = json.loads(shoal("usage", name, "--json").stdout)
    whole = used["agents"][name]
    assert (
        whole["input_tokens"] + whole["output_tokens"] == spent(shoal.model)
        and used["agents"][f"{name}/map1-3"]["calls"] == 3
    )
    assert used["models"] == {"compatible/scripted": whole} and name in shoal("usage").stdout
    assert "matches" in shoal("replay", name).stdout


def test_a_limit_on_cost_needs_a_price_and_holds(shoal):
    prompt = shoal.model.script("print((await rlm.usage())['cost_left'])")
    assert "SHOAL_PRICE" in shoal.refusal("run", prompt, "--max-cost", "0.05")
    shoal.env["SHOAL_PRICE"] = "2,10"
    assert "$0.05 (--max-cost)" in shoal.refusal("run", prompt, "--max-cost", "0.05", code=3)
    dollars = sum(request.tokens * 2 + 10 * 10 for request in shoal.model.seen) / 1e6
    assert 0.035 < dollars <= 0.05 and 0 < float(shoal.model.seen[-1].output) < 0.02


def test_a_child_can_lower_its_limit_but_not_raise_it(shoal):
    endless = shoal.model.script("1")
    failure, left = shoal.cells(
        f"await (await rlm({endless!r}, max_tokens=12_000)).result()",
        f"""await (await rlm({shoal.model.script("rlm.finish((await rlm.usage())['tokens_left'])")!r}, max_tokens=10**9)).result()""",
        flags=("--max-tokens", 100_000),
    )
    assert "limit of 12,000 tokens (max_tokens)" in failure and int(left) < 100_000
    assert sum(request.tokens + 10 for request in shoal.model.requests(endless)) <= 12_000


@pytest.mark.parametrize(("flag", "limit", "higher"), [("--max-turns", "2", "9"), ("--max-time", "0.5s", "1h")])
def test_limits_on_turns_and_time_pause(shoal, flag, limit, higher):
    name, child = shoal.new_name(), shoal.model.script("import time; time.sleep(1.5)", Say("done"))
    prompt = shoal.model.script(f"await rlm({child!r})", Say("waiting"), Say("woken"))
    assert flag in shoal.refusal("run", prompt, "--name", name, flag, limit, code=3)
    assert shoal("resume", name, flag, higher).stdout == "woken\n"


def test_a_pause_holds_back_the_next_call_and_keeps_the_kernel(shoal):
    hold = "import os, time, threading; lock = threading.Lock()\nwhile not os.path.exists('go'): time.sleep(.02)"
    name, prompt = shoal.detach(hold, "lock.locked()", echo)
    until(lambda: shoal.agents()[name]["kernel_pid"], "the cell")
    shoal("pause", name)
    (shoal.project / "go").touch()
    until(lambda: any(event["kind"] == "cell_ended" for event in shoal.events(name)), "the cell's end")
    assert "the user paused it" in shoal.refusal("wait", name, code=3) and len(shoal.model.requests(prompt)) == 1
    assert shoal("resume", name).stdout == "False\n"


def test_spent_quota_pauses_the_swarm_and_fails_no_child(shoal):
    has_credit = threading.Event()
    child = shoal.model.script(lambda _: "rlm.finish(1)" if has_credit.is_set() else Refuse(429, "insufficient_quota"))
    name, prompt = shoal.new_name(), shoal.model.script(f"rlm.finish(sum(await rlm.map({child!r}, range(12))))")
    assert "add credit" in shoal.refusal("run", prompt, "--name", name, code=3)
    has_credit.set()
    assert shoal("resume", name).stdout == "12\n"


def test_a_key_that_is_revoked_pauses_the_swarm_until_it_is_resumed_with_a_good_one(shoal):
    def revoke(_):
        shoal.model.keys = {"the-new-key"}
        return f"rlm.finish(sum(await rlm.map({child!r}, range(3))))"

    name, child = shoal.new_name(), shoal.model.script("rlm.finish(context)")
    message = shoal.refusal("run", shoal.model.script(revoke), "--name", name, code=3)
    assert message.endswith("check SHOAL_API_KEY, then `shoal resume`")
    shoal.env["SHOAL_API_KEY"] = "the-new-key"
    assert shoal("resume", name).stdout == "3\n"


def test_resuming_runs_a_stored_key_command_again_at_once(shoal):
    def revoke(_):
        shoal.model.keys = {"the-new-key"}
        return "1"

    name, vault = shoal.new_name(), shoal.project / "vault"
    vault.write_text(shoal.env.pop("SHOAL_API_KEY"))
    shoal("login", "compatible", "--command", "cat vault", "--no-check")
    shoal("run", shoal.model.script(revoke, Say("done")), "--name", name, code=3)
    vault.write_text("the-new-key")
    assert shoal("resume", name).stdout == "done\n"


def test_a_provider_that_takes_few_calls_at_once_slows_a_swarm_but_fails_none(shoal):
    places, refused = threading.Semaphore(4), []

    def answer(request):
        if not places.acquire(blocking=False):
            refused.append(request)
            return Refuse(429, "Rate limit reached", {"retry-after-ms": 50})
        threading.Event().wait(0.03)
        places.release()
        return Say("!")

    assert shoal.cell(f"''.join(await rlm.ask_all([{shoal.model.script(answer)!r}] * 200))") == repr("!" * 200)
    assert 0 < len(refused) < 100
