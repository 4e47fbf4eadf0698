"""`fumehood inspect`."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from fumehood.api.detached import find
from fumehood.api.routing import holder_of
from fumehood.base.hub.blocking import run_blocking
from fumehood.cli.image import image_summary
from fumehood.cli.options import idle_flag
from fumehood.cli.printing import FAILED, print_text, say
from fumehood.cli.processes import is_pid, process_summary
from fumehood.cli.sandboxes import summaries
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.escaping import escape_controls, short_list
from fumehood.policies.resolved import REDACTED, redacted
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.reference import stored_name
from fumehood.runtimes.images.store import ImageStore
from fumehood.state import snapshots, stopped
from fumehood.state.folder import StateFolder, default_store
from fumehood.state.registry import processes, sandboxes

Facts = dict[str, Any]

_ANSWER_SECONDS = 2.0
_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FIELD = re.compile(r"\s*(json\s+)?(\.|(?:\.[\w-]+)+)\s*")


def _sandbox(store: StateFolder, key: str) -> Facts | None:
    record = find(store, key) or stopped.find(store, key)
    if not record or not (found := [s for s in summaries(True) if s["id"] == record.id]):
        return None
    facts = found[0]
    facts["state"] = {"status": facts["status"], "running": facts["status"] == "running"}
    if isinstance(record, stopped.StoppedRecord):
        return facts | {"effective_policy": redacted(record.settings.policy)}
    if facts["status"] == "running":
        holder = holder_of(store, record, _ANSWER_SECONDS)
        described = run_blocking(holder.describe())
        policy = run_blocking(holder.settings())["policy"]
        policy["environment"]["set"] = dict.fromkeys(policy["environment"]["set"], REDACTED)
        facts |= {"cwd": described["cwd"], "effective_policy": policy}
        facts["enforcement"] = described["enforcement"]
        with contextlib.suppress(UsageError):  # an older keeper cannot list them
            facts["forwards"] = run_blocking(holder.list_forwards())
    return facts


def _process(store: StateFolder, key: str) -> Facts | None:
    if not (info := is_pid(key) and processes.find(store.db, None, key)):
        return None
    rows = sandboxes.select(store.db, "id = ?", info.sandbox_id)
    facts = process_summary(info, rows[0].name if rows else None, is_live=False)
    del facts["children_running"]  # only its holder knows
    return facts | {"ending": info.ending and info.ending.to_dict()}


def _snapshot(store: StateFolder, key: str) -> Facts | None:
    found = (record for record in snapshots.select(store) if key in (record.id, record.name))
    return next((record.summary() for record in found), None)


def _image(store: StateFolder, key: str) -> Facts | None:
    try:
        name = stored_name(key)
    except ImageError:
        return None
    digest = "sha256:" + key.removeprefix("sha256:")
    for entry in ImageStore(store.path).entries():
        if entry.name == name or (len(digest) >= 19 and entry.digest.startswith(digest)):
            return image_summary(entry)
    return None


_FINDERS: dict[str, Callable[[StateFolder, str], Facts | None]] = {
    "sandbox": _sandbox,
    "process": _process,
    "snapshot": _snapshot,
    "image": _image,
}
_format_option = click.option(
    "-f", "--format", "template", metavar="TEMPLATE", help="Print fields, as in '{{.status}}'."
)


@click.command()
@click.option(
    "--type", "kind", type=click.Choice([*_FINDERS, "container"]), help="Look only among these."
)
@_format_option
@idle_flag("--json")
@click.argument("keys", nargs=-1, required=True, metavar="NAME|PID|SNAPSHOT|IMAGE...")
def inspect(keys: tuple[str, ...], kind: str | None, template: str | None) -> int:
    """Print all that is known of sandboxes, processes, snapshots or images, as a JSON array."""
    kinds = ["sandbox" if kind == "container" else kind] if kind else list(_FINDERS)
    return _show(keys, kinds, template)


@click.command("inspect")
@_format_option
@idle_flag("--json")
@click.argument("keys", nargs=-1, required=True, metavar="IMAGE...")
def inspect_image(keys: tuple[str, ...], template: str | None) -> int:
    """Print all that is known of stored images, as a JSON array."""
    return _show(keys, ["image"], template)


def _show(keys: Sequence[str], kinds: list[str], template: str | None) -> int:
    found = []
    for key in keys:
        try:
            found.append(_look_up(key, kinds))
        except FumehoodError as error:
            say(str(error))
    if template in (None, "json"):
        print_text(json.dumps(found, indent=2))
    else:
        for facts in found:
            print_text(escape_controls(filled(template, facts)))
    return 0 if len(found) == len(keys) else FAILED


def _look_up(key: str, kinds: list[str]) -> Facts:
    for kind in kinds if key.isprintable() else ():
        if facts := _FINDERS[kind](default_store(), key):
            return {"type": kind, **facts}
    what = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
    raise UsageError(f"no {what} is named {key!r:.80}")


def filled(template: str, facts: Facts) -> str:
    """Fill in `{{.a.b}}` and `{{json .a}}`, the parts of Go's templates that pick a field.

    Case and underscores are ignored, so that Docker's `.State.Running` finds its field.
    """

    def value_of(action: re.Match[str]) -> str:
        if not (field := _FIELD.fullmatch(action[1])):
            raise UsageError(
                f"--format takes only {{{{.field}}}} and {{{{json .field}}}}, not {action[0]!r:.60}"
                ". For more, leave it out and use a tool such as jq."
            )
        value: Any = facts
        for name in filter(None, field[2].split(".")):
            known = list(value) if isinstance(value, dict) else []
            if not (same := [key for key in known if _folded(key) == _folded(name)]):
                there = short_list(known, 40, quoted=False) or "none"
                raise UsageError(f"--format: there is no field {name!r:.40}; there are: {there}")
            value = value[name if name in same else same[0]]
        return value if isinstance(value, str) and not field[1] else json.dumps(value)

    return _ACTION.sub(value_of, template)


def _folded(name: str) -> str:
    return name.replace("_", "").lower()
