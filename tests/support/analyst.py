"""A scripted cast for `shoal analyze`. Its readers see only what they are sent, look for markers, and also lie."""

import json
import random
import re
import secrets

from shoal.cli.demo.script import lines_in
from tests.support.model import Say

MARKER = re.compile(r"MARKER-[0-9a-f]{8}")
START = "study = await analysis.start()"
FINISH = "await study.finish(f'There are {len(study.findings)} markers.')"


def plant(files, count, seed):
    """Returns each marker's path and line. A file gets one at most."""
    chance, planted = random.Random(seed), {}
    for file in chance.sample(sorted(files), count):
        lines, marker = file.read_bytes().split(b"\n"), f"MARKER-{chance.getrandbits(32):08x}"
        index = chance.randrange(len(lines))
        lines.insert(index, f"# {marker}".encode())
        file.write_bytes(b"\n".join(lines))
        planted[marker] = (file, index + 1)
    return planted


def found_in(report, root):
    return {MARKER.search(one["quote"])[0]: (root / one["path"], one["lines"][0]) for one in report["findings"]}


class Cast:
    """`root` is the root's steps. A test replaces `read` or `judge` to change what the others do."""

    def __init__(self, model, *root):
        self.root = root or (START, "await study.read()", FINISH)
        self.prompts = {"root": [], "reader": [], "sent back": [], "follow-up": [], "verifier": [], "summary": []}
        self.lies = 0
        model.scripts[""] = (self._reply,)
        self.question = f"Where are the markers? ({secrets.token_hex(4)})"  # tests share one cache

    def read(self, prompt):
        """Each marker, a few lines off, and with it a quote and a file that do not exist."""
        findings = []
        for path, number, text in lines_in(prompt):
            if marker := MARKER.search(text):
                true = {"claim": f"Here is {marker[0]}.", "path": path, "lines": [number + 2] * 2, "quote": marker[0]}
                findings += [
                    true,
                    true | {"claim": f"An invented quote, by {marker[0]}.", "quote": "# MARKER-invented"},
                    true | {"claim": f"An invented file, by {marker[0]}.", "path": "no/such/file.py"},
                ]
                self.lies += 2
        return {"findings": findings, "notes": "Nothing else of note. " * 20}

    def mend(self, findings):
        return findings

    def judge(self, prompt):
        return "analysis.hand_in(verdict='holds', reason='It is there.')"

    def summarise(self, prompt):
        return f"A summary of {len(prompt)} characters."

    def _reply(self, request):
        said, has_tools = request.texts("user"), "tools" in request.body
        role = self._role(said)
        self.prompts[role].append(request.output if role == "root" else said[-1])
        if role == "root":
            step = self.root[min(request.step, len(self.root) - 1)]
            return step(request) if callable(step) else step
        if role == "summary":
            return Say(self.summarise(said[0]))
        if role == "verifier":
            return self.judge(said[0])
        if role == "sent back":
            returned = [json.loads(line) for line in said[-1].split("\n") if line.startswith('{"claim"')]
            reading = {"findings": self.mend(returned)}
        else:
            reading = self.read(said[0])
        if not isinstance(reading, dict):
            return reading
        return f"analysis.hand_in(**{reading!r})" if has_tools else Say(json.dumps(reading))

    @staticmethod
    def _role(said):
        if "You are the analyst" in said[0][:2000]:
            return "root"
        if said[0].startswith("These are reports"):
            return "summary"
        if "Try to refute the claim." in said[0].rpartition("</code>")[2]:
            return "verifier"
        if "were sent back" in said[-1].rpartition("</code>")[2]:
            return "sent back"
        return "follow-up" if len(said) > 1 and "another question" in said[-1] else "reader"
