"""Detached sandboxes: `create`, `ls`, `rm` and `gc`."""

import time
from typing import Any

import click

from fumehood.base.hub.blocking import run_blocking
from fumehood.cli.options import SandboxOptions, duration, json_option, sandbox_options
from fumehood.cli.printing import FAILED, age, print_json, print_table, print_text, say
from fumehood.policies.errors import FumehoodError, SandboxClosedError
from fumehood.policies.report import EnforcementReport
from fumehood.state.folder import StateFolder, default_store
from fumehood.state.registry import processes, sandboxes
from fumehood.state.registry.identity import is_dead, pid_of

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
    from fumehood.api.sync_context import SandboxContext

    idle_timeout = duration("--idle", idle)
    tracking = {"track_changes": True} if track_changes else {}
    config, _ = options.resolve(fresh_per_command=False, **tracking)
    with SandboxContext.create(name, config, idle_timeout=idle_timeout) as box:
        described = run_blocking(run_blocking(box.aio.client.holder()).describe())
        report = EnforcementReport.from_dict(described["enforcement"])
        for warning in described.get("warnings", ()):  # a keeper has no terminal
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
    status = "lost" if is_dead(record.holder) else "running" if record.details else "starting"
    own = {"name": record.name, "id": record.id, "status": status, "processes": running}
    return (
        own
        | {"created_at": record.created_at, "holder_pid": pid_of(record.holder)}
        | record.details
    )


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def rm(names: tuple[str, ...]) -> int:
    """End detached sandboxes. Their records and output stay; changes not applied are lost."""
    code = 0
    for name in names:
        try:
            _remove(default_store(), name)
        except FumehoodError as error:
            say(str(error))
            code = FAILED
    return code


def _remove(store: StateFolder, name: str) -> None:
    from fumehood.api.detached import find
    from fumehood.api.sync_context import SandboxContext

    record = find(store, name)
    if not is_dead(record.holder):
        SandboxContext.connect(name).remove()
    deadline = time.monotonic() + _EXIT_SECONDS
    while not is_dead(record.holder) and time.monotonic() < deadline:
        time.sleep(0.005)
    if sandboxes.select(store.db, "id = ?", record.id):
        if not is_dead(record.holder):
            raise SandboxClosedError(
                f"the keeper of {name!r} cannot be reached. End it with "
                f"`kill {pid_of(record.holder)}`, then run `fumehood gc`."
            )
        from fumehood.holder.housekeeping import clear

        clear(store, record)


@click.command()
@json_option
def gc(as_json: bool) -> int:
    """Clear away what dead programs left, and records past their retention."""
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.holder.housekeeping import clear_abandoned
    from fumehood.runtimes.select import sweep_engines
    from fumehood.state import retention

    config, store = SandboxConfig(), default_store()
    cleared, failures = clear_abandoned(store)
    names = [record.name or record.id for record in cleared] + sweep_engines(store.path)
    pruned = retention.prune(store, config.keep_for, config.keep_size)
    retention.remove_orphaned_output(store)
    for failure in failures:
        say(failure)
    if as_json:
        print_json({"cleared": names, "pruned": pruned, "failures": failures})
    else:
        print_text(f"cleared {len(names)} lost sandboxes, pruned {pruned} records")
    return FAILED if failures else 0
