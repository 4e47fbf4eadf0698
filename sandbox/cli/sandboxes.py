"""Detached sandboxes: `create`, `ls`, `rm` and `gc`."""

import time
from typing import Any

import click

from fumehood.api.detached import end_sandbox, find
from fumehood.api.routing import is_unreachable, unreachable_error
from fumehood.base.hub.blocking import run_blocking
from fumehood.cli.options import SandboxOptions, duration, json_option, sandbox_options
from fumehood.cli.printing import FAILED, age, mebibytes, print_json, print_table, print_text, say
from fumehood.policies.errors import FumehoodError, SandboxClosedError, StateError, UsageError
from fumehood.policies.report import EnforcementReport
from fumehood.runtimes.adapter import Site
from fumehood.state import space
from fumehood.state.folder import StateFolder, default_store
from fumehood.state.registry import processes, sandboxes
from fumehood.state.registry.identity import is_dead, live_pid, state_of

_EXIT_SECONDS = 5.0


@click.command()
@click.option("--name", required=True, help="What other commands will call it.")
@click.option(
    "--idle", metavar="TIME", default="1h", help="End after this long unused: 1h, or unlimited."
)
@click.option("--track-changes", is_flag=True, help="Allow `diff` for a read-write workspace.")
@sandbox_options
@json_option
def create(
    options: SandboxOptions, name: str, idle: str, track_changes: bool, as_json: bool
) -> None:
    """Start a sandbox that lasts until it is removed or idle."""
    # Imported late, so that `ls` starts faster.
    from fumehood.api.sync_context import SandboxContext  # noqa: PLC0415

    idle_timeout = duration("--idle", idle)
    tracking = {"track_changes": True} if track_changes else {}
    config, _ = options.resolve(fresh_per_command=False, **tracking)
    with SandboxContext.create(name, config, idle_timeout=idle_timeout) as box:
        described = run_blocking(run_blocking(box.aio.client.holder()).describe())
        report = EnforcementReport.from_dict(described["enforcement"])
        for warning in described.get("warnings", ()):  # the keeper cannot print them
            say(f"warning: {warning}")
        try:
            options.forward_ports(box)
        except FumehoodError:
            box.remove()
            raise
    for control in report.not_enforced:
        say(f"warning: {report.runtime} does not enforce {control.name} ({control.detail})")
    if as_json:
        print_json({"name": name, "enforcement": report.to_dict()})
    else:
        print_text(name)


@click.command()
@json_option
def ls(as_json: bool) -> None:
    """List sandboxes: the detached ones by name, and those that programs have open."""
    store = default_store()
    running = [process.sandbox_id for process in processes.running(store.db)]
    listed = [_summary(record, running.count(record.id)) for record in sandboxes.select(store.db)]
    if as_json:
        print_json(listed)
        return
    columns = ("name", "id", "status", "runtime", "processes", "workspace")
    rows = ([*(_shown(row.get(key)) for key in columns), age(row["created_at"])] for row in listed)
    print_table([*map(str.upper, columns), "CREATED"], rows)


def _shown(value: object) -> object:
    return "-" if value is None else value


def _summary(record: sandboxes.SandboxRecord, running: int) -> dict[str, Any]:
    state = state_of(record.holder)
    shown = {"dead": "lost", "running": "running" if record.details else "starting"}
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
def rm(names: tuple[str, ...]) -> int:
    """End detached sandboxes. Their records and output stay; changes not applied are lost.

    A sandbox that has no name, and whose program is gone, is removed by its id.
    """
    code = 0
    for name in names:
        try:
            _remove(default_store(), name)
        except FumehoodError as error:
            say(str(error))
            code = FAILED
    return code


def _remove(store: StateFolder, name: str) -> None:
    by_id = sandboxes.select(store.db, "id = ?", name)
    record = by_id[0] if by_id else find(store, name)
    is_foreign = run_blocking(is_unreachable(store, record))
    if not is_foreign and not is_dead(record.holder):
        _end(store, record)
    if not sandboxes.select(store.db, "id = ?", record.id):
        return
    # Imported late, so that `ls` starts faster.
    from fumehood.holder.housekeeping import clear  # noqa: PLC0415

    try:
        clear(store, record, "it was removed by request" if is_foreign else "its holder died")
    except StateError as error:
        if is_foreign or Site(store.path, record.site).folder.exists():
            raise
        say(f"{name!r} has ended, and stays listed as lost until the next start or `gc`: {error}")


def _end(store: StateFolder, record: sandboxes.SandboxRecord) -> None:
    """End the sandbox. Wait until its keeper exits or, in another container, deletes its row."""
    if record.name is None:
        raise UsageError(
            f"the sandbox {record.id} is not detached, and ends with the program that opened it"
        )
    run_blocking(end_sandbox(store, record))
    deadline = time.monotonic() + _EXIT_SECONDS
    while (state := state_of(record.holder)) != "dead":
        if state == "elsewhere" and not sandboxes.select(store.db, "id = ?", record.id):
            return
        if time.monotonic() > deadline:
            pid = live_pid(record.holder)
            how = f"with `kill -KILL {pid}`" if pid else "where it runs"
            raise SandboxClosedError(
                f"the keeper of {record.name!r} does not exit. End it {how}, and try again."
            )
        time.sleep(0.005)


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
            "and `fumehood image ls` and `fumehood snapshot ls` list what is stored."
        )
    if as_json:
        counts = {"pruned": pruned.records, "snapshots": pruned.snapshots, "freed": pruned.freed}
        print_json({"cleared": names, **counts, "failures": failures})
    else:
        print_text(
            f"cleared {len(names)} lost sandboxes, pruned {pruned.records} records and "
            f"{pruned.snapshots} snapshots, freed {mebibytes(pruned.freed)} of layers"
        )
    return FAILED if failures else 0
