"""A working folder that is a package of a monorepo, a linked worktree or a submodule, or that git refuses."""

import os
import random
import subprocess

import pytest

from shoal.runtime.kernel import sandbox
from shoal.runtime.protocol.swarm_config import Sandbox
from shoal.runtime.workspace import repository
from shoal.runtime.workspace.exec_policy import ExecPolicy
from shoal.runtime.workspace.listing import list_files
from tests.support.git import commit, git, write

needs_sandbox = pytest.mark.skipif(bool(sandbox.unavailable()), reason="bubblewrap does not work here")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
IGNORED = {"out/bundle": "", "run.trace": "", "notes.mine": ""}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return write(tmp_path / "home", {".gitconfig": "[core]\nexcludesFile = ~/ignore\n", "ignore": "*.mine\n"})


@pytest.fixture
def package(tmp_path):
    commit(tmp_path / "repo", {".gitignore": "out/\n", "pkg/shop/price.py": "1", "pkg/other/secret": ""})
    write(tmp_path / "repo", {".git/info/exclude": "*.trace\n"})
    return write(tmp_path / "repo/pkg/shop", IGNORED)


def spec_for(project):
    return ExecPolicy(dict(os.environ), None, Sandbox(), str(project)).sandbox_spec([project])


def in_sandbox(project, script):
    with sandbox.command(spec_for(project), ["sh", "-c", script], str(project), {"PATH": os.defpath}) as (argv, passed):
        return subprocess.run(argv, pass_fds=passed, capture_output=True, text=True).stdout.split()


@pytest.mark.parametrize("seed", range(10))
def test_rules_from_above_mean_the_same_when_they_are_moved_to_the_top(seed, tmp_path):
    rng, top = random.Random(seed), tmp_path / "repo"
    patterns = ["a", "b/", "/a", "shop/a", "/shop/b/", "**/b/a", "*.x", "!*.x", "!a", "# a", "\\#a", "b/ ", "c/*"]
    names = ["a", "b/a", "b/d.x", "c/b", "c/a/e", "d.x", "#a"]
    folder = write(top / "p[k]g*" / "shop", dict.fromkeys(names, ""))
    git(top, "init", "--quiet")
    ignore_files = [".git/info/exclude", ".gitignore", "p[k]g*/.gitignore"]
    write(top, {name: rng.choice(["", "\ufeff"]) + "\r\n".join(rng.sample(patterns, 2)) for name in ignore_files})
    expected, rules = git(folder, "status", "--short", "-uall", "."), repository.outer_ignore_rules(folder, top, None)
    write(top, dict.fromkeys(ignore_files, "") | {".git/info/exclude": "\n".join(rules)})
    assert git(folder, "status", "--short", "-uall", ".") == expected


def test_an_outer_ignore_file_that_git_cannot_read_ignores_nothing(package):
    top = package.parent.parent
    (top / ".gitignore").write_text("a\r\nb\r\n", "utf-16-be")
    assert repository.outer_ignore_rules(package, top, None) == ["/**/*.trace"]


def test_a_folder_that_its_repository_ignores_is_listed_by_its_own_rules(package):
    assert list_files(package / "out").names == ["bundle"]
    assert list_files(write(package / "new", {"only.trace": ""})).names == []


@as_root
def test_a_refusal_is_reported_and_the_ignore_rules_still_hold(package, home):
    top = package.parent.parent
    assert repository.refusal(package) == repository.refusal(home) == ""
    os.chown(top, 4321, 4321)
    assert f"safe.directory {top}" in repository.refusal(package)
    assert list_files(package).names == ["price.py"]
    git(home, "config", "--global", "safe.directory", top)
    assert repository.refusal(package) == ""


@needs_sandbox
def test_in_the_sandbox_a_package_has_git_and_its_ignore_rules_but_not_the_other_packages(package):
    script = "git log --format=%s; git status --short .; ls ..; touch ../../.git/new || echo read-only"
    assert in_sandbox(package, script) == ["first", "shop", "read-only"]
    assert list_files(package, (), spec_for(package)).names == ["price.py"]


@needs_sandbox
def test_in_the_sandbox_a_linked_worktree_and_a_submodule_have_git(package, tmp_path):
    top = package.parent.parent
    git(top, "worktree", "add", "--quiet", tmp_path / "linked")
    commit(tmp_path / "library", {"a": ""}, "library")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", tmp_path / "library")
    for project in (tmp_path / "linked", tmp_path / "linked/pkg/shop"):
        assert in_sandbox(project, f"git log --format=%s; ls -A {top}") == ["first", ".git"]
    assert in_sandbox(top / "library", "git log --format=%s; ls -A ../.git") == ["library", "modules"]


@needs_sandbox
def test_the_sandbox_hides_a_repository_that_the_project_is_not_part_of(package, tmp_path):
    top = package.parent.parent
    git(top, "worktree", "add", "--quiet", tmp_path / "linked")
    for project in (
        write(top / "untracked", {"a": ""}),
        write(tmp_path / "names-the-repository", {".git": f"gitdir: {top}/.git\n"}),
        write(tmp_path / "names-a-worktree", {".git": f"gitdir: {top}/.git/worktrees/linked\n"}),
    ):
        assert in_sandbox(project, f"cat {top}/.git/HEAD || echo hidden") == ["hidden"]
