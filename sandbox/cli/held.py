"""`fumehood held`: list, show, apply or discard what commands wrote to protected paths."""

import os
from typing import TYPE_CHECKING

import click

from fumehood.cli.artifacts import print_diff
from fumehood.cli.options import json_option
from fumehood.cli.printing import one_line, print_json, print_text

if TYPE_CHECKING:
    from fumehood.api.sync_changes import HeldChanges


@click.command()
@click.option("--diff", "with_diff", is_flag=True, help="Print the patch.")
@click.option("--apply", "applies", is_flag=True, help="Make them live: all, or those at PATHs.")
@click.option(
    "--discard", "discards", is_flag=True, help="Throw them away: all, or those at PATHs."
)
@json_option
@click.argument("words", nargs=-1, metavar="[NAME] [PATH]...")
def held(
    words: tuple[str, ...], with_diff: bool, applies: bool, discards: bool, as_json: bool
) -> None:
    """List the files that the host would run and that commands wrote.

    They are those of the sandbox NAME, or with no NAME those of the current folder.
    """
    from fumehood.api.held import held_in
    from fumehood.api.sync_changes import HeldChanges
    from fumehood.api.sync_context import SandboxContext
    from fumehood.store import sandboxes
    from fumehood.store.folder import default_store

    if with_diff + applies + discards > 1:
        raise click.UsageError("give only one of --diff, --apply and --discard")
    store, takes_paths = default_store(), with_diff or applies or discards
    if words and (not takes_paths or sandboxes.select(store.db, "name = ?", words[0])):
        with SandboxContext.connect(words[0]) as box:
            changes, paths = box.held(), words[1:]
    else:
        folder = os.path.realpath(os.getcwd())
        changes, paths = HeldChanges(held_in(store, [folder])), words
    if applies or discards:
        (changes.apply if applies else changes.discard)(paths or None)
        verb, done = "applied" if applies else "discarded", sorted(changes._inner._landed)
        if as_json:
            print_json({verb: done})
        else:
            print_text(f"{verb} {len(done)} held file{'s' * (len(done) != 1)}")
    elif as_json:
        kinds = ("added", "modified", "deleted", "conflicts")
        patch = {"diff": changes.diff(paths or None)} if with_diff else {}
        print_json({kind: getattr(changes, kind) for kind in kinds} | patch)
    elif with_diff:
        print_diff(changes.diff(paths or None))
    else:
        _print_list(changes)


def _print_list(changes: "HeldChanges") -> None:
    kinds = {name: k for k in ("added", "modified", "deleted") for name in getattr(changes, k)}
    for name in sorted(kinds):
        remark = "  (changed on the host too)" * (name in changes.conflicts)
        print_text(f"{kinds[name]:10}{one_line(name)}{remark}")
    if not kinds:
        print_text("nothing is held")
