"""Machines as network and mount namespaces on one bridge. Each has a work folder that no other can see."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.shoal import COMMAND, Shoal, is_alive, kill, until

SERVICES = "10.77.0.254"
_INSIDE = "BENCH_IS_ISOLATED"


def run(*command):
    return subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def isolate(module):
    """Start again in namespaces of our own, which take every process, link and mount with them when we end."""
    if _INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvpe("unshare", [*unshare, sys.executable, "-m", module, *sys.argv[1:]], os.environ | {_INSIDE: "1"})
    run("mount", "-t", "tmpfs", "tmpfs", "/mnt")
    for command in ("link set lo up", "link add br0 type bridge", f"addr add {SERVICES}/24 dev br0", "link set br0 up"):
        run("ip", *command.split())


class Machine(Shoal):
    def __init__(self, number, model, variables):
        self.address = f"10.77.0.{number}"
        self.holder = subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"])
        until(lambda: psutil.Process(self.holder.pid).name() == "sleep", "the namespaces")
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount"]
        run("ip", "link", "add", f"v{number}", "type", "veth", "peer", "name", "eth0", "netns", self.holder.pid)
        run("ip", "link", "set", f"v{number}", "master", "br0", "up")
        self.shell(f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up")
        self.shell("mount -t tmpfs tmpfs /mnt; mkdir /mnt/project")
        self.disk = Path(f"/proc/{self.holder.pid}/root/mnt")
        super().__init__(self.disk / f"home{number}", self.disk / "project", model)
        self.env |= {"SHOAL_HOME": f"/mnt/home{number}", "HOME": "/mnt", **variables}
        self.work_in("/mnt/project")

    def work_in(self, folder):
        self.command = [*self.enter, "env", f"--chdir={folder}", COMMAND]

    def shell(self, script):
        return run(*self.enter, "sh", "-ec", script)

    def processes(self):
        own, found = os.readlink(f"/proc/{self.holder.pid}/ns/net"), []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if process.pid != self.holder.pid and os.readlink(f"/proc/{process.pid}/ns/net") == own:
                    found.append(process)
        return found

    def power_cut(self):
        while processes := list(filter(is_alive, self.processes())):
            kill(*processes)

    def cut_off_from(self, address):
        rules = f"chain in {{ type filter hook input priority 0; ip saddr {address} drop; }}; chain out {{ type filter hook output priority 0; ip daddr {address} drop; }};"
        self.shell(f"nft 'table ip partition {{ {rules} }}'")

    def reconnect(self):
        self.shell("nft delete table ip partition")
