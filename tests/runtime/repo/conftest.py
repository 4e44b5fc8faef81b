import subprocess

import pytest


class Tree:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True)

    def write(self, files):
        for name, content in files.items():
            file = self.root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.root

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "protocol.file.allow=always"]
        subprocess.run(["git", *identity, *map(str, arguments)], cwd=self.root, check=True, capture_output=True)

    def commit(self, files):
        self.write(files)
        if not (self.root / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--message=step")
        return self.root

    def beside(self, name):
        return Tree(self.root.parent / name)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Tree(tmp_path / "tree")
