"""Killing real processes. tests/simulation covers far more timings of the same logic."""

import subprocess
import threading

import psutil
import pytest

from tests.support.model import KEY, Say, echo
from tests.support.shoal import Shoal, is_alive, kill, until

pytestmark = pytest.mark.slow

HOLD = "import os, time\nopen('ran', 'a').write('x')\nwhile not os.path.exists('go'): time.sleep(.02)"


def test_an_attached_run_rides_through_the_death_of_each_part(own_shoal):
    shoal, ran = own_shoal, own_shoal.project / "ran"
    victims = ("raylet", "gcs", "forkserver", "daemon", "everything")
    prompt = shoal.model.script("kept = 42", *[HOLD] * len(victims), "kept", echo)
    with shoal.start("run", prompt) as run:
        for cells, name in enumerate(victims, 1):
            until(lambda: ran.exists() and len(ran.read_text()) == cells, f"the cell before the {name}")  # noqa: B023
            before = shoal.processes()
            kill(*shoal.processes_by_kind()[name])
        out, err = run.communicate(timeout=60)
    assert (run.returncode, out) == (0, "42\n") and err.count("resumed swarm-1") == 2
    assert ran.read_text() == "x" * len(victims) and not any(map(is_alive, before))
    assert all("outcome is unknown" in output for output in shoal.model.seen[-1].texts("tool")[1:-1])


def test_agents_run_on_while_the_supervisor_restarts(shoal):
    name, _ = shoal.detach(f"{HOLD}\nprint(os.getpid(), rlm.children())", echo)
    until((shoal.project / "ran").exists, "the cell")
    kernel = until(lambda: shoal.agents()[name]["kernel_pid"], "its kernel's pid")
    kill(psutil.Process(shoal.status()["supervisor_pid"]))
    assert until(lambda: shoal.agents()[name]["kernel_pid"], "its adoption") == kernel
    (shoal.project / "go").touch()
    assert shoal("wait", name).stdout == f"{kernel} {{}}\n"


def test_an_agent_that_keeps_killing_its_actor_fails_with_the_cause(shoal):
    name, _ = shoal.detach("!sleep 600")
    killed = set()
    while not (row := shoal.agents()[name])["outcome"]:
        if row["kernel_pid"] and row["pid"] not in killed:
            killed.add(row["pid"])
            started = psutil.Process(row["kernel_pid"]).children()
            kill(psutil.Process(row["pid"]))
            until(lambda: not any(map(is_alive, [row["kernel_pid"], *started])), "the end of its kernel")  # noqa: B023
    assert len(killed) == 5 and "actor died 5 times" in shoal.refusal("wait", name, code=1)


def test_after_a_power_cut_work_waits_for_its_key_and_nothing_is_bought_twice(own_shoal):
    shoal, restarted = own_shoal, threading.Event()
    answer = shoal.model.script(lambda request: ("slow" in request.mail and restarted.wait(60), Say("!"))[1])
    call = f"print(*await rlm.ask_all([{answer!r} + word for word in ('a', 'b', 'slow')]))"
    name, _ = shoal.detach(call, call, echo)
    stopped, unwanted = shoal.detach(HOLD)
    until((shoal.project / "ran").exists, "the other swarm's cell")
    shoal("stop", stopped)
    until(lambda: sum(event["kind"] == "answered" for event in shoal.events(name)) == 2, "two answers")
    shoal.kill_all()
    restarted.set()

    del shoal.env["SHOAL_API_KEY"]
    assert "SHOAL_API_KEY" in shoal.refusal("wait", name, code=3) and shoal.agents()[name]["outcome"] == "paused"
    shoal.env["SHOAL_API_KEY"] = KEY
    done = shoal("wait", name)
    assert f"resumed {name}\n" in done.stderr and "2 of 3 were done" in done.stdout and done.stdout.endswith("! ! !\n")
    assert "pick up the rlm.ask_all of 3 prompts" in shoal.model.seen[-1].texts("tool")[0]
    assert len(shoal.model.requests(answer)) == 4 and len(shoal.model.requests(unwanted)) == 1
    assert shoal.agents()[stopped]["outcome"] == "stopped"


@pytest.fixture(params=["gone", "full"])
def break_store(request, own_shoal):
    """A function that breaks the store, and returns the one that mends it."""
    store = own_shoal.home / "store"
    if request.param == "gone":
        yield lambda: (store.rename(store.with_name("away")), lambda: store.with_name("away").rename(store))[1]
        return
    store.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", store], capture_output=True).returncode:
        pytest.skip("filling a small disk needs the right to mount one")

    def fill():
        with pytest.raises(OSError, match="No space"):
            (store / "filler").write_bytes(bytes(2**22))
        return (store / "filler").unlink

    yield fill
    subprocess.run(["umount", "-l", store], check=True)


def test_a_broken_store_pauses_work_visibly_and_loses_nothing(own_shoal, break_store):
    shoal = own_shoal
    with shoal.start("run", shoal.model.script(f"{HOLD}\nprint('kept')", "print(1)", echo), "--name", "a") as run:
        until((shoal.project / "ran").exists, "the cell")
        mend = break_store()
        (shoal.project / "go").touch()
        until(lambda: "waiting for the store" in (shoal.agents()["a"]["reason"] or ""), "the reason in ls")
        until(lambda: "waiting for the store" in run.stderr.readline(), "the reason in the progress")
        mend()
        assert run.communicate()[0] == "1\n"
    assert shoal.model.seen[-1].texts("tool") == ["kept", "1"]


def test_damage_is_named_and_harms_no_other_agent(own_shoal):
    shoal, store = own_shoal, own_shoal.home / "store"
    for name in ("agent", "swarm", "whole"):
        shoal.cells("x = 1", name=name)
    ids = {path: row["id"] for path, row in shoal.agents().items()}
    shoal("down")
    damaged = f"swarms/{ids['agent']}/agents/{ids['agent']}/log/0000000001.jsonl"
    missing = f"swarms/{ids['swarm']}/swarm/log/0000000001.jsonl"
    (store / damaged).write_bytes((store / damaged).read_bytes()[:-9])
    (store / missing).unlink()
    next(file for file in (store / "registry" / "log").iterdir() if b'"whole"' in file.read_bytes()).write_bytes(b"")

    assert shoal.follow_up("whole", "x") == "1"
    assert f"{damaged} in the store is damaged" in shoal.refusal("send", "agent", "hi", "--wait", code=1)
    assert f"{missing} is missing" in shoal.refusal("send", "swarm", "hi", code=1)
    assert missing in shoal.agents()["swarm"]["reason"] and "registry/log/" in (shoal.home / "daemon.log").read_text()
    shoal("rm", "agent", "swarm")
    assert list(shoal.agents()) == ["whole"]


def test_a_second_daemon_is_refused_unless_it_is_told_to_fence_the_first(own_shoal, tmp_path):
    first = own_shoal
    with (
        first.start("run", first.model.script(HOLD, Say("taken over")), "--name", "a") as run,
        Shoal(tmp_path / "second", first.project, first.model) as second,
    ):
        until((first.project / "ran").exists, "the cell")
        processes = first.processes()
        second.env["SHOAL_STORE"] = str(first.home / "store")
        refusal = second.refusal("ls")
        assert f"another daemon ({first.home} on" in refusal and "`shoal up --take-over`" in refusal
        assert run.poll() is None
        second("up", "--take-over")
        assert second("wait", "a").stdout == "taken over\n"
        assert f"another daemon ({second.home} on" in run.communicate()[1] and run.returncode == 1
        until(lambda: not any(map(is_alive, processes)), "the first daemon's exit")
