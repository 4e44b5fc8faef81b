"""Helpers for the harness's tests: scripted replies to refinements, and a `HarnessService` that runs without Ray."""

import json
import re
import subprocess
import time
from types import SimpleNamespace

from shoal.runtime.base.tasks import Tasks
from shoal.runtime.protocol.harness_entries import Edit, EditCause
from shoal.runtime.protocol.harness_settings import HarnessSettings, Project
from shoal.runtime.protocol.supervisor_types import AgentEpoch
from shoal.runtime.storage import layout
from shoal.runtime.supervisor.harness_service import HarnessService
from shoal.runtime.supervisor.harness_user_service import ScopeSelector
from tests.support.model import Say

SETTINGS = HarnessSettings(project=Project(marks=("1" * 16,), path_mark="2" * 16))
PROJECT_SCOPES = ScopeSelector(settings=SETTINGS)
CALL = EditCause(trigger="call")


def split_tag(tag):
    """Write a script's tag as two adjacent string literals, for use in a cell.

    A refinement's prompt quotes the cell. If it held the whole tag, the scripted model would follow that script.
    """
    return f"{tag[:2]!r} {tag[2:]!r}"


def label_of(request, words):
    """Return the label of the first event in a refinement's prompt that contains `words`."""
    return re.findall(r"^<(\w*e\d+) ", request.mail[: request.mail.index(words)], re.MULTILINE)[-1]


def memory_proposal(title, content, cited):
    """Return a script step that answers a refinement with a new memory, citing the event that contains `cited`."""

    def reply(request):
        edit = {"action": "create", "kind": "memory", "title": title, "content": content}
        return Say(json.dumps({"reason": "it cost steps", "evidence": [label_of(request, cited)], "edit": edit}))

    return reply


def git(*arguments):
    subprocess.run(
        ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *map(str, arguments)],
        check=True,
        capture_output=True,
    )


def harness(shoal, *arguments):
    """Run a `shoal harness` command and return its parsed JSON output."""
    return json.loads(shoal("harness", *arguments, "--json").stdout)


def memory(title, content="so it is", **fields):
    """Return an edit that creates a memory."""
    return Edit(action="create", kind="memory", title=title, content=content, **fields)


def new_swarm(id, children=0, settings=SETTINGS, sandbox=None):
    """Return a fake loaded swarm that has only the attributes that `HarnessService` reads."""

    def member(agent, parent):
        profile = SimpleNamespace(model=SimpleNamespace(window=200_000))
        return SimpleNamespace(id=agent, path=agent, parent=parent, profile=profile, open=True, assignment=1)

    members = [member(id, None), *(member(f"{id}-{n}", id) for n in range(children))]
    config, permissions = SimpleNamespace(harness=settings), SimpleNamespace(sandbox=sandbox)
    state = SimpleNamespace(members={m.id: m for m in members}, settings=config, config=config, permissions=permissions)
    return SimpleNamespace(id=id, state=state)


def agent_epoch(agent):
    return AgentEpoch(agent, 1)


def new_service(store, *swarms, epoch=1):
    """Return a `HarnessService` for fake swarms from `new_swarm`."""

    def fail(error):
        raise error

    swarm_cache = SimpleNamespace(loaded={swarm.id: swarm for swarm in swarms}, log=SimpleNamespace(epoch=epoch))

    def placement_of(agent_epoch):
        swarm = swarm_cache.loaded[layout.swarm_of(agent_epoch.agent)]
        return SimpleNamespace(swarm=swarm, member=swarm.state.members[agent_epoch.agent])

    return HarnessService(store, swarm_cache, placement_of, time.time, Tasks(fail), lambda: None)
