"""What a command leaves behind: `--diff`, and `--collect GLOB --out DIR`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from fumehood.capabilities.files.globs import Glob
from fumehood.cli.printing import say
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import one_line

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext
    from fumehood.base.settings.resolved import Settings

collect_option = click.option(
    "--collect",
    metavar="GLOB",
    multiple=True,
    help="Afterwards, copy the files that match to --out, however it ended. Repeatable.",
)
out_option = click.option("--out", metavar="DIR", help="The folder for --collect.")


def tracking_changes(settings: "Settings") -> "Settings":
    if settings.workspace is None:
        raise UsageError("--diff needs a workspace to compare with; give --workspace DIR")
    return settings._replace(track_changes=True)


def prepare_collection(globs: Sequence[str], out: str | None) -> None:
    """Check --collect and --out now, so that a mistake fails before the command runs."""
    if bool(globs) != bool(out):
        raise click.UsageError("--collect GLOB and --out DIR go together; give both")
    if not out:
        return
    for glob in globs:
        Glob(glob)
    try:
        os.makedirs(out, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--out: cannot make the folder {out!r}: {error.strerror}") from None
    if not os.access(out, os.W_OK | os.X_OK):
        raise UsageError(f"--out: you cannot write to {out!r}; give another folder")


def collect(box: "SandboxContext", globs: Sequence[str], out: str) -> list[str]:
    """Copy the matching files to `out`, and return their names."""
    moved = box.files.download(".", out, glob=list(globs))
    for name, why in moved.skipped.items():
        say(one_line(f"not collected: {name}: {why}"))
    if not moved.files:
        say(f"no file was collected for {', '.join(globs)}")
    return moved.files
