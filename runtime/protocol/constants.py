"""The enumerations and size limits that clients share with the runtime. This module must stay quick to import."""

from typing import Literal

PROTOCOL_VERSION = 4
"""Raise this when a client, a daemon or a node can no longer work with one that was built before the change."""
RESTART_ADVICE = "run `shoal down` first (unfinished work goes on afterwards), or use another SHOAL_HOME"

MAX_MAP_ITEMS = 100_000
MAX_ASK_RETRIES = 10
MAX_HARNESS_ENTRIES = 20_000
MAX_FOCUS_CHARACTERS = 2000
MAX_GRILL_ROUNDS = 10

Outcome = Literal["done", "failed", "stopped"]
Activity = Literal["idle", "model", "cell"]
WorkspaceMode = Literal["shared", "snapshot", "worktree", "none"]
MapEnding = Literal["done", "paused", "stopped", "given_up"]
LimitName = Literal["max_agents", "max_depth", "max_steps", "max_tokens", "max_cost", "max_turns", "max_time"]
CauseCode = Literal[
    "user",
    "interrupted",
    "parent",
    "removed",
    "map_ended",
    "halted",
    "failed",
    "limit",
    "quota",
    "credentials",
    "key_refused",
    "daily_limit",
]
Verdict = Literal["approve", "reject"]
QuestionKind = Literal["question", "plan", "cell", "command"]
APPROVAL_KINDS = ("cell", "command")
"""The kinds of question that ask for approval to run their text: a cell, or a command outside the sandbox."""
GoalAction = Literal["pause", "resume", "clear"]
TimerKind = Literal["heartbeat", "schedule"]
EntryKind = Literal["rule", "prompt_note", "memory", "skill", "subagent"]
Scope = Literal["swarm", "project", "user"]
Action = Literal["create", "update", "delete"]
EditTrigger = Literal["command", "import", "prune"]
HarnessVerdict = Literal["approve", "reject", "roll_back", "force_back"]
