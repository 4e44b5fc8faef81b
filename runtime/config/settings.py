"""Declare every setting, and check values against the declarations. `settings_loader.py` reads the values.

To add a setting, add a field to `Settings` and use it. Its `SHOAL_*` variable, and any flag or trust check, come from
the field. Then run `uv run python -m tests.runtime.config.settings_page` to update docs/settings.md.

Every command imports this module at start, so it must not import anything slow, such as pydantic.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeVar, get_args

from shoal.runtime.base import parsers
from shoal.runtime.config.permission_levels import PermissionLevel
from shoal.runtime.errors import UsageError
from shoal.runtime.models import providers
from shoal.runtime.models.builtin_providers import Provider

T = TypeVar("T")

FlagGroup = Literal["start", "gate", "limit"]
"""A group of flags that a command takes together. cli/options.py has a decorator for each group."""


@dataclass(frozen=True)
class Declaration:
    """The description of one setting. `setting` explains the fields."""

    parse: parsers.Parser
    help: str
    details: str
    default: object
    limit: bool
    needs_trust: bool
    flag: FlagGroup | None
    metavar: str | None

    @property
    def default_text(self) -> str:
        """The default as it is shown to users. It is empty if the setting is unset by default."""
        if isinstance(self.default, bool):
            return str(self.default).lower()
        if isinstance(self.default, int):
            return f"{self.default:,}"
        return str(self.default or "")


def setting(
    parse: Callable[[object], T],
    help: str,
    details: str = "",
    *,
    default: object = None,
    limit: bool = False,
    needs_trust: bool = False,
    flag: FlagGroup | None = None,
    metavar: str | None = None,
) -> T:
    """Declare a field of `Settings`.

    Args:
        parse: Checks and converts a value from any source.
        help: One short sentence for `--help` and docs/settings.md.
        details: Further Markdown for docs/settings.md only.
        default: The default as a user would write it, such as "10m". None leaves the setting unset.
        limit: Whether it is a limit of a swarm, which `shoal resume` can change. Every limit has a flag, and
            needs a field in the stored `Limits` model.
        needs_trust: Whether a project's file may set it only after `shoal trust`. This is required of any setting
            that can send a key elsewhere, run a command or weaken the sandbox.
        flag: The group of command-line flags that it belongs to, if it has a flag.
        metavar: The name of the flag's value in `--help`.
    """
    declaration = Declaration(parse, help, details, default, limit, needs_trust, "limit" if limit else flag, metavar)
    metadata = {"declaration": declaration}
    if default == {}:  # each instance needs a dict of its own
        return dataclasses.field(default_factory=lambda: parse({}), metadata=metadata)
    value: Any = None if default is None else parse(default)
    field: T = dataclasses.field(default=value, metadata=metadata)
    return field


@dataclass(frozen=True)
class Settings:
    """The value of every setting. Durations are in seconds and sizes are in bytes."""

    # Models
    model: str | None = setting(
        parsers.line,
        "The model to use.",
        "Write it as [`provider/name`](providers.md). `compatible/NAME` is a model on any Chat Completions server. "
        "If it is unset, Shoal chooses by the keys that it finds.",
        flag="start",
        metavar="PROVIDER/NAME",
    )
    base_url: str | None = setting(
        parsers.base_url,
        "The address of the server for `compatible/NAME`.",
        "If the server needs a key, put it in `SHOAL_API_KEY`.",
        needs_trust=True,
    )
    child_model: str | None = setting(parsers.line, "The model for children.", "If it is unset, they use the parent's.")
    ask_model: str | None = setting(
        parsers.line,
        "The model for `rlm.ask` and for the rows of a map of asks.",
        "If it is unset, they use the caller's.",
    )
    fallback_model: str | None = setting(
        parsers.line, "The model that takes a step when an agent's own model keeps failing, refuses or is out of quota."
    )
    hosts: dict[str, Any] = setting(  # noqa: RUF009 (it returns a field with a default factory)
        parsers.tables,
        "Your own providers, as `[hosts.NAME]` tables.",
        "See [Providers](providers.md).",
        default={},
        needs_trust=True,
    )
    models: dict[str, Any] = setting(  # noqa: RUF009 (it returns a field with a default factory)
        parsers.tables,
        'Settings for single models, as `[models."provider/name"]` tables.',
        "A table wins over the next five settings, except for `--effort`. See [Models](models.md).",
        default={},
        needs_trust=True,
    )
    effort: str | None = setting(
        parsers.line,
        "The reasoning effort, such as low or high.",
        "Each model gets the [nearest level](models.md#reasoning-effort) that it accepts. "
        "If it is unset, the model uses its own default.",
        flag="start",
        metavar="LEVEL",
    )
    price: tuple[float, ...] | None = setting(
        parsers.price,
        "The price of `model` in dollars per million tokens.",
        "Give input and output, then optionally cache reads and writes, as in `3,15`. "
        "If it is unset, it comes from the model catalogue.",
        needs_trust=True,
    )
    fenced: bool | None = setting(
        parsers.boolean,
        "Take cells from fenced code blocks instead of tool calls.",
        "See [Fenced mode](providers.md#fenced-mode). It is off unless the provider's table turns it on.",
    )
    max_output: int | None = setting(
        parsers.whole_number(16), "The most tokens in one reply.", "If it is unset, it depends on the model."
    )
    context_window: int | None = setting(
        parsers.whole_number(2000),
        "The model's context window, in tokens.",
        "If it is unset, it comes from the provider or the model catalogue, or is 128,000 for an unknown model.",
    )

    # Rate limits
    requests_per_minute: int | None = setting(
        parsers.whole_number(1),
        "The most model calls a minute for one provider key.",
        "Shoal learns this and the next two if they are unset. See [Rate limits](limits.md#rate-limits).",
    )
    tokens_per_minute: int | None = setting(parsers.whole_number(1), "The most tokens a minute for one provider key.")
    max_concurrent: int | None = setting(parsers.whole_number(1), "The most model calls at once for one provider key.")

    # Limits
    max_tokens: int | None = setting(
        parsers.whole_number(1),
        "Pause the swarm before it uses more tokens.",
        "[Limits](limits.md) explains this and the next six.",
        limit=True,
        metavar="N",
    )
    max_cost: float | None = setting(
        parsers.dollars, "Pause the swarm before it spends more dollars.", limit=True, metavar="USD"
    )
    max_turns: int | None = setting(
        parsers.whole_number(1), "Pause the swarm after this many turns, of all agents.", limit=True, metavar="N"
    )
    max_time: float | None = setting(
        parsers.positive_duration, "Pause the swarm once it has worked this long.", limit=True, metavar="DURATION"
    )
    max_agents: int = setting(
        parsers.whole_number(1), "The most agents in the whole swarm.", default=2000, limit=True, metavar="N"
    )
    max_depth: int = setting(
        parsers.whole_number(0), "The most levels of children below the root.", default=3, limit=True, metavar="N"
    )
    max_steps: int = setting(
        parsers.whole_number(1), "The most steps for one assignment.", default=500, limit=True, metavar="N"
    )

    # Agents
    cell_timeout: float = setting(parsers.positive_duration, "How long a cell may run.", default="10m")
    idle_unload: float = setting(parsers.positive_duration, "How long an idle agent stays loaded.", default="30m")
    node_timeout: float = setting(
        parsers.positive_duration,
        "How long an agent waits for an autoscaler to add a node that has its resources and labels.",
        default="15m",
    )
    subcalls: bool = setting(parsers.boolean, "Let agents start children and call `rlm.ask`.", default=True)
    auto_refine: bool = setting(
        parsers.boolean,
        "Have root agents refine the harness without being asked.",
        "See [The harness](harness.md).",
        default=False,
    )
    mcp: dict[str, Any] = setting(  # noqa: RUF009 (it returns a field with a default factory)
        parsers.tables,
        "The MCP servers that agents can call, as `[mcp.NAME]` tables.",
        "See [MCP servers](mcp.md).",
        default={},
        needs_trust=True,
    )

    # Workspaces
    workspace_include: tuple[str, ...] = setting(
        parsers.project_patterns,
        "Glob patterns for ignored paths that are copied into workspaces anyway.",
        "[Workspaces](workspaces.md#settings) explains this and the next three.",
        default=(),
        needs_trust=True,
    )
    workspace_max: int = setting(
        parsers.size, "The largest size of a copy, worktree, scratch folder or checkpoint.", default="1GB"
    )
    workspace_history: int = setting(
        parsers.size, "The most git history that is sent to another machine for a worktree.", default="50MB"
    )
    workspace_setup: str | None = setting(
        parsers.command, "A shell command that runs once in each copy and worktree.", needs_trust=True
    )
    packages: tuple[str, ...] = setting(
        parsers.words, "Python requirements to install for kernels.", default=(), needs_trust=True
    )
    kernel_python: str = setting(
        parsers.one_of("shoal", "project"),
        "Whose Python runs cells, if the project's is another version.",
        "`shoal` or `project`. See [The project's environment](environment.md#another-version-of-python).",
        default="shoal",
        needs_trust=True,
    )
    project_environment: bool = setting(
        parsers.boolean,
        "Give agents the project's modules and installed packages.",
        "See [The project's environment](environment.md#turning-it-off).",
        default=True,
        needs_trust=True,
    )
    checkpoints: bool = setting(
        parsers.boolean,
        "Take checkpoints of your directory, so that an agent's changes can be undone.",
        "See [See changes and undo them](undo.md).",
        default=True,
        needs_trust=True,
    )

    # Permissions and the sandbox
    permissions: PermissionLevel = setting(  # noqa: RUF009 (it returns a field)
        parsers.one_of(*get_args(PermissionLevel)),
        "What agents may do: read-only, ask, sandboxed or full.",
        "[Permissions](trust.md) explains this and the next five.",
        default="full",
        needs_trust=True,
        flag="start",
        metavar="LEVEL",
    )
    sandbox: bool = setting(
        parsers.boolean,
        "Use the permission level sandboxed.",
        default=False,
        needs_trust=True,
        flag="start",
    )
    sandbox_network: bool = setting(
        parsers.boolean, "Let the sandbox use the network.", default=False, needs_trust=True, flag="start"
    )
    sandbox_readable: tuple[str, ...] = setting(
        parsers.absolute_paths, "More paths that the sandbox may read.", default=(), needs_trust=True
    )
    sandbox_variables: tuple[str, ...] = setting(
        parsers.words, "The names of more environment variables to pass into the sandbox.", default=(), needs_trust=True
    )
    kernel_memory: int | None = setting(
        parsers.size,
        "The most memory for a kernel and the processes that it starts.",
        "If it is unset, it is half of the node's memory.",
        needs_trust=True,
    )

    # Unattended runs
    gate: tuple[str, ...] = setting(
        parsers.commands,
        "A command that must pass before the swarm finishes.",
        "A file can list several, but the variable holds one. "
        "[Unattended runs](unattended.md) explains this and the next three.",
        default=(),
        needs_trust=True,
        flag="gate",
        metavar="CMD",
    )
    gate_timeout: float = setting(
        parsers.positive_duration, "How long each gate may run.", default="10m", flag="gate", metavar="DURATION"
    )
    protect: tuple[str, ...] = setting(
        parsers.project_patterns,
        "List changes to these paths in the result.",
        default=(),
        flag="gate",
        metavar="PATTERN",
    )
    hook: str | None = setting(
        parsers.command,
        "Run this command when the swarm finishes, fails, pauses or needs you.",
        needs_trust=True,
        flag="start",
        metavar="CMD",
    )

    # The daemon
    gateway: str | None = setting(
        parsers.gateway_address,
        "The address of a remote daemon: `https://HOST:PORT`, or the local end of an SSH tunnel.",
        "Put your token in `SHOAL_TOKEN`. [Teams](teams.md) explains this and the next six.",
        needs_trust=True,
    )
    gateway_ca: str | None = setting(
        parsers.file_path,
        "The PEM file of the authority that signed the remote gateway's certificate.",
        "If it is unset, the system's authorities are trusted.",
        needs_trust=True,
    )
    user: str | None = setting(
        parsers.user_name,
        "The name under which you own swarms.",
        "If it is unset, it comes from your account. A personal token's name replaces it.",
        needs_trust=True,
    )
    gateway_host: str | None = setting(
        parsers.ip_address,
        "The IP address on which this machine's gateway listens.",
        "If it is unset, it is 127.0.0.1. Any address but loopback needs `gateway_cert` and `gateway_key`.",
        needs_trust=True,
    )
    gateway_port: int | None = setting(
        parsers.port,
        "The port on which this machine's gateway listens.",
        "If it is unset, it is 7433. A daemon in no cluster has a port only if this or `gateway_host` is set.",
        needs_trust=True,
    )
    gateway_cert: str | None = setting(
        parsers.file_path, "The PEM file of the gateway's certificate, followed by its chain.", needs_trust=True
    )
    gateway_key: str | None = setting(
        parsers.file_path, "The PEM file of that certificate's private key.", needs_trust=True
    )
    store: str | None = setting(
        parsers.store_url,
        "Where swarms are stored: a folder, or a `file://`, `s3://`, `gs://` or `az://` URL.",
        "If it is unset, it is the folder `store` in `SHOAL_HOME`.",
        needs_trust=True,
    )
    max_running: int | None = setting(
        parsers.whole_number(1),
        "The most agents that work at once on one node.",
        "If it is unset, it is one for each 64 MB of memory, up to 160 for each core.",
    )
    templates: bool = setting(
        parsers.boolean,
        "Start workers and kernels from a fork server, which is faster.",
        "This has an effect only on Linux. See [Performance](performance.md).",
        default=True,
    )
    idle_exit: float = setting(
        parsers.positive_duration,
        "A daemon that is in no cluster exits after this long with no command, work, timer, open REPL or loaded agent.",
        default="1h",
    )

    @property
    def permission_level(self) -> PermissionLevel:
        """The level that `permissions` and `sandbox` give together."""
        return "sandboxed" if self.sandbox and self.permissions != "read-only" else self.permissions


DECLARATIONS: dict[str, Declaration] = {
    field.name: field.metadata["declaration"] for field in dataclasses.fields(Settings)
}
LIMITS = tuple(name for name, declaration in DECLARATIONS.items() if declaration.limit)


def flag_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def variable_name(name: str) -> str:
    return f"SHOAL_{name.upper()}"


def checked(name: str, value: Any) -> Any:
    """Check a value that already has the type that `Settings` holds, such as one from a request. Raises UsageError."""
    if value in (None, "", ()):
        return value
    if DECLARATIONS[name].parse is parsers.size:  # the parser needs a unit
        value = f"{Decimal(value) / 1024:f}kB"
    return parse_value(name, value, name)


def parse_value(name: str, value: object, source: str) -> Any:
    """Check and convert the value of a setting. Raises UsageError, which names `source`."""
    try:
        return DECLARATIONS[name].parse(_without_exponents(value))
    except ValueError as expected:
        shown = "" if name in ("base_url", "models") else f", not {value!r:.60}"  # these may hold a secret
        raise UsageError(f"{source} must be {expected}{shown}") from None


def _without_exponents(value: object) -> object:
    """Write floats in plain digits, so that the parsers accept 1e6 as a whole number."""
    if isinstance(value, float):
        return f"{Decimal(repr(value)).normalize():f}"
    if isinstance(value, list | tuple):
        return [_without_exponents(item) for item in value]
    return value


def with_model(settings: Settings, known: Mapping[str, Provider], keys: Mapping[str, str]) -> Settings:
    """Return the settings with a model that can be called. If none is set, choose one by the available keys."""
    model = settings.model or providers.default_model(keys, known)
    if model is None:
        raise UsageError(
            "no model is set; set a provider's key such as OPENAI_API_KEY, run `shoal login`, or set "
            "SHOAL_MODEL=compatible/NAME with SHOAL_BASE_URL. `shoal demo` needs none"
        )
    providers.endpoint_for(model, known, keys)  # raises if the model cannot be called
    return dataclasses.replace(settings, model=model)
