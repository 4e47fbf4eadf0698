"""`fumehood stop` and `start`, and the way by which other commands reach a stopped sandbox."""

import contextlib
import os
from collections.abc import Iterator

import click

from fumehood.api import ending
from fumehood.api.detached import find
from fumehood.api.sync_context import SandboxContext
from fumehood.api.sync_stopped import StoppedSandbox
from fumehood.cli.options import json_option
from fumehood.cli.printing import FAILED, print_json, print_text, say
from fumehood.cli.sandboxes import announce, noting_reuse
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.state.folder import default_store
from fumehood.state.registry.identity import is_dead


@contextlib.contextmanager
def running_or_stopped(key: str) -> Iterator[SandboxContext | StoppedSandbox]:
    """The sandbox with this name or id, for what needs only its files."""
    if _runs(key):
        with SandboxContext.connect(key) as box:
            yield box
    else:
        yield StoppedSandbox.get(key)


def _runs(key: str) -> bool:
    row = find(default_store(), key)
    return bool(row and not is_dead(row.holder))


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@json_option
def stop(names: tuple[str, ...], as_json: bool) -> int:
    """End all that runs in detached sandboxes, and keep their files for `start`."""
    done = []
    for name in names:
        try:
            done.append(record := ending.stop(default_store(), name))
        except FumehoodError as error:
            say(str(error))
            continue
        if record.loss:
            say(f"warning: the sandbox {name!r} did not stop in order: {record.loss}")
        if not as_json:
            print_text(record.key)
    if as_json:
        print_json([record.summary() for record in done])
    return 0 if len(done) == len(names) else FAILED


@click.command()
@click.argument("key", metavar="NAME")
@click.option("--name", metavar="NEW", help="Run under this name, as one with only an id must.")
@click.option(
    "-e",
    "--env",
    metavar="KEY[=VALUE]",
    multiple=True,
    help="Give a variable its value again, or your own. Repeatable.",
)
@json_option
def start(key: str, name: str | None, env: tuple[str, ...], as_json: bool) -> None:
    """Start a stopped sandbox again, with its files and settings.

    Passed variables and secrets are taken from your environment anew.
    """
    if _runs(key) and not name and not env:
        with SandboxContext.connect(key) as box:
            say(f"the sandbox {key!r} is running already")
            announce(box, key, as_json)
        return
    found = StoppedSandbox.get(key)
    with noting_reuse(name), found.start(name, env=dict(map(_variable, env))) as box:
        announce(box, name or found.to_dict()["last_name"], as_json)


def _variable(entry: str) -> tuple[str, str]:
    name, equals, value = entry.partition("=")
    if not equals and name not in os.environ:
        raise UsageError(f"-e {name}: you have no such variable; give it as -e {name}=VALUE")
    return name, value if equals else os.environ[name]
