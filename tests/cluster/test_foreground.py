"""The daemon as a service manager runs it."""

import contextlib
import os
import signal

import pytest

from tests.support.model import KEY, echo
from tests.support.shoal import Shoal, is_alive, until

pytestmark = pytest.mark.slow

HOLD = "import time\nopen('ran', 'w').close(); time.sleep(600)"


@contextlib.contextmanager
def service(shoal, log, *command):
    """Yield the daemon's process, with its standard error in the file `log`."""
    with log.open("w") as stream, shoal.start(*command, "--foreground", stderr=stream, process_group=0) as daemon:
        yield daemon


def test_a_service_resumes_swarms_after_a_power_failure_and_keeps_its_key_to_itself(own_shoal, tmp_path):
    shoal, log = own_shoal, tmp_path / "stderr"
    name, prompt = shoal.detach(HOLD, "import os; kept = 42; dict(os.environ)", echo)
    until((shoal.project / "ran").exists, "the cell")
    shoal.kill_all()

    del shoal.env["SHOAL_API_KEY"]
    status = shoal("up").stdout
    assert "0 swarms working, 1 waiting for a key" in status and f"waiting     {name}: it needs the key" in status
    assert "run `shoal down` first" in shoal("up", "--foreground", code=1).stderr
    shoal.kill_all()

    shoal.env |= {"SHOAL_API_KEY": KEY, "SHOAL_IDLE_EXIT": "0.1s"}
    with service(shoal, log, "up") as daemon:
        until(lambda: len(shoal.model.requests(prompt)) == 3, "the swarm to continue")
        kernel_variables = shoal.model.requests(prompt)[-1].texts("tool")[-1]
        assert "SHOAL_HOME" in kernel_variables and KEY not in kernel_variables
        assert f"resumed {name}" in log.read_text() and "started, on the store" in log.read_text()
        until(lambda: not any("service_keys" in str(process.cmdline()) for process in running(shoal)), "its exit")
        assert not any(KEY in f"{process.cmdline()} {process.environ()}" for process in running(shoal))
        shoal("wait", name)
        os.killpg(daemon.pid, signal.SIGINT)  # as Ctrl+C does
        assert daemon.wait() == 0 and "stopping: the daemon was shut down" in log.read_text()
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "Traceback" not in log.read_text() and shoal.follow_up(name, "kept") == "42"


def running(shoal):
    return filter(is_alive, shoal.processes())


def test_a_service_stays_when_idle_shows_the_supervisors_log_and_fails_when_it_is_replaced(own_shoal, tmp_path):
    shoal, log = own_shoal, tmp_path / "stderr"
    shoal.env["SHOAL_IDLE_EXIT"] = "0.01s"
    with service(shoal, log, "up") as daemon, Shoal(tmp_path / "other", shoal.project, shoal.model) as other:
        until(lambda: "started, on the store" in log.read_text(), "its start")
        supervisor = shoal.status()["supervisor_pid"]
        other.env["SHOAL_STORE"] = str(shoal.home / "store")
        other("up", "--take-over")
        assert daemon.wait() == 1
    assert f" {supervisor} ERROR the supervisor is restarting" in log.read_text()
    assert f"stopping: another daemon ({other.home} on" in log.read_text()


def test_sigterm_stops_a_service_cleanly_even_while_it_starts(own_shoal, tmp_path):
    with service(own_shoal, tmp_path / "stderr", "up") as daemon:
        until(lambda: "raylet" in own_shoal.processes_by_kind(), "Ray")
        processes = own_shoal.processes()
        daemon.terminate()
        assert daemon.wait() == 0 and not any(map(is_alive, processes))


def test_a_command_waits_for_a_crashed_service_but_not_for_one_that_was_stopped(own_shoal, tmp_path):
    shoal, log = own_shoal, tmp_path / "stderr"
    with service(shoal, log, "up"):
        until(lambda: "started, on the store" in log.read_text(), "its start")
        shoal.kill_all()
    with shoal.start("up") as command:
        assert "waiting for the service" in command.stderr.readline()
        with service(shoal, log, "up") as daemon:
            assert f"pid {daemon.pid}," in command.communicate()[0]
            daemon.terminate()
    assert "waiting for the service" not in shoal("up").stderr
