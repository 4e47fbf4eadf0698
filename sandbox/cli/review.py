"""`fumehood diff` and `fumehood apply`."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from fumehood.api.sync_changes import Changes
from fumehood.api.sync_stopped import StoppedSandbox
from fumehood.base.file_errors import on_host
from fumehood.base.hub.blocking import run_blocking
from fumehood.capabilities.workspace.review.outcomes import Applied, ApplyError, FileStat
from fumehood.cli.options import json_option
from fumehood.cli.patches import color_option, no_pager_option, print_patch
from fumehood.cli.printing import print_json, print_text, say
from fumehood.cli.stopped import running_or_stopped
from fumehood.policies.escaping import printable, short_list
from fumehood.state import reviewed
from fumehood.state.folder import default_store

_LISTS = ("added", "modified", "deleted", "ignored", "folders", "protected", "conflicts")
_MAX_NAMED = 10

_paths_argument = click.argument("paths", nargs=-1, metavar="[PATH]...")
_exclude_option = click.option(
    "--exclude", metavar="PATH", multiple=True, help="Leave this out. Repeatable."
)


@contextlib.contextmanager
def _changes_of(name: str, **which: str | None) -> Iterator[tuple[Changes, str]]:
    """A sandbox's changes, and its id."""
    with running_or_stopped(name) as box:
        if isinstance(box, StoppedSandbox):
            yield box.changes(**which), box.id
        else:
            yield box.changes(**which), run_blocking(box.aio.client.holder()).sandbox_id


@click.command()
@click.option("--stat", is_flag=True, help="List the files, with how many lines changed.")
@click.option("--ignored", is_flag=True, help="Show what git ignores too.")
@_exclude_option
@click.option("--since", metavar="SNAPSHOT", help="Compare with this snapshot.")
@click.option("--path", "folder", metavar="DIR", help="Compare this folder of the sandbox.")
@color_option
@no_pager_option
@json_option
@click.argument("name")
@_paths_argument
def diff(
    name: str,
    paths: tuple[str, ...],
    stat: bool,
    ignored: bool,
    exclude: tuple[str, ...],
    since: str | None,
    folder: str | None,
    color: str,
    no_pager: bool,
    as_json: bool,
) -> None:
    """Print what a sandbox has changed in its workspace, as a patch for `git apply`.

    What a patch cannot show, such as git's branches and the ignored files, goes to stderr.
    """
    chosen: dict[str, Any] = {"paths": paths or None, "exclude": exclude, "ignored": ignored}
    with _changes_of(name, since=since, path=folder) as (changes, sandbox_id):
        counted = changes.stat(**chosen) if stat else {}
        patch = "" if stat else changes.diff(**chosen)
        if since is None and folder is None:
            with on_host():
                digests = changes.aio.digests
                everything = digests if paths or exclude else dict
                reviewed.note(default_store(), sandbox_id, digests(**chosen), everything)
    if as_json:
        counts = {path: vars(each) for path, each in counted.items()}
        print_json(_summary(changes) | ({"stat": counts} if stat else {"diff": patch}))
    elif stat:
        rows = [(each.kind, printable(n), _counts(each)) for n, each in counted.items()]
        width = min(max((len(row[1]) for row in rows), default=0), 60)
        lines = [f"{kind:10}{path:{width}}  {counts}" for kind, path, counts in rows]
        print_text("\n".join([*lines, *_notes(changes, ignored)]) or "no changes")
    else:
        print_patch(patch, color, paged=not no_pager)
        for line in _notes(changes, ignored):
            say(line)


@click.command()
@click.option("--force", is_flag=True, help="Also delete or rewind git's branches and tags.")
@click.option("--ignored", is_flag=True, help="Also write what git ignores.")
@_exclude_option
@json_option
@click.argument("name")
@_paths_argument
def apply(
    name: str,
    paths: tuple[str, ...],
    force: bool,
    ignored: bool,
    exclude: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a sandbox's changes to the host's workspace: all, or those under PATHs.

    After a `fumehood diff`, it writes only the versions that the diff showed.
    """
    chosen: dict[str, Any] = {"paths": paths or None, "exclude": exclude}
    with _changes_of(name) as (changes, sandbox_id):
        store = default_store()
        reviewed.refuse_others(store, sandbox_id, name, lambda: changes.aio.digests(**chosen))
        applied = _apply(changes, **chosen, ignored=ignored, force=force)
        if not paths:
            reviewed.forget(store, sandbox_id)
    if as_json:
        print_json(_outcome(applied))
    else:
        print_text("\n".join(_outcome_lines(changes, applied)))


def after_run(
    changes: Changes,
    report: dict[str, object],
    shows: bool,
    applies: bool,
    as_json: bool,
    is_mid_line: bool,
) -> None:
    """Do `run`'s --diff and --apply, and add what they found to `report`."""
    report["changes"] = _summary(changes)
    if shows:
        report["diff"] = patch = changes.diff()
        if not as_json:
            print_patch(patch, is_mid_line=is_mid_line)
            for line in _notes(changes, False):
                say(line)
    if applies:
        applied = _apply(changes)
        report |= _outcome(applied)
        for line in () if as_json else _outcome_lines(changes, applied):
            say(line)


def _apply(changes: Changes, **arguments: Any) -> Applied:
    try:
        return changes.apply(**arguments)
    except ApplyError as error:
        error.advise(force="`fumehood apply --force`", exclude="`fumehood apply --exclude PATH`")
        raise


def _summary(changes: Changes) -> dict[str, object]:
    return {
        **{kind: getattr(changes, kind) for kind in _LISTS},
        "modes": {name: f"{mode:03o}" for name, mode in changes.modes.items()},
        "refs": [ref.to_dict() for ref in changes.refs],
        "git_notes": changes.git_notes,
    }


def _outcome(applied: Applied) -> dict[str, object]:
    more = {
        "merged": applied.merged,
        "refs": [ref.to_dict() for ref in applied.refs],
        "kept": [ref.to_dict() for ref in applied.kept],
    }
    return {"applied": applied.paths} | {key: value for key, value in more.items() if value}


def _outcome_lines(changes: Changes, applied: Applied) -> Iterator[str]:
    count = len(applied.paths) + len(applied.refs)
    of_git = f", {len(applied.refs)} of them to git's refs" if applied.refs else ""
    yield f"applied {count} change{'s' * (count != 1)}{of_git}"
    yield from (str(ref).removesuffix(", needs force") for ref in applied.refs)
    if applied.merged:
        yield f"merged with your edits: {_named(applied.merged)}"
    if left := [name for name in changes.ignored if name not in changes.aio.decided]:
        yield f"left out, unless you add --ignored: {_ignored(left)}"


def _notes(changes: Changes, shows_ignored: bool) -> Iterator[str]:
    """All that an apply would do, or refuse, and that a patch cannot show."""
    yield from changes.aio.git_lines
    yield from (f"empty folder made or removed: {printable(name)}" for name in changes.folders)
    yield from (f"mode {mode:03o}: {printable(name)}" for name, mode in changes.modes.items())
    if changes.ignored and not shows_ignored:
        yield f"not shown, unless you add --ignored: {_ignored(changes.ignored)}"
    if changes.protected:
        yield f"protected, so apply refuses: {_named(changes.protected)}"
    if changes.conflicts:
        yield f"changed on the host too, so apply refuses: {_named(changes.conflicts)}"


def _ignored(names: list[str]) -> str:
    tops = Counter("".join(name.partition("/")[:2]) for name in names)
    places = [f"{top} {count}" if top.endswith("/") else top for top, count in tops.most_common()]
    return f"{len(names)} that git ignores ({_named(places)})"


def _named(names: list[str]) -> str:
    return short_list(names, _MAX_NAMED, quoted=False)


def _counts(file: FileStat) -> str:
    return "binary or large" if file.added is None else f"+{file.added} -{file.removed}"
