"""The tables of a policy. Each has two classes: its keys as written, and as resolved.

To add a key, add it to both classes of its table. Its type in `values` says how it is checked.
Its default is what every policy meant before the key existed, and never changes afterwards. A
digest leaves out each key that has its default, so a new key changes no existing digest.

Every start imports this module, so it must not import pydantic.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

from fumehood.policies import units

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from fumehood.policies import values
    from fumehood.policies.spec import WorkspaceMode


class FilesystemKeys(TypedDict, total=False):
    """The `[filesystem]` table of a policy, as it is written."""

    workspace: values.Workspace
    """How the workspace is shown. The writes to an `"overlay"` stay off the host."""
    copy_workspace: bool
    """Make an overlay by copying, even where one can be mounted."""
    root: Literal["read-only", "overlay"]
    """An `"overlay"` root is writable, and its writes never reach the host."""
    scratch: Literal["memory", "disk"]
    """Where writes go. In memory `limits.scratch` is a hard bound, and on disk it is watched."""
    toolchains: bool
    """Keep the caller's PATH, its toolchains, git's settings and the time zone."""
    read: values.Paths
    """Host paths to show read-only. A relative one starts from the workspace."""
    write: values.Paths
    """Host paths to show writable. A relative one starts from the workspace."""
    hide: values.Patterns
    """Gitignore patterns of the files to hide in the workspace and in those paths."""
    aliases: values.Aliases
    """Second paths inside, each with the workspace or the path of `read` or `write` shown there."""


class FilesystemPolicy(NamedTuple):
    """The files that a sandbox sees and may change.

    Attributes:
        workspace: `"read-write"`, `"read-only"`, or `"overlay"`, whose writes stay off the host.
        copy_workspace: Whether an overlay is made by copying, even where one can be mounted.
        root: `"read-only"`, or `"overlay"`, which is writable inside the sandbox alone.
        scratch: `"memory"`, where `limits.scratch` is a hard bound, or `"disk"`.
        toolchains: Whether the caller's PATH, toolchains, git settings and time zone are kept.
        read: The host paths that are shown read-only.
        write: The host paths that are shown writable.
        hide: Gitignore patterns of the files that are hidden.
        aliases: Second paths inside, each with the host path that is shown there too.
    """

    workspace: WorkspaceMode = "overlay"
    copy_workspace: bool = False
    root: Literal["read-only", "overlay"] = "read-only"
    scratch: Literal["memory", "disk"] = "memory"
    toolchains: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    aliases: Mapping[str, str] = {}


class NetworkKeys(TypedDict, total=False):
    """The `[network]` table of a policy, as it is written."""

    mode: Literal["none", "allowlist", "open"]
    """Loopback only, the hosts in `allow` through a proxy, or the host's own network."""
    allow: values.Hosts
    """Hosts such as `"example.com"`, `"*.example.com:8443"` or `"10.0.0.0/8:*"`."""
    ask: values.Hosts
    """Hosts, written as in `allow`, that are put to a person while their connection waits."""


class NetworkPolicy(NamedTuple):
    """The hosts that a sandbox may connect to.

    Attributes:
        mode: `"none"` (loopback only), `"allowlist"` or `"open"` (the host's own network).
        allow: The hosts that can be reached in `"allowlist"` mode.
        ask: The hosts that can be reached in that mode once a person approves them.
    """

    mode: Literal["none", "allowlist", "open"] = "none"
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class LimitsKeys(TypedDict, total=False):
    """The `[limits]` table of a policy, as it is written. `"unlimited"` or None lifts a limit."""

    memory: values.Memory
    """The memory of all commands together: bytes, or a size such as `"2GiB"`."""
    cpus: values.Cpus
    """How many CPUs' worth of time the sandbox may use. It may be a fraction."""
    processes: values.Processes
    """How many processes and threads may exist at once."""
    scratch: values.Scratch
    """How much commands may write to `/tmp`, the home and all overlays together."""
    output: values.Size
    """How much of a command's output is kept."""
    timeout: values.Duration
    """The time that a command gets unless it asks: seconds, or a duration such as `"10m"`."""
    max_timeout: values.Duration
    """The most time that a command can ask for. Setting only `timeout` sets this too."""


class LimitsPolicy(NamedTuple):
    """The resources that a sandbox may use. None is no limit.

    Attributes:
        memory: The memory of all commands together, in bytes.
        cpus: How many CPUs' worth of time the sandbox may use.
        processes: How many processes and threads may exist at once.
        scratch: The size of all scratch folders together, in bytes.
        output: How much of a command's output is kept, in bytes.
        timeout: The seconds that a command gets unless it asks for another time.
        max_timeout: The most seconds that a command can ask for. It is never below `timeout`.
    """

    memory: int | None = 2**30
    cpus: float | None = 2.0
    processes: int | None = 512
    scratch: int | None = 2**29
    output: int | None = 2**26
    timeout: float | None = 600.0
    max_timeout: float | None = 600.0


# How each limit is written back into a file or a message.
LIMIT_FORMATS: Mapping[str, Callable[[Any], str | float]] = {
    "memory": units.format_size,
    "cpus": units.format_number,
    "processes": units.format_number,
    "scratch": units.format_size,
    "output": units.format_size,
    "timeout": units.format_duration,
    "max_timeout": units.format_duration,
}

# A key that was split off another has that key's value as its default.
DEFAULTS_FROM = {(LimitsPolicy, "max_timeout"): "timeout"}

EnvironmentKeys = TypedDict(
    "EnvironmentKeys", {"pass": "values.Variables", "set": "values.Assignments"}, total=False
)
"""The `[environment]` table of a policy, as it is written.

`pass` names the caller's variables to copy, where `*` matches any text. `set` gives names and
values, and wins over `pass`.
"""


class EnvironmentPolicy(NamedTuple):
    """The variables that commands get, beyond the few that every sandbox has.

    Attributes:
        pass_: The names of the caller's variables that are copied. `*` matches any text.
        set: Names and values. They win over `pass_`.
    """

    pass_: tuple[str, ...] = ()
    set: Mapping[str, str] = {}


class SecretKeys(TypedDict):
    """One `[secrets.NAME]` table of a policy, as it is written."""

    from_env: values.Variable
    """The caller's variable that holds the value."""
    hosts: values.Hosts
    """The only hosts that the value is sent to."""


class SecretPolicy(NamedTuple):
    """A secret that the proxy puts into requests. Commands see only a placeholder.

    Attributes:
        from_env: The caller's variable that holds the value.
        hosts: The only hosts that the value is sent to.
    """

    from_env: str
    hosts: tuple[str, ...]


class CommandsKeys(TypedDict, total=False):
    """The `[commands]` table of a policy, as it is written. A rule is the start of a command."""

    allow: values.CommandRules
    """If there are any, only the commands that match one may run."""
    ask: values.CommandRules
    """Commands that run only once a person approves them."""
    deny: values.CommandRules
    """Commands that are refused, such as `"git push"`."""


class CommandsPolicy(NamedTuple):
    """The rules that judge a command line before it runs.

    Attributes:
        allow: If there are any, only the commands that match one may run.
        ask: The commands that run only once a person approves them.
        deny: The commands that are refused.
    """

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class EnforcementKeys(TypedDict, total=False):
    """The `[enforcement]` table of a policy, as it is written."""

    optional: values.Controls
    """Controls that are reported, rather than stop the start, where they cannot be enforced."""
    allow_landlock: bool
    """Accept the `landlock` runtime, a weaker tier for hosts that refuse namespaces."""


class EnforcementPolicy(NamedTuple):
    """What happens where a runtime cannot enforce a control.

    Attributes:
        optional: The controls that are then reported. Any other stops the start.
        allow_landlock: Whether the weaker `landlock` runtime may run the sandbox.
    """

    optional: tuple[str, ...] = ()
    allow_landlock: bool = False


class PolicyKeys(TypedDict, total=False):
    """The keys of a policy file. `Policy` describes each."""

    version: values.Version
    extends: values.Path
    user: Literal["default", "root", "image"]
    filesystem: FilesystemKeys
    network: NetworkKeys
    limits: LimitsKeys
    environment: EnvironmentKeys
    secrets: Mapping[str, SecretKeys]
    commands: CommandsKeys
    enforcement: EnforcementKeys
