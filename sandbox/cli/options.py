"""The OPTIONS that describe a sandbox, shared by every command that makes or inspects one."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.settings.cache import cached_settings
from fumehood.base.timeouts import UNLIMITED, refuse_above
from fumehood.cli.printing import STDERR, say
from fumehood.policies.errors import EnforcementError, PolicyError, UsageError
from fumehood.policies.units import parse_duration
from fumehood.runtimes.host.homes import all_homes
from fumehood.state import snapshots
from fumehood.state.folder import default_store

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.base.settings.resolved import Settings
    from fumehood.policies.model import Policy

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
user_option = click.option(
    "-u", "--user", metavar="USER[:GROUP]", help="Act as this user, if the policy allows it."
)
workdir_option = click.option(
    "-w", "--workdir", "--cwd", metavar="DIR", help="The folder of the sandbox to run in."
)
interactive_option = click.option(
    "-i", "--interactive", is_flag=True, help="With -t: type at it. Stdin is passed on without -i."
)
tty_option = click.option("-t", "--tty", is_flag=True, help="Give the command a terminal.")


def idle_flag(*names: str) -> Callable[[Command], Command]:
    """Accept flags of Docker's that ask for what the command does anyway."""
    return click.option(*names, is_flag=True, hidden=True, expose_value=False)


_OPTIONS = (
    click.option(
        "--policy",
        metavar="NAME|FILE",
        help="restricted, baseline (default), container, privileged or a file.",
    ),
    click.option("--runtime", metavar="NAME", help="auto (default), builtin, crun, runc, runsc..."),
    click.option(
        "--image", metavar="IMAGE", help="The root, instead of the host's system folders."
    ),
    click.option("--snapshot", metavar="SNAPSHOT", help="Start with this snapshot's files."),
    click.option(
        "--workspace",
        metavar="DIR",
        help="The folder to work in. Default: the current one, unless it is / or a home.",
    ),
    click.option("--no-workspace", is_flag=True, help="Work in an empty scratch folder."),
    click.option(
        "-v",
        "--volume",
        metavar="HOST_PATH:PATH[:ro]",
        multiple=True,
        help="Show a file or folder of the host. Repeatable.",
    ),
    click.option("--overlay", is_flag=True, help="Keep writes from the workspace until applied."),
    click.option("--timeout", metavar="TIME", help="Such as 30s, 10m or unlimited."),
    click.option("-m", "--memory", metavar="SIZE", help="Such as 512MiB, 2GiB or unlimited."),
    click.option("--allow-host", metavar="HOST", multiple=True, help="Allow a host. Repeatable."),
    click.option(
        "--ask-host", metavar="HOST", multiple=True, help="Ask before a host, or '*'. Repeatable."
    ),
    click.option(
        "--forward",
        metavar="[HOST_PORT:]PORT",
        multiple=True,
        help="Offer a port of the sandbox on the host's loopback. Repeatable.",
    ),
    click.option(
        "-p",
        "--publish",
        metavar="[HOST_PORT:]PORT",
        multiple=True,
        help="As --forward, but a lone PORT gets any free port of the host.",
    ),
    click.option(
        "--forward-all-users", is_flag=True, help="Answer any local user there, not only you."
    ),
    click.option("--expect-policy", metavar="DIGEST", help="Refuse any other effective policy."),
    click.option(
        "-e",
        "--env",
        metavar="KEY[=VALUE]",
        multiple=True,
        help="Set a variable, or pass on your own. Repeatable.",
    ),
)


@dataclass(frozen=True)
class SandboxOptions:
    policy: str | None
    runtime: str | None
    image: str | None
    snapshot: str | None
    workspace: str | None
    no_workspace: bool
    volume: tuple[str, ...]
    overlay: bool
    timeout: str | None
    memory: str | None
    allow_host: tuple[str, ...]
    ask_host: tuple[str, ...]
    env: tuple[str, ...]
    forward: tuple[str, ...]
    forward_all_users: bool
    expect_policy: str | None

    @property
    def any_given(self) -> bool:
        return any(value not in (None, False, ()) for value in vars(self).values())

    def forward_ports(self, box: "SandboxContext") -> None:
        # Imported late, so that `exec` does not load the API.
        from fumehood.api.forward import open_forward  # noqa: PLC0415

        client, all_users = box.aio.client, self.forward_all_users
        for ports in self.forward:
            port, host_port = parse_ports("--forward", ports)
            opened = run_blocking(open_forward(client, port, host_port, all_users, with_start=True))
            say(f"port {port} is at {opened.url}")

    def settings(self, **fixed: bool) -> "Settings":
        """Like `resolve`, but return plain data. Cached settings are used without pydantic."""

        def check() -> "Settings":
            # Imported late, so that a run with cached settings does not load pydantic.
            from fumehood.base.settings.config import settings_of  # noqa: PLC0415

            return settings_of(self._checked(**fixed))

        self._check_forwards()
        arguments = {**self._config_arguments(), **fixed, "overrides": repr(self._overrides())}
        if self.volume:  # what it means depends on the host's folders, which the cache cannot see
            settings = check()
        else:
            settings = cached_settings(default_store().path, arguments, check, __file__)
        return settings._replace(
            workspace=self._workspace(settings.workspace, settings.snapshot_key)
        )

    def resolve(self, **settings: Any) -> "tuple[SandboxConfig, Policy]":
        """The configuration and its effective policy. `settings` go to SandboxConfig too."""
        self._check_forwards()
        config = self._checked(**settings)
        workspace = self._workspace(config.workspace, config.snapshot)
        return config.model_copy(update={"workspace": workspace}), cast("Policy", config.policy)

    def _check_forwards(self) -> None:
        """Check --forward now, because a server starts its sandbox much later."""
        for ports in self.forward:
            parse_ports("--forward", ports)
        if self.forward_all_users and not self.forward:
            raise UsageError("--forward-all-users needs a port; add --forward PORT")

    def _workspace(
        self, configured: Path | None, snapshot: str | None, quietly: bool = False
    ) -> Path | None:
        if snapshot and not configured:
            record = snapshots.find(default_store(), snapshot)
            if record.disk.workspace and self.no_workspace:
                raise UsageError(
                    f"the snapshot holds the workspace {record.disk.workspace!r}. Leave out "
                    "--no-workspace, or take the snapshot with --without-workspace."
                )
            if not record.omits_workspace:  # its commands worked in a folder that it holds
                return None
        workspace = None if self.no_workspace else configured or _current_folder(quietly)
        if self.overlay and not workspace:
            raise UsageError("--overlay needs a workspace to lie over; give --workspace DIR")
        return workspace

    def _config_arguments(self) -> dict[str, Any]:
        if self.no_workspace and self.workspace is not None:
            raise UsageError("--workspace and --no-workspace contradict each other; give one")
        names = ("policy", "runtime", "image", "snapshot", "workspace", "expect_policy")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return given | {"workspace": None} if self.no_workspace else given

    def _checked(self, **settings: Any) -> "SandboxConfig":
        """The config, with its policy loaded and the options laid over that."""
        # Imported late, so that a run with cached settings does not load pydantic.
        from fumehood.base.settings.config import SandboxConfig  # noqa: PLC0415
        from fumehood.policies.model import Policy  # noqa: PLC0415

        settings |= self._config_arguments()
        try:
            config = SandboxConfig(**settings)
        except UsageError as error:
            flagged = str(error).replace("SandboxConfig: ", "--", 1)
            raise UsageError(flagged.replace("--expect_policy", "--expect-policy")) from None
        policy = config.policy if isinstance(config.policy, Policy) else Policy.load(config.policy)
        limits = policy.limits
        for flag, overrides in (*self._overrides(), *self._volume_overrides(config, policy)):
            if flag == "--timeout" and limits.max_timeout not in (None, limits.timeout):
                # The policy names its own most, which the flag must neither pass nor replace.
                refuse_above(limits.max_timeout, duration(flag, self.timeout) or UNLIMITED)
                overrides["limits"]["max_timeout"] = limits.max_timeout
            try:
                policy = policy.extended(overrides)
            except PolicyError as error:
                raise UsageError(f"{flag}: {str(error).removeprefix('policy: ')}") from None
        return config.model_copy(update={"policy": policy})

    def _volume_overrides(
        self, config: "SandboxConfig", policy: "Policy"
    ) -> list[tuple[str, dict[str, Any]]]:
        if not self.volume:
            return []
        # Imported late, because few runs have a volume.
        from fumehood.cli import docker_forms  # noqa: PLC0415
        from fumehood.runtimes.select import ENGINE_RUNTIMES  # noqa: PLC0415

        volumes = list(map(docker_forms.volume, self.volume))
        has_image = config.image or config.snapshot or config.runtime in ENGINE_RUNTIMES
        if not has_image and policy.filesystem.root == "read-only":
            docker_forms.require_mount_points(volumes)
        workspace = self._workspace(config.workspace, config.snapshot, quietly=True)
        real = os.path.realpath(workspace) if workspace else None
        is_read_write = policy.filesystem.workspace == "read-write" and not self.overlay
        return [("-v", {"filesystem": docker_forms.filesystem_keys(volumes, real, is_read_write)})]

    def _overrides(self) -> list[tuple[str, dict[str, Any]]]:
        found: list[tuple[str, dict[str, Any]]] = [
            (f"--{name}", {"limits": {name: value}})
            for name in ("timeout", "memory")
            if (value := getattr(self, name)) is not None
        ]
        if self.overlay:
            found.append(("--overlay", {"filesystem": {"workspace": "overlay"}}))
        for key, hosts in (("allow", self.allow_host), ("ask", self.ask_host)):
            if hosts:
                network = {"mode": "allowlist", key: list(hosts)}
                found.append((f"--{key}-host", {"network": network}))
        if self.env:
            parts = [entry.partition("=") for entry in self.env]
            environment = {
                "set": {name: value for name, equals, value in parts if equals},
                "pass": [name for name, equals, _ in parts if not equals],
            }
            found.append(("-e", {"environment": environment}))
        return found


def sandbox_options(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Adds the OPTIONS to a command, which gets them as its `options` argument."""

    @functools.wraps(command)
    def gathered(**given: Any) -> int | None:
        if ports := given.pop("publish"):
            # Imported late, because few runs publish a port.
            from fumehood.cli.docker_forms import published  # noqa: PLC0415

            given["forward"] += tuple(each for text in ports for each in published(text))
        own = {field.name: given.pop(field.name) for field in fields(SandboxOptions)}
        try:
            return command(options=SandboxOptions(**own), **given)
        except (PolicyError, EnforcementError) as error:
            # Imported late, because only a refused start needs it.
            from fumehood.cli.flag_advice import reworded  # noqa: PLC0415

            error.args = (reworded(error, own["volume"], own["memory"], own["policy"]),)
            raise

    decorated: Callable[..., int | None] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def make_workdir(box: "SandboxContext", workdir: str | None) -> None:
    """Make an absolute `-w` in a new sandbox if it is missing, as Docker does."""
    if not (workdir and workdir.startswith("/")):
        return
    try:
        box.files.mkdir(workdir)
    except OSError as error:
        raise UsageError(
            f"-w: the sandbox has no folder {workdir!r}, and cannot make it ({error.strerror}). "
            "Show one there with -v, or use --policy container, whose root is writable."
        ) from None


def duration(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def parse_variables(flag: str, entries: Sequence[str]) -> dict[str, str]:
    """Parse `KEY=VALUE`, or `KEY`, which passes on the caller's own value if there is one."""
    parts = [entry.partition("=") for entry in entries]
    if not all(name for name, _, _ in parts):
        raise UsageError(f"{flag} takes KEY=VALUE, or KEY to pass on your own value")
    return {
        name: value if equals else os.environ[name]
        for name, equals, value in parts
        if equals or name in os.environ
    }


def parse_ports(taker: str, text: str) -> tuple[int, int]:
    """Parse `[HOST_PORT:]PORT` into `(port, host_port)`."""
    if not (found := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)):
        raise UsageError(f"{taker} takes PORT or HOST_PORT:PORT, not {text!r}")
    return int(found[2]), int(found[1] or found[2])


def _current_folder(quietly: bool) -> Path | None:
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise UsageError("the current folder is gone; give --workspace or --no-workspace") from None
    if not any(Path(home).is_relative_to(here) for home in ("/", *all_homes())):
        return here
    if os.isatty(STDERR) and not quietly:
        say(f"no workspace, because {here} is or holds a home. Use --workspace to name one.")
    return None
