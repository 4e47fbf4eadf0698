"""`fumehood exec`."""

import os

import click

from fumehood.base.timeouts import UNLIMITED
from fumehood.cli.detached import run_in
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import duration, json_option, user_option
from fumehood.cli.printing import print_json, print_text
from fumehood.cli.script import chosen_command, script_option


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
@click.option("--cwd", metavar="DIR", help="The folder to run in.")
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
    cwd: str | None,
    env: tuple[str, ...],
    timeout: str | None,
    as_json: bool,
) -> int:
    """Run a command in a detached sandbox. Its streams, signals and exit code pass through."""
    command, seconds = chosen_command(script, argv), duration("--timeout", timeout)
    if timeout is not None and seconds is None:
        seconds = UNLIMITED
    variables = _variables(env)
    if not detach:
        return run_in(name, command, cwd, variables, seconds, as_json, user)
    # Imported late, so that a plain `exec` does not load the API.
    from fumehood.api.sync_context import SandboxContext  # noqa: PLC0415

    with handling(PASSED_ON, leave), SandboxContext.connect(name) as box:
        process = box.spawn(command, cwd=cwd, env=variables, timeout=seconds, user=user)
        print_json({"pid": process.pid}) if as_json else print_text(str(process.pid))
        return 0


def _variables(entries: tuple[str, ...]) -> dict[str, str]:
    """Parse the -e options. A name with no `=` takes its value from our environment, if set."""
    parts = (entry.partition("=") for entry in entries)
    return {
        name: value if equals else os.environ[name]
        for name, equals, value in parts
        if equals or name in os.environ
    }
