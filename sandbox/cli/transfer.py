"""`fumehood cp`."""

import os
import posixpath
import re

import click

from fumehood.api.sync_context import SandboxContext
from fumehood.cli.options import json_option, user_option
from fumehood.cli.printing import print_json, say
from fumehood.policies.escaping import one_line

_INSIDE = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.-]*):(.*)", re.DOTALL)


@click.command()
@json_option
@user_option
@click.argument("source")
@click.argument("destination")
def cp(source: str, destination: str, as_json: bool, user: str | None) -> int:
    """Copy a file or folder into or out of a sandbox. One side is NAME:PATH.

    As with cp, a destination that is a folder gets the source under its own name.
    """
    inside, inward = _INSIDE.fullmatch(source), _INSIDE.fullmatch(destination)
    if not (remote := inside or inward) or (inside and inward):
        raise click.UsageError("exactly one side must be NAME:PATH; write ./a:b for a local file")
    path = remote[2] or "."
    with SandboxContext.connect(remote[1]) as box:
        if inward:
            target = _within(path, source, _is_folder(box, path, user))
            moved = box.files.upload(source, target, user=user)
        else:
            target = _within(destination, path, os.path.isdir(destination))
            moved = box.files.download(path, target, user=user)
    for name, why in moved.skipped.items():
        say(one_line(f"not copied: {name}: {why}"))
    if as_json:
        print_json({"files": moved.files, "size": moved.size, "skipped": moved.skipped})
    return 1 if moved.skipped else 0


def _is_folder(box: SandboxContext, path: str, user: str | None) -> bool:
    try:
        return box.files.stat(path, user=user).kind == "directory"
    except FileNotFoundError:
        return False


def _within(destination: str, source: str, is_folder: bool) -> str:
    name = posixpath.basename(source.rstrip("/"))
    is_into = (is_folder or destination.endswith("/")) and name not in ("", ".", "..")
    return posixpath.join(destination, name) if is_into else destination
