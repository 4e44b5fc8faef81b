import asyncio
import ipaddress
import json
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from shoal.cluster.gateway.gateway import Gateway
from shoal.runtime.config.home import Home
from tests.support.model import Say, echo
from tests.support.shoal import Shoal, is_alive, until


def test_racing_commands_start_one_daemon_in_a_long_home_and_down_leaves_nothing(model, tmp_path):
    with Shoal(tmp_path / ("long " * 40), tmp_path / "project", model) as shoal:
        shoal.env["RAY_ADDRESS"] = "127.0.0.1:1"  # someone else's Ray, which is not to be joined
        assert shoal.status() == {"pid": None, "supervisor_pid": None, "nodes": []}
        racers = [shoal.start("up") for _ in range(4)]
        assert len({racer.communicate()[0].splitlines()[0] for racer in racers}) == 1
        socket = Home(shoal.home).socket
        assert socket.stat().st_mode & 0o077 == socket.parent.stat().st_mode & 0o077 == 0

        name = shoal.new_name()
        shoal.cells("x = 1\n!(setsid sleep 600 || sleep 600) 2>/dev/null &", name=name)
        processes = shoal.processes()
        assert "sleep" in [process.name() for process in processes]
        shoal("down")
        assert not any(map(is_alive, processes[1:])) and not socket.parent.exists()
        until(lambda: not is_alive(processes[0]), "the daemon's exit")
        assert shoal.follow_up(name, "x") == "1"


def test_ray_listens_on_loopback_only_and_asks_for_its_token(shoal):
    shoal.cell("1")
    listening = {}
    for process in shoal.processes():
        for connection in process.net_connections() if is_alive(process) else ():
            if connection.status == psutil.CONN_LISTEN:
                assert connection.laddr.ip in ("127.0.0.1", "::ffff:127.0.0.1"), process
                listening[process.name()] = connection.laddr.port
    code = f"from ray._raylet import GcsClient; GcsClient('127.0.0.1:{listening['gcs_server']}').internal_kv_keys(b'', None)"
    stranger = subprocess.run(
        [psutil.Process().cmdline()[0], "-c", code],
        env={"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64, "RAY_py_gcs_connect_timeout_s": "2"},
        capture_output=True,
        text=True,
    )
    assert stranger.returncode and "Authentication" in stranger.stderr


def test_actors_do_not_load_arrow_although_it_is_installed(shoal):
    pytest.importorskip("pyarrow")
    name = shoal.new_name()
    shoal.cell("1", name=name)
    mapped = [region.path for region in psutil.Process(shoal.agents()[name]["pid"]).memory_maps()]
    assert any("_raylet" in path for path in mapped) and not any("pyarrow" in path for path in mapped)


def can_trace_in_isolation():
    tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    return tools and not subprocess.run(["unshare", "-rn", "strace", "true"], capture_output=True).returncode


@pytest.mark.skipif(not can_trace_in_isolation(), reason="needs strace and network namespaces")
def test_nothing_but_loopback_is_ever_contacted(own_shoal, tmp_path):
    (own_shoal.project / "a.txt").write_text("a")
    script = 'ip link set lo up && strace -f --seccomp-bpf -e connect,sendto,sendmsg,sendmmsg -o "$1" sh -c "$0 demo; $0 down"'
    command = ["unshare", "-rn", "sh", "-c", script, *own_shoal.command, tmp_path / "trace"]
    done = subprocess.run(command, cwd=own_shoal.project, env=own_shoal.env, capture_output=True, text=True)
    assert "1 text file " in done.stdout, done.stderr
    trace = (tmp_path / "trace").read_text()
    addresses = {text.removeprefix("::ffff:") for text in re.findall(r'(?:inet_addr\(|AF_INET6, )"(.*?)"', trace)}
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses
    assert "htons(53)" not in trace


def test_an_unwritable_store_or_home_is_named(own_shoal):
    (own_shoal.project / "file").touch()
    own_shoal.env["SHOAL_STORE"] = "file/store"
    assert "set SHOAL_STORE" in own_shoal.refusal("run", "hi")
    until(lambda: not any(map(is_alive, own_shoal.processes())), "the daemon's exit")
    own_shoal.env["SHOAL_HOME"] = "file/home"
    assert "set SHOAL_HOME" in own_shoal.refusal("run", "hi")
    own_shoal.env["SHOAL_HOME"] = str(own_shoal.home)


@pytest.mark.slow
def test_stock_workers_and_cold_kernels_do_the_same_and_status_says_so(own_shoal):
    own_shoal.env["SHOAL_TEMPLATES"] = "off"
    child = own_shoal.model.script("rlm.finish(context + 1)")
    outputs = own_shoal.cells(f"rows = await rlm.map({child!r}, [1, 2])", "import os; os._exit(1)", "rows")
    assert outputs[-1] == "[2, 3]" and "stock Ray workers" in own_shoal("status").stdout


@pytest.mark.slow
def test_rm_and_gc_free_what_is_unused_and_leave_running_work(own_shoal):
    shoal, store = own_shoal, own_shoal.home / "store"
    shoal.cells("big = bytes(100_000); rlm.scratch.joinpath('x').touch()", name="old")
    shoal.cells("big = 'x' * 100_000", name="kept")
    shoal("down")
    working, _ = shoal.detach("import os, time\nwhile not os.path.exists('go'): time.sleep(.02)", Say("unharmed"))
    ids = {path: row["id"] for path, row in shoal.agents().items()}
    assert "shoal stop" in shoal.refusal("rm", working)

    orphan = store / "swarms" / ids["kept"] / "blobs" / ("0" * 64)
    orphan.write_bytes(b"left by a crash")
    subprocess.run(["touch", "-t", "200001010000", *orphan.parent.iterdir()], check=True)
    assert "removed 0 swarms, freed 15 bytes" in shoal("gc", "--older-than", "1d").stdout
    assert shoal.follow_up("kept", "len(big)") == "100000"

    shoal("rm", "old")
    assert not (store / "swarms" / ids["old"]).exists() and not (shoal.home / "scratch" / ids["old"]).exists()
    assert "removed 1 swarm," in shoal("gc", "--older-than", "0s").stdout
    (shoal.project / "go").touch()
    assert shoal("wait", working).stdout == "unharmed\n" and list(shoal.agents()) == [working]
    assert json.loads(shoal("run", shoal.model.script("1", echo), "--name", "old").stdout) == 1


@pytest.mark.slow
def test_the_daemon_exits_once_it_has_long_had_nothing_to_do(own_shoal):
    own_shoal.env |= {"SHOAL_IDLE_EXIT": "0.5s", "SHOAL_IDLE_UNLOAD": "0.1s"}
    assert own_shoal.cell("import time; time.sleep(1.5); x = 1; x", name="a") == "1"
    until(lambda: not own_shoal.processes(), "its exit")
    assert own_shoal.follow_up("a", "x") == "1"


async def test_the_time_that_a_daemon_took_to_start_is_not_idle_time():
    gateway = Gateway(None, None, None)
    gateway.used_at -= 100
    idling = asyncio.create_task(gateway.close_when_idle(50))
    await asyncio.sleep(0)
    idling.cancel()
    assert not gateway.closing.done()


def test_rays_private_parts_are_as_this_shoal_expects(shoal):
    """If this fails after an upgrade of Ray, cluster/ray_private.py needs rewriting."""
    shoal.cell("1")
    parts = shoal.processes_by_kind()
    assert all(actor.parent() in parts["forkserver"] for actor in parts["actor"] + parts["supervisor"])
    assert all("ray_shim.py" in " ".join(agent.cmdline()) for agent in parts["raylet"][0].children() if is_alive(agent))
    assert {
        child.name() for child in parts["daemon"][0].children() if is_alive(child) and child not in parts["forkserver"]
    } == {"gcs_server", "raylet"}
    sources = [
        file
        for folder in ("runtime", "actors", "cluster", "cli")
        for file in (Path(__file__).parents[2] / folder).rglob("*.py")
    ]
    users = [file for file in sources if re.search(r"ray\._|from ray import _|_temp_dir", file.read_text())]
    assert [f"{file.parent.name}/{file.name}" for file in users] == ["actors/ray_private.py", "cluster/ray_private.py"]
