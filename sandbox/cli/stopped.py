"""`fumehood stop` and `start`, and the way by which other commands reach a stopped sandbox."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import click

from fumehood.api import ending
from fumehood.api.detached import find
from fumehood.api.sync_context import SandboxContext
from fumehood.api.sync_stopped import StoppedSandbox
from fumehood.cli.options import json_option
from fumehood.cli.printing import FAILED, print_json, print_text, say
from fumehood.cli.sandboxes import announce, noting_reuse, options_of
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
            done.append(summary := _stop(name))
        except FumehoodError as error:
            say(str(error))
            continue
        if not as_json:
            print_text(summary["name"] or summary["id"])
    if as_json:
        print_json(done)
    return 0 if len(done) == len(names) else FAILED


def _stop(key: str) -> dict[str, Any]:
    """Stop a sandbox, or remove it if it was made with --rm. Return its summary."""
    store = default_store()
    if (row := find(store, key)) and options_of(key).get("auto_remove"):
        if kept := ending.remove(store, key, discard=False):
            say(kept.advice())
        return {"name": row.name, "id": row.id, "status": "removed"}
    record = ending.stop(store, key)
    if record.loss:
        say(f"warning: the sandbox {key!r} did not stop in order: {record.loss}")
    return record.summary()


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
