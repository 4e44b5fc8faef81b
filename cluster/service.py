"""The base of the daemon and of a worker node's process. There is one for each home, and it restarts if Ray dies."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO, NoReturn

from shoal.actors.node import log_to
from shoal.cluster.local_node import LocalNode
from shoal.runtime.base import forkserver
from shoal.runtime.config.daemon_config import DaemonConfig
from shoal.runtime.config.home import Home
from shoal.runtime.errors import ShoalError, describe, to_wire
from shoal.runtime.kernel import processes

logger = logging.getLogger("shoal.daemon")

LOCK_SECONDS = 90.0  # a daemon that is restarting may have to wait out one of Ray's own timeouts
CHECK_SECONDS = 0.1
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_RELAY = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"


class Service:
    module: str
    max_failed_starts: int

    def __init__(self, config: DaemonConfig) -> None:
        self.config = config
        self.home = Home(Path(config.home))
        self.restored_state = b""
        """What `saved_state` returned before this process last restarted."""
        self.failed_starts = config.failed_starts
        self.ending = threading.RLock()
        self._status_pipe = config.status_pipe
        self._lock = config.lock
        self._node: LocalNode | None = None
        self._is_starting = not config.saved_state_pipe
        self._actor_log: BinaryIO | None = None
        if config.saved_state_pipe is not None:
            with open(config.saved_state_pipe, "rb") as pipe:
                self.restored_state = pipe.read()

    def serve(self, node: LocalNode) -> None:
        raise NotImplementedError

    def saved_state(self) -> bytes:
        return self.restored_state

    def run(self) -> NoReturn:
        log_to(None if self.config.foreground else str(self.home.log))
        self.exit_on_signals()
        processes.adopt_orphans()
        try:
            self._take_lock()
            self.follow_log(str(self.home.log))
            self._node = LocalNode(self.home, self.config)
            threading.Thread(target=self._watch_node, args=(self._node,), daemon=True).start()
            self.serve(self._node)
        except SystemExit:  # while Ray connects, its own handler of SIGTERM raises this
            pass
        except Exception as error:
            time.sleep(2 * CHECK_SECONDS)  # if Ray's death was the cause, the other thread restarts the process
            self.fail(error)
        self.exit(0)

    def exit_on_signals(self) -> None:
        """Exit at once when told to stop. `serve` replaces these handlers as soon as there are agents to save."""
        for signum in STOP_SIGNALS:
            signal.signal(signum, lambda *_: self.exit(0))

    def follow_log(self, path: str) -> None:
        """In the foreground, copy to standard error what the supervisor and the agents add to this log file.

        They cannot write there themselves, because Ray sends their standard error to files of its own.
        """
        if not self.config.foreground:
            return
        try:
            with open(path, "a") as log:
                print(f"Process {os.getpid()} runs in the foreground. Its standard error has the whole log.", file=log)
            actor_log = open(path, "rb")  # noqa: SIM115 - it stays open until the process ends
        except OSError as error:
            logger.warning("the supervisor and the agents log only to %s (%s)", path, error.strerror)
        else:
            actor_log.seek(0, os.SEEK_END)
            self._actor_log = actor_log

    def _copy_actor_log(self) -> None:
        if self._actor_log:
            with contextlib.suppress(OSError):
                shutil.copyfileobj(self._actor_log, sys.stderr.buffer)
                sys.stderr.flush()

    def _take_lock(self) -> None:
        lock = self._lock or os.open(self.home.daemon_lock, os.O_CREAT | os.O_RDWR, 0o600)
        os.set_inheritable(lock, False)
        deadline = time.monotonic() + LOCK_SECONDS
        while self._lock is None:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock = lock
            except BlockingIOError:  # the last daemon is stopping or restarting
                if self.home.is_listening():
                    if self.config.foreground:
                        raise ShoalError("a daemon is running here already; run `shoal down` first") from None
                    self.report_start({})
                    os._exit(0)
                if time.monotonic() > deadline:
                    pid = self.home.daemon_lock.read_text().strip()
                    raise ShoalError(
                        f"a daemon (pid {pid}) holds {self.home.path} but does not answer; end it"
                    ) from None
                time.sleep(0.05)
        os.ftruncate(
            lock, os.pwrite(lock, str(os.getpid()).encode(), 0)
        )  # writing before truncating works on a full disk

    def _watch_node(self, node: LocalNode) -> None:
        """This runs in a thread, since the main thread may be stuck in a call to a Ray process that has died."""
        while True:
            time.sleep(CHECK_SECONDS)
            self._copy_actor_log()
            with self.ending:
                if not node.check_processes():
                    self.restart("one of Ray's processes died")

    def restart(self, why: str) -> NoReturn:
        """Execute this program again, as Ray cannot start twice in one process.

        The saved state goes through a pipe, so that no key is written to disk.
        """
        self.ending.acquire()
        assert self._node is not None
        logger.warning("restarting: %s", why)
        if self.failed_starts >= self.max_failed_starts:
            self.fail(ShoalError(f"gave up after {self.failed_starts} restarts ({why}); see {self.home.log}"))
        if self.config.foreground and self._is_starting:  # a restart would end the child that has the service's keys
            self.fail(ShoalError(f"could not start: {why}"))
        self._node.stop()
        self._copy_actor_log()
        relay = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _RELAY], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert relay.stdin is not None and relay.stdout is not None
        with relay.stdin:
            relay.stdin.write(self.saved_state())
        config = dataclasses.replace(
            self.config,
            take_over=False,
            status_pipe=self._status_pipe,
            lock=self._lock,
            saved_state_pipe=relay.stdout.fileno(),
            failed_starts=self.failed_starts + 1,
        )
        for name in os.listdir("/dev/fd"):  # Ray does not mark its descriptors close-on-exec
            with contextlib.suppress(OSError):
                os.set_inheritable(
                    int(name), int(name) in (0, 1, 2, config.status_pipe, config.lock, config.saved_state_pipe)
                )
        command = forkserver.python_command(self.module, config.as_argument())
        os.execv(command[0], command)

    def report_start(self, status: dict[str, object], *, is_last: bool = True) -> None:
        """Tell the command that started this process how the start is going."""
        self._is_starting = self._is_starting and not is_last
        if self._status_pipe is not None:
            with contextlib.suppress(OSError), open(self._status_pipe, "w", closefd=is_last) as pipe:
                print(json.dumps(status), file=pipe)
            self._status_pipe = None if is_last else self._status_pipe

    def fail(self, error: Exception) -> NoReturn:
        logger.error("%s", describe(error), exc_info=None if isinstance(error, ShoalError) else error)
        self.report_start({"error": to_wire(error)})
        self.exit(1)

    def exit(self, status: int) -> NoReturn:
        self.ending.acquire()
        if self._node:
            self.home.socket.unlink(missing_ok=True)
            if status == 0:
                self.home.service_marker.unlink(missing_ok=True)
            self._node.stop()
            with contextlib.suppress(OSError):
                self.home.sockets().rmdir()
        self._copy_actor_log()
        os._exit(status)  # Ray's exit hooks would wait for the cluster that has just been ended
