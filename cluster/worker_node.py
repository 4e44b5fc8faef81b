"""The process that joins this machine to a cluster, and joins again whenever it loses the head.

It is not a Ray driver, since Ray ends a driver whose head has gone. It talks to the supervisor through two files,
which the `NodeMonitor` on this node reads and writes.
"""

from __future__ import annotations

import logging
import signal
import socket
import sys
import time

from shoal.actors.node import ADMITTED, DRAINED
from shoal.cluster.local_node import LocalNode
from shoal.cluster.service import STOP_SIGNALS, Service
from shoal.runtime.config.daemon_config import DaemonConfig
from shoal.runtime.errors import ShoalError, UsageError, describe

logger = logging.getLogger("shoal.daemon")

POLL_SECONDS = 0.1
CONNECT_PAUSE_SECONDS = 1.0
ADMISSION_SECONDS = 90.0
DRAIN_SECONDS = 180.0
REJOIN_SECONDS = 86_400.0


class WorkerNode(Service):
    module = "shoal.cluster.worker_node"
    max_failed_starts = 100
    _leave_by: float | None = None

    def serve(self, node: LocalNode) -> None:
        for signum in STOP_SIGNALS:
            signal.signal(signum, lambda *_: self._begin_leaving(node))
        was_admitted = bool(self.restored_state)
        self._await_head(REJOIN_SECONDS if was_admitted else 0)
        try:
            node.start_ray()
        except Exception as error:
            if was_admitted and not isinstance(error, UsageError):
                self.restart(describe(error))
            raise
        if (admission := self._await_admission(node, time.monotonic() + ADMISSION_SECONDS, other_than="")) == ADMITTED:
            logger.info("joined %s", self.config.role.address)
            self.restored_state, self.failed_starts = ADMITTED.encode(), 0
            self.report_start({})
            admission = self._await_admission(node, float("inf"), other_than=ADMITTED)
        if admission == DRAINED:
            self.home.role.unlink(missing_ok=True)
        elif self._leave_by is None:
            raise UsageError(admission or "the head did not admit this node; see `shoal cluster status` there")

    def _begin_leaving(self, node: LocalNode) -> None:
        if not node.setup.admission_file.exists():  # it holds no agent
            self.exit(0)
        self._leave_by = self._leave_by or time.monotonic() + DRAIN_SECONDS
        node.setup.leaving_file.touch()

    def restart(self, why: str) -> None:  # type: ignore[override]
        if self._leave_by is not None:
            self.exit(0)
        super().restart(why)

    def _await_head(self, seconds: float) -> None:
        address, deadline = self.config.role.address, time.monotonic() + seconds
        host, _, port = address.rpartition(":")
        while True:
            try:
                socket.create_connection((host, int(port)), timeout=5).close()
            except OSError as error:
                if time.monotonic() > deadline:
                    raise ShoalError(f"cannot reach {address} ({error}); run `shoal cluster head` there") from None
                time.sleep(CONNECT_PAUSE_SECONDS)
            else:
                return

    def _await_admission(self, node: LocalNode, deadline: float, other_than: str) -> str:
        while time.monotonic() < min(deadline, self._leave_by or deadline):
            if node.setup.admission_file.exists() and (admission := node.setup.admission_file.read_text()) not in (
                "",
                other_than,
            ):
                return admission
            time.sleep(POLL_SECONDS)
        return ""


if __name__ == "__main__":
    WorkerNode(DaemonConfig.from_argument(sys.argv[1])).run()
