"""Detached sandboxes: `create`, `ls`, `rm` and `gc`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import click

from fumehood.api import ending
from fumehood.api.detached import find
from fumehood.api.routing import is_unreachable, unreachable_error
from fumehood.base.gaps import gap_warning
from fumehood.base.hub.blocking import run_blocking
from fumehood.cli.options import (
    SandboxOptions,
    duration,
    idle_flag,
    json_option,
    make_workdir,
    sandbox_options,
    user_option,
    workdir_option,
)
from fumehood.cli.printing import FAILED, age, mebibytes, print_json, print_table, print_text, say
from fumehood.policies.errors import FumehoodError
from fumehood.policies.report import EnforcementReport
from fumehood.state import space, stopped
from fumehood.state.folder import default_store
from fumehood.state.registry import processes, sandboxes
from fumehood.state.registry.identity import is_dead, live_pid, local_pid, state_of

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext
    from fumehood.base.rpc.operations import DetachedOptions


@click.command()
@click.option("--name", help="What other commands will call it. Required.")
@click.option(
    "--idle", metavar="TIME", default="1h", help="Stop after this long unused: 1h, or unlimited."
)
@click.option("--track-changes", is_flag=True, help="Allow `diff` for a read-write workspace.")
@click.option("--rm", "auto_remove", is_flag=True, help="Remove it where it would be stopped.")
@sandbox_options
@user_option
@workdir_option
@idle_flag("-i", "-t", "--interactive", "--tty")
@json_option
@click.argument("words", nargs=-1, metavar="")
def create(
    options: SandboxOptions,
    name: str | None,
    idle: str,
    track_changes: bool,
    auto_remove: bool,
    user: str | None,
    workdir: str | None,
    as_json: bool,
    words: tuple[str, ...],
) -> None:
    """Start a sandbox that runs until it is stopped, removed or idle.

    Its -u and -w are the defaults of `exec` and `shell` in it.
    """
    # Imported late, so that `ls` starts faster.
    from fumehood.api.sync_context import SandboxContext  # noqa: PLC0415

    if words:
        raise click.UsageError(
            f"`create` takes no word such as {words[0]!r:.60}. Give a name as --name NAME and an "
            "image as --image IMAGE, and start a command afterwards with `fumehood exec -d`."
        )
    if name is None:
        raise click.UsageError("Missing option '--name'.")
    idle_timeout = duration("--idle", idle)
    tracking = {"track_changes": True} if track_changes else {}
    config, _ = options.resolve(fresh_per_command=False, **tracking)
    with noting_reuse(name), SandboxContext.create(name, config, idle_timeout=idle_timeout) as box:
        try:
            options.forward_ports(box)
            if user is not None:
                box.files.stat("/", user=user)  # refuses a user that no command could be
            make_workdir(box, workdir)
            given = {"user": user, "workdir": workdir, "auto_remove": auto_remove}
            keep_options(box, {key: value for key, value in given.items() if value})
        except FumehoodError:
            box.remove()
            raise
        announce(box, name, as_json)


def keep_options(box: "SandboxContext", options: dict[str, Any]) -> None:
    """Have a detached sandbox keep the -u, -w and --rm of its `create`."""
    if options:
        holder = run_blocking(box.aio.client.holder())
        run_blocking(holder.set_options(options=cast("DetachedOptions", options)))


def options_of(key: str) -> dict[str, Any]:
    """What `keep_options` gave the sandbox with this name or id, running or stopped."""
    record = find(default_store(), key) or stopped.find(default_store(), key)
    return dict(record.details.get("options", {})) if record else {}


def announce(box: "SandboxContext", name: str, as_json: bool) -> None:
    """Print a detached sandbox's name, and the warnings that its keeper cannot print."""
    described = run_blocking(run_blocking(box.aio.client.holder()).describe())
    report = EnforcementReport.from_dict(described["enforcement"])
    for warning in described.get("warnings", ()):
        say(f"warning: {warning}")
    if report.not_enforced:
        say(f"warning: {gap_warning(report.runtime, report.not_enforced)}")
    if as_json:
        print_json({"name": name, "enforcement": report.to_dict()})
    else:
        print_text(name)


@contextlib.contextmanager
def noting_reuse(name: str | None) -> Iterator[None]:
    """Afterwards, say where the stopped sandbox that had this name has gone."""
    store = default_store()
    known = [*stopped.select(store), *stopped.select(store, running=True)] if name else []
    yield
    for earlier in (record for record in known if record.name == name and record.has_name):
        if (record := stopped.read(store, earlier.id)) and record.status == "stopped":
            say(
                f"the stopped sandbox that had this name is now {record.id}, and is kept "
                f"{record.kept_until()}. `fumehood start {record.id} --name NEW` starts it."
            )


@click.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Also removed ones with kept work.")
@click.option("-q", "--quiet", is_flag=True, help="Print only their ids.")
@json_option
def ls(everything: bool, quiet: bool, as_json: bool) -> None:
    """List sandboxes: the detached ones, running or stopped, and those that programs have open."""
    listed = summaries(everything)
    if as_json:
        print_json(listed)
    elif quiet:
        for row in listed:
            print_text(row["id"])
    else:
        columns = ("name", "id", "status", "runtime", "processes", "workspace")
        rows = ([*(_shown(r.get(key)) for key in columns), age(r["created_at"])] for r in listed)
        print_table([*map(str.upper, columns), "CREATED"], rows)


def summaries(everything: bool) -> list[dict[str, Any]]:
    """What `ls` says of each sandbox. `everything` adds the removed ones that have kept work."""
    store = default_store()
    running = [process.sandbox_id for process in processes.running(store.db)]
    records = sandboxes.select(store.db)
    kept = {record.id: record for record in stopped.select(store)}
    # A sandbox's files are stored before it lets go of its name. Until then it cannot be started.
    for record in records:
        if record.id in kept and not is_dead(record.holder):
            del kept[record.id]
    listed = [summary_of(each, running.count(each.id)) for each in records if each.id not in kept]
    listed += [each.summary() for each in kept.values() if everything or each.status == "stopped"]
    return listed


def _shown(value: object) -> object:
    return "-" if value is None else value


def summary_of(record: sandboxes.SandboxRecord, running: int) -> dict[str, Any]:
    state = state_of(record.holder)
    has_rebooted = state == "dead" and local_pid(record.holder) is None
    is_kept = has_rebooted and record.name and stopped.read(default_store(), record.id)
    shown = {
        "dead": "stopped" if is_kept else "lost",
        "stopped": "suspended",
        "running": "running" if record.details else "starting",
    }
    return {
        "name": record.name,
        "id": record.id,
        "status": shown.get(state, state),
        "processes": running,
        "created_at": record.created_at,
        "holder_pid": live_pid(record.holder),
        **record.details,
    }


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--discard", is_flag=True, help="Give up unapplied work too.")
@click.option("-f", "--force", is_flag=True, help="Pass over a sandbox that is gone already.")
@idle_flag("-v", "--volumes")
def rm(names: tuple[str, ...], discard: bool, force: bool) -> int:
    """Remove detached sandboxes, running or stopped, by name or id.

    Their records and output stay. So does unapplied work in an overlay, for `keep_for`.
    """
    code = 0
    for name in names:
        if force and not find(default_store(), name):
            record = stopped.find(default_store(), name)
            if not record or (record.status == "removed" and not discard):
                continue
        try:
            if kept := ending.remove(default_store(), name, discard):
                say(kept.advice())
        except FumehoodError as error:
            say(str(error))
            code = FAILED
    return code


@click.command()
@json_option
def gc(as_json: bool) -> int:
    """Clear away what dead programs left, what is past its retention, and unused layers.

    If the disk is nearly full, it also prunes ended processes, oldest first, until there is room.
    """
    # Imported late, so that `ls` starts faster.
    from fumehood.base.settings.config import SandboxConfig  # noqa: PLC0415
    from fumehood.holder.housekeeping import collect_garbage  # noqa: PLC0415

    store = default_store()
    names, pruned, failures = collect_garbage(store, SandboxConfig())
    for failure in failures:
        say(failure)
    for record in sandboxes.select(store.db):
        if run_blocking(is_unreachable(store, record)):
            say(str(unreachable_error(record)))
    if space.is_low(store.path):
        say(
            f"the disk of {store.path} is still nearly full. Running commands keep their output, "
            "and `fumehood ls --all`, `image ls` and `snapshot ls` list what is stored."
        )
    if as_json:
        counts = {"pruned": pruned.records, "snapshots": pruned.snapshots, "freed": pruned.freed}
        print_json({"cleared": names, **counts, "stopped": pruned.stopped, "failures": failures})
    else:
        print_text(
            f"cleared {len(names)} lost sandboxes, pruned {pruned.records} records, "
            f"{pruned.snapshots} snapshots and {pruned.stopped} stopped sandboxes, "
            f"freed {mebibytes(pruned.freed)} of layers"
        )
    return FAILED if failures else 0
