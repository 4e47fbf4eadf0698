"""The entry point: finds a command, and turns every failure into a message and an exit code."""

import gc
import importlib
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import click

from fumehood.cli.printing import FAILED, say
from fumehood.policies.errors import EnforcementWarning, FumehoodError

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


def main() -> NoReturn:
    """A command's function returns its exit code, or None for 0."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # finding them reads every package
    _fill_closed_streams()
    warnings.simplefilter("always", EnforcementWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    code = _exit_code()
    gc.freeze()  # spares the collection at exit
    sys.exit(code)


def _exit_code() -> int:
    try:
        return int(fumehood.main(prog_name="fumehood", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    except (FumehoodError, OSError) as error:
        say(str(error))
    except Exception as error:
        if os.environ.get("FUMEHOOD_DEBUG") == "1":
            raise
        say(
            f"internal error: {error!r}. Run again with FUMEHOOD_DEBUG=1, and report what it shows."
        )
    return FAILED


def _fill_closed_streams() -> None:
    """Else the next file opened, such as the registry, would become stdin or stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
