"""`fumehood exec`."""

from typing import Any

import click

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.timeouts import UNLIMITED
from fumehood.cli.detached import defaults_in, run_in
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
    if not (detach or tty):
        return run_in(name, command, workdir, variables, seconds, as_json, user)
    # Imported late, so that a plain `exec` does not load the API.
    from fumehood.api.sync_context import SandboxContext  # noqa: PLC0415
    from fumehood.cli.terminal import terminal_size  # noqa: PLC0415

    cwd, user = defaults_in(name, workdir, user)
    how: dict[str, Any] = {"cwd": cwd, "env": variables, "user": user}
    if detach:
        with handling(PASSED_ON, leave), SandboxContext.connect(name) as box:
            size = terminal_size(STDOUT) if tty else None
            process = box.spawn(command, timeout=seconds, terminal=size, **how)
            print_json({"pid": process.pid}) if as_json else print_text(str(process.pid))
            return 0
    foreground = foreground_for(tty, interactive, streams=not as_json)
    on_ask = foreground.on_ask(["host", "command"])
    with handling(PASSED_ON, leave), SandboxContext.connect(name, on_ask=on_ask) as box:
        if seconds is None:
            holder = run_blocking(box.aio.client.holder())
            seconds = run_blocking(holder.time_limit())
            if interactive:
                seconds = run_blocking(holder.describe()).get("max_timeout", seconds)
        result = foreground.run(box, command, timeout=seconds, **how)
        if as_json:
            print_json(result.to_dict())
        return foreground.own_ending(foreground.conclude(result))
