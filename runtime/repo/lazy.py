"""The `repo` of every kernel, which costs nothing until it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shoal.runtime import repo

if TYPE_CHECKING:
    from shoal.runtime.repo.repository import Repo


class LazyRepo:
    def __init__(self) -> None:
        self._repo: Repo | None = None

    def _opened(self) -> Repo:
        if self._repo is None:
            self._repo = repo.Repo(live=True)
        return self._repo

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # IPython and pydoc probe for many
            raise AttributeError(name)
        return getattr(self._opened(), name)

    def __call__(self, *path: Any, **options: Any) -> Repo:
        return repo.Repo(*path, **options)

    def __dir__(self) -> list[str]:
        return dir(self._opened())

    def __repr__(self) -> str:
        return repr(self._opened())

    def __reduce__(self) -> str:
        return "REPO"

    def _manual_(self) -> str:
        return self._opened()._manual_()


REPO = LazyRepo()
