"""A command given as arguments or as `-c SCRIPT`."""

import click

script_option = click.option("-c", "script", metavar="SCRIPT", help="Run this in bash, else sh.")


def chosen_command(script: str | None, argv: tuple[str, ...]) -> str | list[str]:
    if (script is None) == (not argv):
        raise click.UsageError("give either a command after --, or -c 'SCRIPT'")
    return list(argv) if script is None else script
