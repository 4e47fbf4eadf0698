"""Every command by name, and the parsing of a command line."""

import importlib
import logging
import signal
from typing import Any

import click

from fumehood.cli.printing import FAILED, say

# A command's words, and its "module:function" in this package. A group's words start with its name.
COMMANDS = {
    "run": "run:run",
    "shell": "shell:shell",
    "create": "sandboxes:create",
    "exec": "execute:execute",
    "ls": "sandboxes:ls",
    "cp": "transfer:cp",
    "diff": "transfer:diff",
    "apply": "transfer:apply",
    "held": "held:held",
    "rm": "sandboxes:rm",
    "ps": "processes:ps",
    "logs": "processes:logs",
    "wait": "processes:wait",
    "kill": "processes:kill",
    "stats": "processes:stats",
    "gc": "sandboxes:gc",
    "log": "log:log",
    "batch": "batch:batch",
    "policy show": "policy:show",
    "policy check": "policy:check",
    "policy audit": "audit:audit",
    "policy verify": "verify:verify",
    "image pull": "image:pull",
    "image import": "image:import_",
    "image ls": "image:ls",
    "image rm": "image:rm",
    "serve mcp": "serve:mcp",
    "serve tau": "serve:tau",
    "serve synaps": "serve:synaps",
    "doctor": "doctor:doctor",
}
GROUPS = {
    "policy": "Read, check, audit and verify policies.",
    "image": "Fetch, list and remove images.",
    "serve": "Offer the tools to an agent host, over stdio.",
}


class LazyGroup(click.Group):
    """Loads only the command that was asked for."""

    def __init__(self, *args: Any, prefix: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._prefix = prefix

    def list_commands(self, ctx: click.Context) -> list[str]:
        own = (
            name.removeprefix(self._prefix) for name in COMMANDS if name.startswith(self._prefix)
        )
        return list(dict.fromkeys(name.split()[0] for name in own))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        words = self._prefix + cmd_name
        if words in GROUPS:
            return LazyGroup(cmd_name, prefix=f"{words} ", help=GROUPS[words])
        if words not in COMMANDS:
            return None
        module, _, function = COMMANDS[words].partition(":")
        command: click.Command = getattr(
            importlib.import_module(f"fumehood.cli.{module}"), function
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            from fumehood.policies.document import suggest

            ctx.fail(f"{args[0]!r:.60} is not a command. {suggest(args[0], names)}")
        return super().resolve_command(ctx, args)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fumehood", message="fumehood %(version)s")
def fumehood() -> None:
    """Run untrusted commands and shells in containers."""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def parse_and_run() -> int:
    """A command's function returns its exit code, or None for 0."""
    log = logging.getLogger("fumehood")
    log.addHandler(_Warnings(logging.WARNING))
    log.propagate = False
    try:
        return int(fumehood.main(prog_name="fumehood", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return FAILED
    except click.Abort:
        return 128 + signal.SIGINT
