"""The harness options that a client sends when it starts a swarm, and that the swarm stores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from shoal.runtime.base.frozen import Frozen
from shoal.runtime.protocol.constants import Scope
from shoal.runtime.storage.layout import BUNDLE_KEY

ProjectHash = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class Project(Frozen):
    """The hashes by which a project is recognised, so that all its clones share one project scope."""

    marks: tuple[ProjectHash, ...] = Field(min_length=1, max_length=4)
    """Hashes of its first commit and of its origin's URL, or of its path if it has no commit."""
    path_mark: ProjectHash
    """The hash of its path."""

    def identity(self, known: Mapping[str, str]) -> str:
        """Return the id of the project's scope. `known` maps each hash that was seen before to its scope's id."""
        if linked := next((known[mark] for mark in self.marks if mark in known), None):
            return linked
        # A folder keeps its harness after its first commit, but a later project at the same path does not inherit it.
        is_uncommitted = self.path_mark in known and list(known.values()).count(self.path_mark) == 1
        return self.path_mark if is_uncommitted else self.marks[0]


class SkillFolder(Frozen):
    """A folder in the Agent Skills format, as it was when the swarm started."""

    name: str
    description: str
    bundle: str = Field(pattern=f"^{BUNDLE_KEY.pattern}$")


class HarnessSettings(Frozen):
    """The project, the skill folders and the `auto_refine` setting of a swarm."""

    project: Project | None = None
    folders: tuple[SkillFolder, ...] = ()
    auto_refine: bool = False
    person: str | None = None
    """The holder of a personal token who is no administrator. The gateway sets this.

    Each such person has separate user and project scopes, and a separate `rlm.cache`. Administrators share theirs.
    """

    def used_by(self, person: str | None) -> HarnessSettings:
        return self.model_copy(update={"person": person})


def default_scope(is_root: bool, settings: HarnessSettings, is_confined: bool) -> Scope:
    """Return the scope that a new entry goes to if the agent names none."""
    return "project" if is_root and settings.project and not is_confined else "swarm"
