"""Every command by name, and the parsing of a command line."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

import click

from fumehood.cli.printing import FAILED, INTERRUPTED, say

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each command's name, its "module:function" in this package, and its summary, which is here so that
# --help imports no command. A group's commands start with the group's name.
COMMANDS = {
    "run": ("run:run", "Run one command in a new sandbox."),
    "shell": ("shell:shell", "Open an interactive shell in a sandbox."),
    "create": ("sandboxes:create", "Start a sandbox that runs until it is stopped or idle."),
    "exec": ("execute:execute", "Run a command in a detached sandbox."),
    "ls": ("sandboxes:ls", "List sandboxes."),
    "cp": ("transfer:cp", "Copy a file or folder into or out of a sandbox."),
    "diff": ("review:diff", "Print a sandbox's changes as a patch."),
    "apply": ("review:apply", "Write a sandbox's changes to the host's workspace."),
    "held": ("held:held", "Review commands' writes to files that the host would run."),
    "allow": ("network:allow", "Let a running sandbox reach more hosts, or list them."),
    "disallow": ("network:disallow", "Take hosts from a running sandbox."),
    "forward": ("network:forward", "Offer a running sandbox's port on the host, or list them."),
    "stop": ("stopped:stop", "Stop detached sandboxes, and keep their files."),
    "start": ("stopped:start", "Start a stopped sandbox again."),
    "rm": ("sandboxes:rm", "Remove detached sandboxes."),
    "snapshot create": ("snapshots:create", "Save a sandbox's files."),
    "snapshot ls": ("snapshots:ls", "List the snapshots."),
    "snapshot rm": ("snapshots:rm", "Remove snapshots, by name or id."),
    "restore": ("snapshots:restore", "Put a snapshot's files back in a sandbox."),
    "fork": ("snapshots:fork", "Start a detached sandbox with another's present files."),
    "ps": ("processes:ps", "List running processes."),
    "logs": ("processes:logs", "Print a process's stdout and stderr."),
    "wait": ("processes:wait", "Wait for a process to end, and exit with its code."),
    "kill": ("processes:kill", "Signal a process and everything that it started."),
    "stats": ("processes:stats", "Show what a process or a sandbox uses."),
    "top": ("top.command:top", "Watch sandboxes' commands, CPU, memory and refusals."),
    "inspect": ("inspecting:inspect", "Print all about a sandbox, process, snapshot or image."),
    "completion": ("completion:completion", "Print the completion script for bash, zsh or fish."),
    "gc": ("sandboxes:gc", "Clear away what dead programs left, and old records."),
    "log": ("log:log", "Show the audit log, or verify it."),
    "batch": ("batch:batch", "Run a file of tool calls, each in a fresh sandbox."),
    "policy show": ("policy:show", "Print the effective policy."),
    "policy check": ("policy:check", "Check that a policy is valid and fits this host."),
    "policy learn": ("learn:learn", "Write the smallest policy under which a command passes."),
    "policy audit": ("audit:audit", "Find what policies and containers leave open."),
    "policy verify": ("verify:verify", "Try each control in a real sandbox."),
    "image build": ("build:build", "Build an image from a Dockerfile."),
    "image pull": ("image:pull", "Fetch an image from a registry."),
    "image import": ("image:import_", "Store a root folder, an OCI layout or an archive."),
    "image commit": ("image:commit", "Store a snapshot's files as an image."),
    "image save": ("image:save", "Write an image as an archive that Docker and Podman load."),
    "image push": ("image:push", "Send an image to a registry."),
    "image ls": ("image:ls", "List the stored images."),
    "image inspect": ("inspecting:inspect_image", "Print all about stored images."),
    "image rm": ("image:rm", "Remove images, by name or digest."),
    "image prune": ("image:prune", "Clear the build cache."),
    "compose": ("compose:compose", "Start, end or check the services of a Compose file."),
    "serve mcp": ("serve:mcp", "Serve the Model Context Protocol."),
    "serve tau": ("serve:tau", "Be a plugin of tau."),
    "serve synaps": ("serve:synaps", "Be an extension of synaps."),
    "doctor": ("doctor:doctor", "Start each runtime, and say how to mend those that fail."),
}
GROUPS = {
    "policy": "Read, learn, check, audit and verify policies.",
    "snapshot": "Save, list and remove snapshots of sandboxes' files.",
    "image": "Build, fetch, send, list and remove images.",
    "serve": "Offer the tools to an agent host, over stdio.",
}
# The sections of --help. A command that none of them names is listed in the last.
JOBS = {
    "Run a command": ("run", "shell", "batch"),
    "Keep a sandbox running": ("create", "exec", "cp", "stop", "start", "rm", "compose"),
    "See what runs": ("ls", "ps", "top", "stats", "logs", "inspect", "wait", "kill"),
    "Review and undo changes": ("diff", "apply", "held", "snapshot", "restore", "fork"),
    "Decide and check what is allowed": ("policy", "allow", "disallow", "forward", "log"),
    "Set up and maintain": ("image", "serve", "doctor", "gc", "completion"),
}
_SUMMARIES = GROUPS | {words: summary for words, (_, summary) in COMMANDS.items()}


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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        sections = {job: list(own) for job, own in JOBS.items()}
        sections[[*JOBS][-1]] += [n for n in names if not any(n in own for own in JOBS.values())]
        width = max(map(len, names))
        for title, listed in ({"Commands": names} if self._prefix else sections).items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), _SUMMARIES[self._prefix + n]) for n in listed])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """As click's own, but it imports no command."""
        # Imported late, because only completion needs it.
        from click.shell_completion import CompletionItem  # noqa: PLC0415

        names = (name for name in self.list_commands(ctx) if name.startswith(incomplete))
        summaries = {name: _SUMMARIES[self._prefix + name] for name in names}
        # click's script for fish would cut a summary at its first comma.
        items = [CompletionItem(n, help=text.replace(",", "")) for n, text in summaries.items()]
        return items + click.Command.shell_complete(self, ctx, incomplete)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        words = self._prefix + cmd_name
        if words in GROUPS:
            return LazyGroup(cmd_name, prefix=f"{words} ", help=GROUPS[words])
        if words not in COMMANDS:
            return None
        module, _, function = COMMANDS[words][0].partition(":")
        command: click.Command = getattr(
            importlib.import_module(f"fumehood.cli.{module}"), function
        )
        if ctx.resilient_parsing:  # Tab was pressed
            # Imported late, because only completion needs it.
            from fumehood.cli.completion import offer_names  # noqa: PLC0415

            offer_names(words, command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            # Imported late, because only a mistyped command needs them, and one loads a parser.
            from fumehood.cli.habits import on_command  # noqa: PLC0415
            from fumehood.policies.document import suggest  # noqa: PLC0415

            if advice := on_command(self._prefix + args[0]):
                ctx.fail(f"{args[0]!r} is Docker's command. {advice}.")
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
    """Run the command line and return the exit code. A command that returns None exits with 0."""
    log = logging.getLogger("fumehood")
    log.addHandler(_Warnings(logging.WARNING))
    log.propagate = False
    try:
        return int(fumehood.main(prog_name="fumehood", standalone_mode=False) or 0)
    except click.NoSuchOption as error:
        # Imported late, because only a wrong flag needs it.
        from fumehood.cli.habits import on_flag  # noqa: PLC0415

        command = error.ctx.command_path.partition(" ")[2] if error.ctx else ""
        if advice := on_flag(command, error.option_name):
            say(f"`{command}` does not have Docker's {error.option_name}. {advice}.")
        else:
            error.show()
        return FAILED
    except click.ClickException as error:
        error.show()
        return FAILED
    except click.Abort:
        return INTERRUPTED
