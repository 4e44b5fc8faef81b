"""The REPL where the cursor cannot move: a dumb terminal, or a pipe. It reads whole lines."""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Callable

from shoal.cli.repl import questions
from shoal.cli.repl.blocks import Block
from shoal.cli.repl.conversation import Conversation
from shoal.cli.repl.page import Page, write
from shoal.cluster.client import Json
from shoal.runtime.errors import UsageError
from shoal.runtime.text import MAX_MESSAGE_CHARACTERS, decode

POLL_SECONDS = 0.1
MAX_SCRIPT_BYTES = 50 * MAX_MESSAGE_CHARACTERS

Say = Callable[[str, bool, Json | None], str | None]


class Teletype:
    """Output comes as it happens, and a line that is typed meanwhile steers."""

    def __init__(self, conversation: Conversation, page: Page, say: Say) -> None:
        self._conversation, self._page, self._say = conversation, page, say
        self._typed: set[str] = set()
        self._is_prompting = False

    def read(self) -> str | None:
        text = ""
        while True:
            try:
                line = self._next_line()
            except KeyboardInterrupt:
                text, self._is_prompting = "", False
                write("\n")
                if self._conversation.is_working:
                    self._conversation.interrupt()
                continue
            if not line:
                write("\n")
                return None
            text += line.rstrip("\r\n")
            if text.endswith("\\"):
                text = text[:-1] + "\n"
            elif text.strip():
                self._typed.add(text.strip())
                if command := self._say(text, False, self._conversation.question):
                    return command
                text = ""

    def _next_line(self) -> str:
        conversation = self._conversation
        while True:
            blocks = [block for block in conversation.take() if not self._was_echoed(block)]
            if blocks:
                write("\n" * self._is_prompting + self._page.render(blocks))
                self._is_prompting = False
            if not self._is_prompting and (conversation.question or not conversation.is_working):
                write(f"\n({questions.hint(conversation.question)}) " if conversation.question else "\n> ")
                self._is_prompting = True
            if select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
                self._is_prompting = False
                return os.read(0, MAX_MESSAGE_CHARACTERS).decode(errors="replace")  # a terminal gives a line at a time

    def _was_echoed(self, block: Block) -> bool:
        return block.kind == "user" and block.text.strip() in self._typed


class Script:
    """Each line waits until the agent has dealt with the one before, or has asked something."""

    def __init__(self, conversation: Conversation, page: Page, say: Say) -> None:
        self._conversation, self._page, self._say = conversation, page, say
        data = sys.stdin.buffer.read(MAX_SCRIPT_BYTES + 1) if sys.stdin else b""
        if len(data) > MAX_SCRIPT_BYTES or (text := decode(data)) is None:
            raise UsageError("piped input must be lines of text; give data to `shoal run PROMPT` instead")
        lines = text.replace("\\\n", "\0").split("\n")
        self.lines = [line.replace("\0", "\n") for line in reversed(lines) if line.strip()]

    def read(self) -> str | None:
        while True:
            for block in self._conversation.catch_up():
                self._page.show(block)
            if not self.lines:
                return None
            if command := self._say(self.lines.pop(), False, self._conversation.question):
                return command
