"""`fumehood snapshot`, `restore` and `fork`."""

import click

from fumehood.api.sync_context import SandboxContext
from fumehood.cli.options import duration, json_option
from fumehood.cli.printing import FAILED, age, mebibytes, print_json, print_table, print_text, say
from fumehood.cli.sandboxes import keep_options, options_of
from fumehood.cli.stopped import running_or_stopped
from fumehood.policies.errors import FumehoodError
from fumehood.state import snapshots
from fumehood.state.folder import default_store

_without_workspace = click.option(
    "--without-workspace", is_flag=True, help="Leave it out, as a read-write one must be."
)


@click.command()
@click.argument("name")
@click.argument("snapshot", required=False)
@_without_workspace
@click.option("--replace", is_flag=True, help="Take the name from a snapshot that has it.")
@json_option
def create(
    name: str, snapshot: str | None, without_workspace: bool, replace: bool, as_json: bool
) -> None:
    """Save the files of the sandbox NAME, and print the snapshot's id.

    With a name, SNAPSHOT is kept until it is removed. Without one it expires like old output.
    """
    with running_or_stopped(name) as box:
        taken = box.snapshot(snapshot, workspace=not without_workspace, replace=replace)
    print_json(taken.to_dict()) if as_json else print_text(taken.id)


@click.command()
@json_option
def ls(as_json: bool) -> None:
    """List the snapshots, the oldest first. Their sizes count the files that they share."""
    listed = [record.summary() for record in snapshots.select(default_store())]
    if as_json:
        print_json(listed)
        return
    columns = ("name", "id", "image", "workspace")
    rows = (
        [*(row[key] or "-" for key in columns), mebibytes(row["size"]), age(row["created"])]
        for row in listed
    )
    print_table([*map(str.upper, columns), "SIZE", "CREATED"], rows)


@click.command()
@click.argument("keys", nargs=-1, required=True, metavar="SNAPSHOT...")
@json_option
def rm(keys: tuple[str, ...], as_json: bool) -> int:
    """Remove snapshots, by name or id. Sandboxes that started from one go on."""
    store, removed, failures = default_store(), [], []
    for key in keys:
        try:
            record = snapshots.find(store, key)
            snapshots.remove(store, record.id)
            removed.append(record.summary())
        except FumehoodError as error:
            failures.append(str(error))
            say(str(error))
    freed = store.layers.collect()
    if as_json:
        print_json({"removed": removed, "freed": freed, "failures": failures})
    elif removed:
        print_text("\n".join(each["name"] or each["id"] for each in removed))
    return FAILED if failures else 0


@click.command()
@click.argument("name")
@click.argument("snapshot")
@json_option
def restore(name: str, snapshot: str, as_json: bool) -> None:
    """Put a snapshot's files back in the sandbox NAME. This ends all that runs in it."""
    with SandboxContext.connect(name) as box:
        restored = box.restore(snapshot)
    if as_json:
        print_json({"name": name, "snapshot": restored.to_dict()})


@click.command()
@click.argument("name")
@click.argument("new")
@_without_workspace
@click.option("--idle", metavar="TIME", default="1h", help="As for `create`: 1h, or unlimited.")
@json_option
def fork(name: str, new: str, without_workspace: bool, idle: str, as_json: bool) -> None:
    """Start the detached sandbox NEW, with the settings and the present files of NAME."""
    idle_timeout = duration("--idle", idle)
    with (
        running_or_stopped(name) as box,
        box.fork(new, workspace=not without_workspace, idle_timeout=idle_timeout) as forked,
    ):
        keep_options(forked, options_of(name))
        if as_json:
            report = forked.enforcement.to_dict()
            print_json({"name": new, "snapshot": forked.config.snapshot, "enforcement": report})
        else:
            print_text(new)
