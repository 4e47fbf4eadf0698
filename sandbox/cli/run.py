"""`fumehood run`."""

import click

from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import STDOUT, print_json

script_option = click.option("-c", "script", metavar="SCRIPT", help="Run this in bash, else sh.")


def chosen_command(script: str | None, argv: tuple[str, ...]) -> str | list[str]:
    if (script is None) == (not argv):
        raise click.UsageError("give either a command after --, or -c 'SCRIPT'")
    return list(argv) if script is None else script


@click.command(context_settings={"allow_interspersed_args": False})
@sandbox_options
@script_option
@json_option
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
def run(options: SandboxOptions, script: str | None, as_json: bool, argv: tuple[str, ...]) -> int:
    """Run one command in a new sandbox.

    Its streams, signals and exit code pass through. 124 is a timeout, and 125 is a failure of
    fumehood itself.
    """
    command = chosen_command(script, argv)
    with handling(PASSED_ON, leave):
        from fumehood.api.sync_context import SandboxContext

        config, policy = options.resolve()
        foreground = Foreground(None if as_json else STDOUT)
        with SandboxContext(config) as box:
            result = foreground.run(box, command, timeout=policy.limits.timeout)
            code = foreground.conclude(result)
            if as_json:
                print_json({**result.to_dict(), "enforcement": box.enforcement.to_dict()})
        return code
