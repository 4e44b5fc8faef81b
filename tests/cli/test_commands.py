"""The basic commands, run as a user would run them."""

import datetime
import json
import os
import pty
import signal
import socket
import socketserver
import subprocess
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from shoal.runtime.config.home import Home
from shoal.runtime.protocol.constants import RESTART_ADVICE
from tests.support.model import KEY, Refuse, Say, echo
from tests.support.shoal import Shoal, until

WAIT_FOR_GO = "import os, time\nopen('began', 'w').close()\nwhile not os.path.exists('go'): time.sleep(.02)"


def test_the_result_goes_to_stdout_and_progress_to_stderr(shoal):
    done = shoal("run", shoal.model.script("rlm.finish({'answer': [42] * 2000})"))
    assert json.loads(done.stdout) == {"answer": [42] * 2000}
    assert "1 done, 0 running, 0 queued" in done.stderr and "tokens" in done.stderr and "\x1b" not in done.stderr


def test_json_prints_the_roots_events_and_then_the_result(shoal):
    lines = [json.loads(line) for line in shoal("run", shoal.model.script("6 * 7", echo), "--json").stdout.splitlines()]
    offsets = [line["offset"] for line in lines if "offset" in line]
    assert offsets == list(range(len(offsets))) and any(line["kind"] == "cell_ended" for line in lines)
    assert (lines[-1]["kind"], lines[-1]["outcome"], lines[-1]["value"]) == ("result", "done", "42")


def test_a_terminal_gets_live_progress_and_never_a_models_escape_codes(shoal):
    ours, theirs = pty.openpty()
    shoal.env["TERM"] = "xterm"
    prompt = shoal.model.script(f"# \x1b]0;title\x07[bold]\n{WAIT_FOR_GO}", Say("\x1b]0;title\x07"))
    with shoal.start("run", prompt, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        screen = b""
        while b"1 running" not in screen:
            screen += os.read(ours, 4096)
        (shoal.project / "go").touch()
        while not screen.endswith(b"title\\x07\r\n"):
            screen += os.read(ours, 4096)
    os.close(ours)
    assert run.returncode == 0 and b"\x1b]0;" not in screen and b"[bold]" in screen and b"\r\x1b[2K" in screen


def test_ctrl_c_stops_the_swarm_and_says_how_to_resume(shoal):
    name = shoal.new_name()
    with shoal.start("run", shoal.model.script(f"x = 5\n{WAIT_FOR_GO}", "x", echo), "--name", name) as run:
        until((shoal.project / "began").exists, "the cell")
        run.send_signal(signal.SIGINT)
        assert f"shoal resume {name}" in run.communicate()[1] and run.returncode == 130
    assert shoal.agents()[name]["outcome"] == "stopped" and "shoal resume" in shoal.refusal("wait", name, code=1)
    assert shoal("resume", name).stdout == "5\n"


def test_a_killed_client_leaves_the_swarm_running(shoal):
    name = shoal.new_name()
    with shoal.start("run", shoal.model.script(WAIT_FOR_GO, Say("went on")), "--name", name) as run:
        until((shoal.project / "began").exists, "the cell")
        run.kill()
    (shoal.project / "go").touch()
    assert shoal("wait", name).stdout == "went on\n"
    row = shoal.agents()[name]
    assert list(row) == ["id", "path", "parent", "state", "outcome", "reason", "node", "pid", "kernel_pid", "owner"]
    assert "went on" in shoal("log", row["id"]).stdout and name in shoal("ls").stdout


def test_a_hundred_megabytes_of_input_stay_out_of_the_prompt(shoal):
    prompt = shoal.model.script("len(context), context.count('\\n')", echo)
    assert shoal("run", prompt, stdin=("x" * 99 + "\n") * 1_000_000).stdout == "(100000000, 1000000)\n"
    assert max(len(request.raw) for request in shoal.model.seen) < 10_000


def test_a_folder_becomes_a_dict_of_its_text_files(shoal):
    files = {
        "a.txt": "caf\xe9\r\n".encode("utf-16"),
        ".gitignore": b"*.log",
        "b.log": b"ignored",
        "c.bin": b"\0\1\2\0\0",
    }
    for name, data in files.items():
        (shoal.project / name).write_bytes(data)
    (shoal.project / "loop").symlink_to(".")
    subprocess.run(["git", "init", "-q"], cwd=shoal.project, check=True)
    assert shoal.cell("context", flags=("--context", ".")) == "{'.gitignore': '*.log', 'a.txt': 'caf\xe9\\n'}"
    assert shoal.cell("context", flags=("--context", "c.bin")) == repr(files["c.bin"])


def test_a_silent_pipe_is_mentioned_and_can_be_ignored(shoal):
    prompt = shoal.model.script(Say("ok"))
    with shoal.start("run", prompt, stdin=subprocess.PIPE) as run:
        assert "--no-stdin" in run.stderr.readline()
        assert run.communicate()[0] == "ok\n"
    with shoal.start("run", prompt, "--no-stdin", stdin=subprocess.PIPE) as run:
        assert run.stdout.read() == "ok\n"


@pytest.mark.parametrize(
    ("variables", "arguments", "code", "message"),
    [
        ({"SHOAL_MODEL": ""}, ["run", "hi"], 2, "no model is set; set"),
        ({}, ["run", "hi", "--sandbox-network"], 2, "add --sandbox"),
        ({}, ["run", "hi", "--gate", " "], 2, "--gate must be a shell command"),
        ({"SHOAL_MODEL": "opnai/gpt"}, ["run", "hi"], 2, "did you mean openai?"),
        ({"SHOAL_MODEL": "openai/gpt"}, ["run", "hi"], 2, "OPENAI_API_KEY"),
        ({"SHOAL_API_KEY": "sk-wrong"}, ["run", "hi"], 1, "SHOAL_API_KEY"),
        ({"SHOAL_CELL_TIMEOUTS": "1"}, ["ls"], 2, "did you mean SHOAL_CELL_TIMEOUT?"),
        ({"SHOAL_STORE": "/elsewhere"}, ["ls"], 2, "run `shoal down` first"),
        ({"SHOAL_MAX_RUNNING": "3"}, ["ls"], 2, "run `shoal down` first"),
        ({}, ["wait", "nobody"], 2, "there is no agent 'nobody'"),
        ({}, ["run", " "], 2, "the prompt is empty"),
        ({}, ["run", "hi", "--name", "a/b"], 2, "cannot be a name"),
        ({}, ["run", "hi", "--context", "absent"], 2, "cannot read --context absent"),
        ({}, ["run", "hi", "--max-agnets", "3"], 2, "--max-agents"),
        ({}, ["gc", "--older-than", "old"], 2, "must be a duration"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix(shoal, variables, arguments, code, message):
    shoal.env |= variables
    assert message in shoal.refusal(*arguments, code=code)


def test_an_unreachable_server_is_named(shoal):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        shoal.env["SHOAL_BASE_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        assert f"cannot reach {shoal.env['SHOAL_BASE_URL']}" in shoal.refusal("run", "hi", code=1)


def test_a_temporary_failure_is_retried_and_a_corrected_key_is_used(shoal):
    failures = [Refuse(503, "busy"), Refuse(429, "slow down", {"retry-after-ms": 10})]
    name, prompt = shoal.new_name(), shoal.model.script(lambda request: failures.pop() if failures else Say("ok"))
    shoal.env["SHOAL_API_KEY"] = "sk-wrong"
    shoal("run", prompt, "--name", name, code=1)
    shoal.env["SHOAL_API_KEY"] = KEY
    assert shoal("resume", name).stdout == "ok\n"
    assert "already named" in shoal.refusal("run", prompt, "--name", name)


def test_no_key_is_in_any_file_or_kernel(shoal):
    leak = shoal.model.script(Refuse(400, f"bad key {KEY}"))
    output = shoal.cell(f"!env; cat /proc/$PPID/environ\nawait rlm.ask({leak!r})")
    assert "PATH=" in output and "bad key" in output and KEY not in output and "RAY_AUTH" not in output
    assert not [file for file in shoal.home.rglob("*") if file.is_file() and KEY.encode() in _bytes_of(file)]


def _bytes_of(file):
    try:
        return file.read_bytes()
    except FileNotFoundError:  # another test's agent is writing
        return b""


class _OldGateway(BaseHTTPRequestHandler):
    """Answers as the status route of Shoal 0.1.0 does, with no `protocol` and no `waits`."""

    def do_GET(self):
        own = {"pid": 1234, "supervisor_pid": 1235, "version": "0.1.0", "store": "file:///s", "forked_workers": True}
        self.send_response_only(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps(own | {"nodes": [], "working": 0, "timers": 0, "queued": 0, "trouble": None}).encode()
        )


def test_status_says_to_restart_an_older_daemon(model, tmp_path):
    shoal = Shoal(tmp_path / "home", tmp_path / "project", model)
    home = Home(shoal.home)
    home.create()
    with socketserver.UnixStreamServer(str(home.socket), _OldGateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        plain, as_json = shoal("status"), shoal("status", "--json")
        server.shutdown()
    assert "pid 1234, Shoal 0.1.0" in plain.stdout and RESTART_ADVICE in plain.stderr
    assert json.loads(as_json.stdout)["version"] == "0.1.0" and RESTART_ADVICE in as_json.stderr


def test_status_gives_no_advice_about_a_current_daemon(shoal):
    done = shoal("status")
    assert "supervisor" in done.stdout and not done.stderr


@pytest.mark.parametrize(("zone", "utc_hour"), [("Asia/Tokyo", 0), (":America/New_York", 14), ("UTC", 9)])
def test_a_schedule_uses_the_local_time_zone(shoal, zone, utc_hour):
    name = shoal.new_name()
    shoal.run(Say("ok"), name=name)
    shoal.env["TZ"] = zone
    shoal("schedule", "add", name, "later", "--at", f"{datetime.date.today().year + 1}-01-31 09:00")
    (timer,) = json.loads(shoal("schedule", "ls", name, "--json").stdout)
    shoal("schedule", "rm", timer["id"])
    assert timer["zone"] == zone.removeprefix(":") and timer["due"] % 86_400 == utc_hour * 3600


@pytest.mark.parametrize("zone", ["EST5", "<+03>-3", "Mars/Base", "Europe", "/no/such/file"])
@pytest.mark.parametrize("when", [("--at", "09:00"), ("--cron", "0 9 * * *")], ids=["at", "cron"])
def test_a_local_time_zone_without_a_name_is_refused(shoal, zone, when):
    shoal.env["TZ"] = zone
    assert "give one with --tz" in shoal.refusal("schedule", "add", "anyone", "later", *when)


def test_utc_needs_no_name(shoal):
    shoal.env["TZ"] = "UTC0"
    assert "there is no agent" in shoal.refusal("schedule", "add", "anyone", "later", "--at", "09:00")


def test_the_demo_computes_true_facts(shoal):
    for number in range(20):
        (shoal.project / f"m{number}.py").write_text("class A:\n    def f(self):\n" + "        pass\n" * (number + 1))
    (shoal.project / "picture.png").write_bytes(b"\x89PNG\0\0\0\1")
    shoal.env = {name: shoal.env[name] for name in ("PATH", "HOME", "SHOAL_HOME")}
    done = shoal("demo")
    assert "scripted" in done.stderr and "20 text files with 250 lines" in done.stdout and "20 functions" in done.stdout
    assert "`A.f` is 21 lines long" in done.stdout and "Skipped, binary: `picture.png`" in done.stdout
    Path(shoal.project / "empty").mkdir()
    assert "nothing to read" in shoal("demo", "empty").stdout
