"""`fumehood held`: list, show, apply or discard what commands wrote to protected paths."""

import os

import click

from fumehood.api.held import held_in
from fumehood.api.sync_changes import HeldChanges
from fumehood.api.sync_context import SandboxContext
from fumehood.cli.options import json_option
from fumehood.cli.patches import color_option, no_pager_option, print_patch
from fumehood.cli.printing import print_json, print_text, say
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import one_line, short_list
from fumehood.policies.paths import within, within_any
from fumehood.state.folder import StateFolder, default_store
from fumehood.state.registry import held as held_files
from fumehood.state.registry import sandboxes

_KINDS = ("added", "modified", "deleted")


@click.command()
@click.option("--diff", "with_diff", is_flag=True, help="Print the patch.")
@click.option("--apply", "applies", is_flag=True, help="Make them live: all, or those at PATHs.")
@click.option(
    "--discard", "discards", is_flag=True, help="Throw them away: all, or those at PATHs."
)
@color_option
@no_pager_option
@json_option
@click.argument("words", nargs=-1, metavar="[NAME] [PATH]...")
def held(
    words: tuple[str, ...],
    with_diff: bool,
    applies: bool,
    discards: bool,
    color: str,
    no_pager: bool,
    as_json: bool,
) -> None:
    """List the files that the host would run and that commands wrote.

    They are those of the sandbox NAME, or with no NAME those of the current folder.
    """
    if with_diff + applies + discards > 1:
        raise click.UsageError("give only one of --diff, --apply and --discard")
    store = default_store()
    changes, paths = _chosen(store, words, takes_paths=with_diff or applies or discards)
    if applies or discards:
        if applies:
            _refuse_unreviewed(store, changes, paths)
        (changes.apply if applies else changes.discard)(paths or None)
        verb, done = "applied" if applies else "discarded", sorted(changes.aio.decided)
        if as_json:
            print_json({verb: done})
        else:
            print_text(f"{verb} {len(done)} held file{'s' * (len(done) != 1)}")
        return
    patch = {"diff": changes.diff(paths or None)} if with_diff else {}
    if as_json:
        print_json({kind: getattr(changes, kind) for kind in (*_KINDS, "conflicts")} | patch)
    elif with_diff:
        print_patch(patch["diff"], color, paged=not no_pager)
    else:
        _print_list(changes, paths)
    if with_diff:
        held_files.set_reviews(store.db, changes.aio.digests(paths or None))
    if not words and not changes and not as_json:
        _point_elsewhere(store)


def _chosen(
    store: StateFolder, words: tuple[str, ...], takes_paths: bool
) -> tuple[HeldChanges, tuple[str, ...]]:
    """Return the held changes and the paths that the arguments select.

    The first argument is a sandbox's name if such a sandbox exists, or if it cannot be a path.
    """
    first = words[0] if words else "."
    may_be_path = takes_paths or first.startswith(".") or "/" in first or os.path.lexists(first)
    if may_be_path and not sandboxes.select(store.db, "name = ?", first):
        return HeldChanges(held_in(store, [os.path.realpath(os.getcwd())])), words
    with SandboxContext.connect(first) as box:
        return box.held(), words[1:]


def _refuse_unreviewed(store: StateFolder, changes: HeldChanges, paths: tuple[str, ...]) -> None:
    """If the user has seen a --diff of these files, refuse versions that it did not show."""
    shown = held_files.reviews(store.db, "/")
    if shown.keys().isdisjoint(changes.aio.digests()):
        return
    chosen = changes.aio.digests(paths or None)
    if unseen := [os.path.relpath(path) for path in chosen if shown.get(path) != chosen[path]]:
        listed = short_list(unseen)
        raise UsageError(
            f"nothing was applied: the last --diff did not show this version of {listed}. "
            "Look at it with `fumehood held --diff`, and then apply."
        )


def _print_list(changes: HeldChanges, paths: tuple[str, ...]) -> None:
    wanted = {os.path.normpath(path) for path in paths} or {"."}
    kinds = {name: kind for kind in _KINDS for name in getattr(changes, kind)}
    names = [name for name in sorted(kinds) if "." in wanted or within_any(name, wanted)]
    for name in names:
        remark = "  (changed on the host too)" * (name in changes.conflicts)
        print_text(f"{kinds[name]:10}{one_line(name)}{remark}")
    if not names:
        print_text("nothing is held")


def _point_elsewhere(store: StateFolder) -> None:
    """Mention files held outside this folder, so that an empty list does not mislead."""
    here = os.path.realpath(os.getcwd())
    others = [path for path in held_files.paths_under(store.db, "/") if not within(path, here)]
    if others:
        nearest = max(sorted(others), key=lambda path: len(os.path.commonpath([path, here])))
        where = f"files are held outside this folder, such as {nearest}"
        say(one_line(f"{where}; run this in a folder above it"))
