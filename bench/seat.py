"""`python -m bench.seat FOLDER`: take the model's seat, to see what a model is asked and whether it can be done.

It serves Chat Completions on loopback, and writes the variables that point Shoal at it to FOLDER/env.
Request N appears as FOLDER/N.request, less what an earlier request or reply has shown. Answer it by
writing FOLDER/N.py (a cell) or FOLDER/N.txt (plain text).
"""

import itertools
import sys
import threading
import time
from pathlib import Path

from tests.support.model import KEY, Cell, Refuse, Say, ScriptedModel

PATIENCE_SECONDS = 3600
LOOK_EVERY_SECONDS = 0.3


class Seat(ScriptedModel):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._turns = itertools.count(1)
        self._shown = {}
        self._numbers = {}
        self._lock = threading.Lock()

    def reply_to(self, request):
        with self._lock:
            if request.raw not in self._numbers:  # one that timed out and came again keeps its number
                self._numbers[request.raw] = next(self._turns)
                self._show(self._numbers[request.raw], request)
        number, deadline = self._numbers[request.raw], time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(LOOK_EVERY_SECONDS)
            for suffix, kind in (("py", Cell), ("txt", Say)):
                if (file := self.folder / f"{number}.{suffix}").exists() and file.stat().st_size:
                    time.sleep(LOOK_EVERY_SECONDS)  # its writer may not be done
                    return kind(file.read_text())
        return Refuse(400, f"nobody answered request {number}")

    def _show(self, number, request):
        messages = request.body["messages"]
        known = max(count for count in range(len(messages)) if not count or repr(messages[:count]) in self._shown)
        lines = [f"# {request.tokens:,} tokens, {'with the ipython tool' if 'tools' in request.body else 'no tools'}"]
        if known:
            lines.append(f"# begins as request {self._shown[repr(messages[:known])]} does")
        lines += [f"\n## {new['role']}\n{new['content']}" for new in messages[known:] if new["role"] != "assistant"]
        for count in range(known + 1, len(messages) + 1):
            self._shown.setdefault(repr(messages[:count]), number)
        (self.folder / f"{number}.request").write_text("\n".join(lines) + "\n")
        print(f"request {number}: {lines[0][2:]}", flush=True)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("[0-9]*.*")):
        sys.exit(f"{folder} holds the requests or replies of another sitting; name a new folder")
    with Seat(folder) as seat:
        variables = {"MODEL": "compatible/seat", "BASE_URL": seat.url, "API_KEY": KEY, "CONTEXT_WINDOW": 200_000}
        (folder / "env").write_text("".join(f"export SHOAL_{name}={value}\n" for name, value in variables.items()))
        print(f"in another shell: . {folder / 'env'}; shoal run ...", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
