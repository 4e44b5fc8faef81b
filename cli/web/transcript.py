"""Turn the stream that follows an agent into what the page shows: entries, drafts and the agent's open questions."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from shoal.cli.answering import approval_parts
from shoal.cli.repl.blocks import event_to_blocks, with_inline_result
from shoal.client.transport import GatewayClient
from shoal.runtime.base.text import clip
from shoal.runtime.protocol import routes
from shoal.runtime.protocol.constants import APPROVAL_KINDS
from shoal.runtime.protocol.json_types import ProgressJson, QuestionJson
from shoal.runtime.protocol.responses import LoggedEvent, is_draft, is_progress

Json = dict[str, Any]

ENTRY_CHARACTERS = 50_000
_TITLES = {"user": "user", "prose": "reply", "code": "cell", "mail": "message", "aside": "message", "error": "failure"}
"""The titles of the entries for these kinds of block. Any other kind is its own title."""
_DRAFT_ENDINGS = ("replied", "cell_ended", "user_cell_ended", "interrupted", "failed")


def follow(client: GatewayClient, query: routes.Query) -> Generator[Json, None, None]:
    """Yield an item for each one of the stream. After a lost connection, the page asks again from its own offset."""
    for item in client.stream(routes.FOLLOW, lambda: query):
        if is_progress(item):
            yield _progress(item)
        elif is_draft(item):
            parts = {"reply": item["text"], "cell": item["code"], "output": item.get("output", "")}
            entries = [(0, title, clip(text, ENTRY_CHARACTERS)) for title, text in parts.items() if text.strip()]
            yield {"kind": "draft", "offset": item["offset"], "entries": entries}
        else:
            yield _event(with_inline_result(client, item))


def _event(event: LoggedEvent) -> Json:
    entries = []
    for block in event_to_blocks(event):
        is_result = event["kind"] == "finished" and block.kind == "prose"
        title = "result" if is_result else _TITLES.get(block.kind, block.kind)
        entries.append((event["at"], title, clip(block.text, ENTRY_CHARACTERS)))
    ends_draft = event["kind"] in _DRAFT_ENDINGS
    return {"kind": "event", "offset": event["offset"], "entries": entries, "ends_draft": ends_draft}


def _progress(progress: ProgressJson) -> Json:
    return {
        "kind": "progress",
        "model": progress["model"],
        "activity": progress["activity"],
        "waiting": progress["trouble"] or progress.get("awaited"),
        "questions": [_question(one) for one in progress["questions"] if one["agent"] == progress["agent"]],
    }


def _question(question: QuestionJson) -> Json:
    """What the user approves is never shortened, and code has its invisible characters escaped."""
    heading, text, note = "has a plan" if question["kind"] == "plan" else "asks", question["text"], question["note"]
    if question["kind"] in APPROVAL_KINDS:
        heading, text, note = approval_parts(question)
    return {**question, "heading": heading, "text": text, "note": note}
