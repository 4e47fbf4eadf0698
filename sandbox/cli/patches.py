"""Prints a patch: exact in a pipe, and on a terminal escaped, coloured and paged."""

import os
import re
from collections.abc import Iterator

import click

from fumehood.cli.printing import STDOUT, print_bytes
from fumehood.policies.escaping import escape_controls

_HUNK_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

color_option = click.option(
    "--color",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="By default, only on a terminal, and unless NO_COLOR is set.",
)
no_pager_option = click.option("--no-pager", is_flag=True, help="Do not page it on a terminal.")


def print_patch(
    patch: str, color: str = "auto", paged: bool = False, is_mid_line: bool = False
) -> None:
    """Where a person reads it, control characters are escaped, since they could hide text."""
    if not patch:
        return
    is_terminal = os.isatty(STDOUT)
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    is_coloured = color == "always" or (color == "auto" and is_terminal and not is_plain)
    if is_terminal or is_coloured:
        patch = escape_controls(patch)
    if is_coloured:
        patch = "".join(_coloured(patch))
    if paged and is_terminal and os.environ.get("TERM") != "dumb":
        # As for git, less shows colours, and leaves at once if the patch fits on the screen.
        os.environ["LESS"] = "-R " + os.environ.get("LESS", "-FX")
        click.echo_via_pager(patch.removesuffix("\n"), color=True)
    else:
        print_bytes(b"\n" * is_mid_line + patch.encode(errors="surrogateescape"))


def _coloured(patch: str) -> Iterator[str]:
    """A line's place decides, so a removed line that starts with `--` is not shown as a heading."""
    is_heading = True
    for line in re.findall(r"[^\n]*\n|[^\n]+", patch):
        text = line.removesuffix("\n")
        if text.startswith(("diff --git ", "@@")):
            is_heading = text[0] == "d"
        if is_heading:
            text = click.style(text, bold=True)
        elif colour := _HUNK_COLOURS.get(text[:1]):
            text = click.style(text, fg=colour)
        yield text + "\n" * line.endswith("\n")
