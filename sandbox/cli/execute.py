"""`fumehood exec`, where the native client (runtimes/client) leaves it to Python."""

from typing import Any

import click

from fumehood.api.detached import find
from fumehood.api.sync_context import SandboxContext
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.timeouts import UNLIMITED, refuse_above
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import (
    duration,
    interactive_option,
    json_option,
    parse_variables,
    tty_option,
    user_option,
    workdir_option,
)
from fumehood.cli.printing import STDOUT, print_json, print_text
from fumehood.cli.script import chosen_command, foreground_for, script_option
from fumehood.state.folder import default_store
from fumehood.state.registry.sandboxes import with_defaults


class _OptionsEndAtTheCommand(click.Command):
    """Options may follow the sandbox's name, but not the command's first word."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = click.Command(
            self.name, params=[param for param in self.params if isinstance(param, click.Option)]
        )

        def after_options(words: list[str]) -> list[str]:
            return options.make_context(
                self.name, list(words), resilient_parsing=True, allow_interspersed_args=False
            ).args

        command = after_options(after_options(args)[1:])
        own = args[: len(args) - len(command)]
        return super().parse_args(
            ctx, [*own, "--", *command] if command and "--" not in own else args
        )


@click.command("exec", cls=_OptionsEndAtTheCommand)
@click.option("-d", "--detach", is_flag=True, help="Print its pid and return; it has no stdin.")
@interactive_option
@tty_option
@workdir_option
@click.option(
    "-e",
    "--env",
    metavar="KEY[=VALUE]",
    multiple=True,
    help="Set a variable, or pass on your own. Repeatable.",
)
@click.option("--timeout", metavar="TIME", help="Such as 30s, up to limits.max_timeout.")
@script_option
@user_option
@json_option
@click.argument("name")
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
def execute(
    name: str,
    argv: tuple[str, ...],
    script: str | None,
    user: str | None,
    detach: bool,
    interactive: bool,
    tty: bool,
    workdir: str | None,
    env: tuple[str, ...],
    timeout: str | None,
    as_json: bool,
) -> int:
    """Run a command in a detached sandbox. Its streams, signals and exit code pass through."""
    command, seconds = chosen_command(script, argv), duration("--timeout", timeout)
    if timeout is not None and seconds is None:
        seconds = UNLIMITED
    variables = parse_variables("-e", env)
    details = details_of(name)
    cwd, user = with_defaults(details, workdir, user)
    how: dict[str, Any] = {"cwd": cwd, "env": variables, "user": user}
    if detach:
        # Imported late, because most commands have no terminal.
        from fumehood.cli.terminal import terminal_size  # noqa: PLC0415

        with handling(PASSED_ON, leave), SandboxContext.connect(name) as box:
            size = terminal_size(STDOUT) if tty else None
            process = box.spawn(command, timeout=seconds, terminal=size, **how)
            print_json({"pid": process.pid}) if as_json else print_text(str(process.pid))
            return 0
    foreground = foreground_for(tty, interactive, streams=not as_json)
    on_ask = foreground.on_ask(details.get("asks", []))
    with handling(PASSED_ON, leave), SandboxContext.connect(name, on_ask=on_ask) as box:
        holder = run_blocking(box.aio.client.holder())
        usual, description = run_blocking(holder.time_limit()), run_blocking(holder.describe())
        most = description.get("max_timeout", usual)
        if seconds is None:
            seconds = most if tty and interactive else usual
        elif "max_timeout" not in description:  # an older keeper does not check it
            refuse_above(most, seconds)
        elif most is not None and most < UNLIMITED <= seconds:
            # `spawn` would take this for no request. Here the keeper refuses it, and logs that.
            box.run_command(command, timeout=seconds, **how)
        result = foreground.run(box, command, timeout=seconds, **how)
        if as_json:
            print_json(result.to_dict())
        return foreground.own_ending(foreground.conclude(result))


def details_of(name: str) -> dict[str, Any]:
    """The details of a running sandbox's row. Empty if there is none, which `connect` explains."""
    record = find(default_store(), name)
    return record.details if record else {}
