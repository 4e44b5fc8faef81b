"""Commands, sandbox mounts, fingerprints and the log of file changes, tested without a daemon."""

import asyncio
import dataclasses
import os
import random
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from shoal.runtime.base.text import MORE_PATHS
from shoal.runtime.errors import KernelError, WorkspaceError
from shoal.runtime.kernel import file_changes, sandbox, sandbox_allowlist, watcher
from shoal.runtime.kernel.commands import shell_command
from shoal.runtime.kernel.interface import SANDBOXED, ExecEnvironment, KernelInit
from shoal.runtime.kernel.ipython import IPythonKernel
from shoal.runtime.kernel.launch import KernelPaths
from shoal.runtime.protocol.swarm_config import Sandbox
from shoal.runtime.workspace.exec_policy import ExecPolicy
from shoal.runtime.workspace.fingerprints import fingerprint
from shoal.runtime.workspace.listing import list_all_files
from tests.support.shoal import is_alive

ENVIRONMENT = {"PATH": os.environ["PATH"]}
LINGERING = "setsid sleep 600 & echo $! > pid; echo begun; "


def run(folder, command, timeout=60):
    policy = ExecPolicy(ENVIRONMENT)
    return asyncio.ensure_future(policy.run(policy.exec_env(folder, None, None), shell_command(command), timeout))


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
@pytest.mark.parametrize("ending", ["exit", "deadline", "cancellation"])
async def test_a_command_leaves_nothing_running(ending, tmp_path):
    rest = "cat; seq 100000; exit 3" if ending == "exit" else "touch begun; sleep 600"
    running = run(tmp_path, LINGERING + rest, 1.5 if ending == "deadline" else 60)
    if ending == "cancellation":
        while not (tmp_path / "begun").exists():
            await asyncio.sleep(0.01)
        running.cancel()
    await asyncio.wait([running])
    assert not is_alive(int((tmp_path / "pid").read_text()))
    if ending != "cancellation":
        code, output = dataclasses.astuple(running.result())
        assert code == {"exit": 3, "deadline": None}[ending] and output.startswith("begun\n") and len(output) < 9000
        assert output.endswith("100000\n") == (ending == "exit")


async def test_a_snapshot_from_the_sandbox_is_not_loaded_outside_and_a_dump_names_no_other_file(tmp_path):
    async def never(*arguments):
        raise AssertionError(arguments)

    (victim := tmp_path / "victim").touch()
    kernel = IPythonKernel(KernelPaths(Path("/tmp"), None))
    init = KernelInit(
        "a", ExecEnvironment(str(tmp_path), str(tmp_path), ENVIRONMENT), 1000, None, ["x"], never, {SANDBOXED: True}
    )
    try:
        assert "loads only there" in (await kernel.start(init, never))["x"]
        assert SANDBOXED not in (await kernel.dump({})).surroundings
        await kernel.execute(
            f"from shoal.runtime.inkernel import pickling; pickling.dumps = lambda *_: ('{victim}', b'')"
        )
        with pytest.raises(KernelError, match="not a digest"):
            await kernel.dump({})
    finally:
        await kernel.close()


def test_the_sandbox_shows_toolchains_but_no_home_and_nothing_that_a_project_links_to(tmp_path):
    home, project = tmp_path / "home", tmp_path / "home" / "project"
    for folder in ("project", "tool/bin", "tool/lib", "tool/logins", ".ssh", "data/store", "linked/bin", "linked/lib"):
        (home / folder).mkdir(parents=True)
    (project / "bin").symlink_to(home / ".ssh")
    (home / "linked/bin/program").touch(mode=0o755)
    (home / "tool/bin/program").symlink_to(home / "linked/bin/program")
    (tmp_path / "alias").symlink_to(home / "tool")
    environment = {"HOME": str(home), "PATH": f"{home}:{project}/bin:{tmp_path}/alias/bin:.:/"}
    kernel_paths = KernelPaths(tmp_path, None, private=(str(home / "data/store"),))
    policy = ExecPolicy(
        environment, kernel_paths, Sandbox(readable=(str(home / "data"), str(home / "data/store"))), str(project)
    )
    sandbox_spec = policy.sandbox_spec([project])
    shown = {os.path.relpath(path, home) for path in sandbox_spec.visible if path.startswith(str(tmp_path))}
    assert shown == {"project", "tool/bin", "tool/lib", "linked/bin", "linked/lib", "data"}
    assert sandbox_spec.hides_secrets and not sandbox_spec.network
    assert sandbox_spec.hidden == [str(home / "data/store")] and sandbox_spec.links[str(tmp_path / "alias")] == str(
        home / "tool"
    )
    assert str(project) not in policy.for_installing().sandbox_spec().visible


def test_only_harmless_variables_enter_the_sandbox():
    harmless = {"PATH": "/bin", "LC_ALL": "C", "UV_INDEX": "https://localhost/simple"}
    secret = {
        "DATABASE_URL": "x",
        "UV_PUBLISH_TOKEN": "x",
        "https_proxy": "http://me:x@localhost",
        "SSH_AUTH_SOCK": "x",
    }
    assert sandbox_allowlist.variables(harmless | secret, ()) == harmless
    assert sandbox_allowlist.variables(secret, ["DATABASE_URL"]) == {"DATABASE_URL": "x"}


async def test_a_node_without_bubblewrap_refuses_the_sandbox(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "bubblewrap" in sandbox.unavailable()
    with pytest.raises(WorkspaceError, match="the sandbox cannot be used on"):
        await ExecPolicy({}, sandbox=Sandbox()).check()


def test_a_fingerprint_covers_what_matches_and_no_cache(tmp_path):
    for name in (
        "tests/a.py",
        "tests/__pycache__/a.pyc",
        "src/conftest.py",
        "src/b.py",
        "tests/free.py",
        ".git/config",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("same")
    (tmp_path / "tests/link").symlink_to("a.py")
    os.mkfifo(tmp_path / "tests/pipe")
    found = fingerprint(tmp_path, ["./tests/", "conftest.py", "!tests/free.py", ".git/config"])
    assert set(found) == {"tests/a.py", "tests/link", "src/conftest.py", ".git/config"}
    assert found["tests/a.py"] == found["src/conftest.py"] != found["tests/link"]


@pytest.mark.parametrize("open_changes", [file_changes.open_file_changes, file_changes.ScannedChanges])
@pytest.mark.parametrize("seed", range(5))
def test_the_log_of_file_changes_misses_no_change(open_changes, seed, tmp_path):
    def contents():
        return {name: (tmp_path / name).read_text() for name in list_all_files(tmp_path, ()).names}

    rng, changes = random.Random(seed), open_changes(str(tmp_path), [])
    changes.catch_up(5)
    for step in range(40):
        before, position = contents(), changes.length
        for count in range(rng.randrange(4)):
            file = tmp_path.joinpath(*rng.choices("abc", k=rng.randrange(3)), rng.choice(["x.txt", "y.txt"]))
            file.parent.mkdir(parents=True, exist_ok=True)
            action = rng.choice(["write", "write", "remove", "move folder", "remove folder"])
            if action == "write":
                file.write_text("." * (step * 4 + count))
            elif action == "remove":
                file.unlink(missing_ok=True)
            elif file.parent != tmp_path and action == "move folder":
                file.parent.rename(tmp_path / f"{step}-{count}")
            elif file.parent != tmp_path:
                shutil.rmtree(file.parent)
        changes.catch_up(5)
        after, (paths, is_incomplete) = contents(), changes.since(position)
        moved = tuple(path for path in paths if path.endswith("/"))
        differing = {name for name in before | after if before.get(name) != after.get(name)}
        assert not is_incomplete and all(name in paths or name.startswith(moved) for name in differing)
        assert paths - set(moved) <= differing


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_only_the_shallowest_folders_are_watched_beyond_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(file_changes, "MAX_WATCHED_FOLDERS", 2)
    (tmp_path / "a/b").mkdir(parents=True)
    changes = file_changes.InotifyChanges(str(tmp_path), [])
    changes.catch_up(5)
    for name in ("top", "a/middle", "a/b/deep"):
        (tmp_path / name).touch()
    changes.catch_up(5)
    assert changes.since(0) == ({"top", "a/middle"}, False)


def test_file_changes_are_scanned_on_macos_where_inotify_simple_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "inotify_simple", None)
    module = runpy.run_path(file_changes.__file__)
    assert isinstance(module["open_file_changes"](str(tmp_path), []), module["ScannedChanges"])


def test_a_long_list_of_changes_keeps_the_shallowest_and_says_that_it_was_cut():
    listed = watcher.truncate_paths({"z.py", *(f"build/{number}" for number in range(1000))})
    assert len(listed) == watcher.MAX_PATHS + 1 and listed[-2:] == ("z.py", MORE_PATHS)
