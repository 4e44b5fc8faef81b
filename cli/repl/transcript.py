"""Turning a stream of events and drafts into blocks, each given out once. It does no I/O."""

from __future__ import annotations

from shoal.cli.repl.blocks import Block, blocks_of
from shoal.cluster.client import Json


class Transcript:
    """A reply goes to the scrollback a finished paragraph at a time. The rest is `open_prose` and `open_code`."""

    def __init__(self) -> None:
        self.open_prose = self.open_code = ""
        self.context_tokens: int | None = None
        self._given = ""
        self._replied_at = -1

    @property
    def is_open(self) -> bool:
        return bool(self.open_prose.strip() or self.open_code)

    def take(self, item: Json) -> list[Block]:
        if item["kind"] == "draft":
            return self._draft(item) if item["offset"] > self._replied_at else []
        if item["kind"] == "replied":
            self.context_tokens = item["usage"]["input_tokens"] + item["usage"]["output_tokens"]
        elif item["kind"] in ("compacted", "branched"):
            self.context_tokens = None
        blocks = blocks_of(item)
        if item["kind"] not in ("replied", "interrupted", "failed"):
            return blocks
        self._replied_at = item["offset"]
        prose = blocks.pop(0).text if blocks and blocks[0].kind == "prose" else ""
        return self._close(prose) + blocks if prose else self.abandon() + blocks

    def abandon(self) -> list[Block]:
        """The reply under way will not be logged. What the user has read of it stays on the screen."""
        return self._close(self._given + self.open_prose)

    def _draft(self, draft: Json) -> list[Block]:
        from shoal.cli.repl.markdown import finished_length  # slow to import, so not before the first prompt

        blocks, rest = self._rest_of(draft["text"])
        finished = finished_length(rest)
        self._given += rest[:finished]
        self.open_prose, self.open_code = rest[finished:], draft["code"] or ""
        return blocks + _prose(rest[:finished])

    def _close(self, prose: str) -> list[Block]:
        blocks, rest = self._rest_of(prose)
        self._given = self.open_prose = self.open_code = ""
        return blocks + _prose(rest)

    def _rest_of(self, prose: str) -> tuple[list[Block], str]:
        given = self._given.strip()
        if self._given.startswith(prose) and prose.strip() != given:
            return [], ""  # another try, which is so far saying the same
        if prose.startswith(self._given):
            return [], prose[len(self._given) :]
        if prose.lstrip().startswith(given):  # a logged reply may have been trimmed
            return [], prose.lstrip()[len(given) :]
        self._given = ""
        return [Block("note", "that reply broke off, and the model began again")], prose


def _prose(text: str) -> list[Block]:
    return [Block("prose", text)] if text.strip() else []
