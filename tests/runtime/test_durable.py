"""Make files survive a power failure."""

import fcntl
import os
import sys

from shoal.runtime.base import durable


def test_macos_gets_a_full_sync_or_else_a_plain_one(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", -51, raising=False)  # no system knows this one
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    durable.sync_path(tmp_path)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    durable.sync_path(tmp_path)
    assert calls == ["fsync", -51]


def test_a_tree_is_synced_without_following_links_or_waiting_for_pipes(tmp_path, monkeypatch):
    root, synced = tmp_path / "root", set()
    (root / "folder").mkdir(parents=True)
    (root / "folder/file").touch()
    (root / "link").symlink_to(tmp_path)
    os.mkfifo(root / "pipe")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    durable.sync_tree(root)
    assert synced == {(root / name).stat().st_ino for name in (".", "folder", "folder/file", "pipe")}
