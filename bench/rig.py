"""What the benchmarks share: a daemon in a scratch home, and a scripted model."""

import contextlib
import tempfile
from pathlib import Path

from tests.support.model import ScriptedModel
from tests.support.shoal import Shoal


@contextlib.contextmanager
def fresh_shoal(port=0, **variables):
    with tempfile.TemporaryDirectory(prefix="shoal-bench") as folder, ScriptedModel(port=port) as model:
        shoal = Shoal(Path(folder, "home"), Path(folder, "project"), model)
        shoal.env |= variables
        with shoal:
            try:
                yield shoal
            except Exception:
                print(*(shoal.home / "daemon.log").read_text().splitlines()[-30:], sep="\n")
                raise
