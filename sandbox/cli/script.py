"""How `run` and `exec` are given a command: as arguments or `-c SCRIPT`, and with `-t` or not."""

import click

from fumehood.cli.foreground import Foreground

script_option = click.option("-c", "script", metavar="SCRIPT", help="Run this in bash, else sh.")


def chosen_command(script: str | None, argv: tuple[str, ...]) -> str | list[str]:
    if (script is None) == (not argv):
        raise click.UsageError("give either a command after --, or -c 'SCRIPT'")
    return list(argv) if script is None else script


def foreground_for(tty: bool, interactive: bool, streams: bool) -> Foreground:
    if not tty:
        return Foreground(streams)
    # Imported late, because most commands have no terminal.
    from fumehood.cli.terminal import with_terminal  # noqa: PLC0415

    return with_terminal(interactive, streams)
