"""`fumehood serve`: the tools, for an agent host that talks over stdin and stdout."""

import asyncio
import dataclasses
import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from fumehood.agents.plugin.groups import choose
from fumehood.agents.servers import tau as tau_server
from fumehood.agents.servers.service import ToolService, working_in
from fumehood.agents.servers.synaps import installing, judge, rules, variables
from fumehood.agents.servers.synaps import manifest as plugin
from fumehood.agents.servers.synaps import server as synaps_server
from fumehood.api.sync_context import SandboxContext
from fumehood.base.settings.config import SandboxConfig
from fumehood.base.settings.prepare import refuse_unapproved
from fumehood.cli import serve_stdio
from fumehood.cli.options import SandboxOptions, sandbox_options
from fumehood.cli.printing import print_text, say
from fumehood.policies.errors import UsageError
from fumehood.policies.model import Policy
from fumehood.policies.presets import PRESETS

_SHARED = (
    click.option(
        "--tools",
        metavar="GROUPS",
        default="",
        help="coding, in place of the usual nine; or add any of shell,files,handles.",
    ),
    click.option(
        "--manage-only",
        is_flag=True,
        help="Offer only the tools that watch and kill the processes of NAME.",
    ),
    click.argument("name", required=False),
)


def _server(command: Callable[..., int | None]) -> click.Command:
    for parameter in reversed(_SHARED):
        command = parameter(command)
    return click.command()(sandbox_options(command))


@_server
def mcp(options: SandboxOptions, name: str | None, tools: str, manage_only: bool) -> int:
    """Serve MCP, with a sandbox of its own or the detached sandbox NAME."""
    service = _service(options, name, tools, manage_only)
    try:
        # Imported late, because the MCP SDK is optional.
        from fumehood.agents.servers.mcp.server import serve  # noqa: PLC0415
    except ImportError as error:
        raise UsageError(
            f"serving MCP needs version 2 of its SDK ({error}): pip install 'fumehood[mcp]'"
        ) from None
    return serve_stdio.run(partial(serve, service), service.close)


@_server
def tau(options: SandboxOptions, name: str | None, tools: str, manage_only: bool) -> int:
    """Be a plugin of tau, with a sandbox for each session or the detached sandbox NAME."""
    service = _service(options, name, tools, manage_only)
    return serve_stdio.run(partial(tau_server.serve, service), service.close)


@_server
@click.option("--install", is_flag=True, help="Add both plugins to synaps with these options.")
@click.option("--manifest", is_flag=True, help="Print the plugin.json for these options, and exit.")
@click.option("--rules-only", is_flag=True, help="Be the plugin that judges synaps's own shell.")
def synaps(
    options: SandboxOptions, name: str | None, tools: str, manage_only: bool, **mode: bool
) -> int:
    """Be an extension of synaps, with a sandbox of its own or the detached sandbox NAME."""

    def open_service() -> ToolService:
        service = _service(options, name, tools, manage_only)
        if service.follows_host:
            service.config = working_in(service.config, plugin.host_folder())
        return service

    if mode["install"] or mode["manifest"]:
        arguments = _arguments(options, tools=tools or None, manage_only=manage_only)
        policy = _service(options, name, tools, manage_only).policy
        _describe_plugins([*arguments, *([name] if name else [])], policy, **mode)
        return 0
    if mode["rules_only"]:
        judging = partial(judge.serve, lambda: _service(options, name, tools, manage_only).policy)
        return serve_stdio.run(judging, partial(asyncio.sleep, 0))  # it has nothing to close
    server = synaps_server.Server(open_service, partial(_preset, options, name))
    return serve_stdio.run(server.serve, server.close)


def _describe_plugins(
    arguments: list[str], policy: Policy, install: bool, manifest: bool, rules_only: bool
) -> None:
    """Install both of synaps's plugins, or print the manifest of one."""
    if install and (manifest or rules_only):
        raise UsageError("--install adds both plugins; leave out --manifest and --rules-only")
    with_tools, judging = (
        plugin.manifest(arguments, policy, install),
        plugin.judge_manifest(arguments),
    )
    if install:
        for each in (judging, with_tools):  # the judge first, as the other one counts on it
            print_text(f"wrote {installing.install(each)}")
    else:
        print_text(json.dumps(judging if rules_only else with_tools, indent=2))
    if rules_only:
        return
    if manifest and rules.has_rules(policy):
        say(installing.NEEDS_JUDGE)
    for advice in variables.advice_on_withheld(plugin.NAME, plugin.variables_for(policy)):
        say(advice)


def _service(
    options: SandboxOptions, name: str | None, tools: str, manage_only: bool
) -> ToolService:
    """Build the service, checking the options before the host connects. No container starts."""
    needing = [key for key, group in choose(tools, True).items() if group.needs_sandbox]
    if manage_only and (extra := [group for group in needing if group in tools]):
        raise UsageError(f"--manage-only runs nothing; take {', '.join(extra)} out of --tools")
    if name is not None:
        if options.any_given:
            raise UsageError(f"{name!r} got its options from `fumehood create`; give none here")
        with SandboxContext.connect(name) as box:
            return ToolService(box.config, name, tools, manage_only)
    if manage_only:
        raise UsageError("--manage-only needs the NAME of a sandbox from `fumehood create`")
    return ToolService(
        _approved(options)[0],
        groups=tools,
        follows_host=not (options.no_workspace or options.workspace or SandboxConfig().workspace),
        prepare=options.forward_ports if options.forward else None,
    )


def _approved(options: SandboxOptions) -> tuple[SandboxConfig, Policy]:
    config, policy = options.resolve()
    refuse_unapproved(config, policy)
    return config, policy


def _preset(options: SandboxOptions, name: str | None, preset: str) -> Policy:
    """Load a preset chosen in the settings editor, unless the user has fixed the policy."""
    if name is not None:
        raise UsageError(f"the policy of {name!r} was fixed by `fumehood create`")
    if options.policy not in (None, preset):
        raise UsageError("the policy is fixed by --policy in the extension's manifest")
    if options.policy is None and SandboxConfig().policy not in PRESETS:
        raise UsageError("the policy is fixed by a policy file in fumehood's configuration")
    return _approved(dataclasses.replace(options, policy=preset))[1]


def _arguments(options: SandboxOptions, **more: object) -> list[str]:
    """Rebuild the command line's options, with absolute paths that work from any folder."""
    values: dict[str, Any] = vars(options) | more
    for key in ("policy", "workspace", "image"):
        value = values[key] and os.path.expanduser(values[key])
        if value and os.path.exists(value) and not (key == "policy" and value in PRESETS):
            values[key] = os.path.abspath(value) if key != "image" or value[0] in "./" else value
    values["volume"] = tuple(
        os.path.abspath(os.path.expanduser(host)) + colon + rest
        for host, colon, rest in (volume.partition(":") for volume in options.volume)
    )
    return [
        f"--{key.replace('_', '-')}" + ("" if each is True else f"={each}")
        for key, value in values.items()
        for each in (value if isinstance(value, tuple) else [value])
        if each not in (None, False)
    ]
