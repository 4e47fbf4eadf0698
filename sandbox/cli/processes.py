"""Any process of the state folder, by its pid: `ps`, `logs`, `wait`, `kill` and `stats`."""

import os
import shlex
from dataclasses import asdict
from typing import Any

import click

from fumehood.api.detached import find, not_running_error
from fumehood.api.process import process_of
from fumehood.api.registry import live_processes
from fumehood.api.sync_process import Process
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import STREAMS, Chunk, ProcessInfo
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.text import clean
from fumehood.cli.foreground import explain
from fumehood.cli.options import duration, idle_flag, json_option
from fumehood.cli.printing import (
    STDERR,
    STDOUT,
    age,
    print_bytes,
    print_json,
    print_table,
    print_text,
    say,
    write_all,
)
from fumehood.cli.tails import tail_offset, tail_option
from fumehood.policies.errors import UnknownProcessError, WaitTimeoutError
from fumehood.state import stopped
from fumehood.state.folder import default_store
from fumehood.state.registry import processes, sandboxes

_COMMAND_COLUMNS = 80
_PID_DIGITS = 17


def is_pid(text: str) -> bool:
    return text.isdecimal() and len(text) <= _PID_DIGITS


def _pid(text: str) -> int:
    if not is_pid(text):
        raise click.BadParameter(
            f"{text!r:.60} is not a pid. `fumehood ps` lists them; `fumehood rm` ends a sandbox."
        )
    return int(text)


pid_argument = click.argument("pid", callback=lambda _context, _parameter, text: _pid(text))


def _process(pid: int) -> Process:
    store = default_store()
    if info := processes.find(store.db, None, pid):
        return Process(process_of(store, info))
    raise UnknownProcessError(f"there is no process {pid}; `fumehood ps --all` lists them")


def _sandbox(key: str) -> sandboxes.SandboxRecord | stopped.StoppedRecord:
    store = default_store()
    if record := find(store, key) or stopped.find(store, key):
        return record
    raise not_running_error(store, key)


def _ids(record: sandboxes.SandboxRecord | stopped.StoppedRecord) -> list[str]:
    """A sandbox gets a new id each time that it starts again. The newest comes first."""
    return [record.id, *reversed(record.details.get("earlier_ids", ()))]


def _main_process(key: str) -> Process:
    """What stands for a container's command: a service's own, the oldest running, or the last."""
    record, database = _sandbox(key), default_store().db
    found = [info for info in processes.running(database) if info.sandbox_id == record.id]
    last = "sandbox = ? AND ifnull(process_id, '') LIKE ? ORDER BY pid DESC LIMIT 1"
    if "service" in record.details:
        # Imported late, so that `ps` starts faster.
        from fumehood.compose.service import RUN_PREFIX  # noqa: PLC0415

        found = processes.select(database, last, record.id, f"{RUN_PREFIX}%") or found
    for each in _ids(record):
        found = found or processes.select(database, last, each, "%")
    if not found:
        raise UnknownProcessError(f"no command has run in the sandbox {key!r}")
    if os.isatty(STDERR):
        say(f"this is process {found[0].pid}; `fumehood ps --all {key}` lists any others")
    return _process(found[0].pid)


@click.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Those that have ended, too.")
@click.option("-q", "--quiet", is_flag=True, help="Print only their pids.")
@json_option
@click.argument("name", required=False)
def ps(name: str | None, everything: bool, quiet: bool, as_json: bool) -> None:
    """List running processes, of all sandboxes or of one."""
    store = default_store()
    only = _ids(_sandbox(name)) if name else None
    live = {info.pid: info for info in run_blocking(live_processes(store, None))}
    found = processes.select(store.db, "1 ORDER BY pid") if everything else live.values()
    names = {each: record.name for record in sandboxes.select(store.db) for each in _ids(record)}
    rows = [
        process_summary(info, names.get(info.sandbox_id or ""), info.pid in live)
        for info in found
        if only is None or info.sandbox_id in only
    ]
    if as_json:
        print_json(rows)
    elif quiet:
        for row in rows:
            print_text(str(row["pid"]))
    else:
        print_table(["PID", "SANDBOX", "STATUS", "STARTED", "COMMAND"], map(_cells, rows))


def process_summary(info: ProcessInfo, sandbox: str | None, is_live: bool) -> dict[str, Any]:
    record = {key: value for key, value in vars(info).items() if key != "ending"}
    return record | {
        "sandbox": sandbox,
        "reason": info.ending and info.ending.reason,
        "exit_code": info.ending and info.ending.exit_code,
        "children_running": is_live and info.status != "running",
    }


def _cells(row: dict[str, Any]) -> list[object]:
    command = row["command"] if isinstance(row["command"], str) else shlex.join(row["command"])
    status = row["status"]
    if status == "failed":
        status = row["reason"] + (f" {row['exit_code']}" if row["exit_code"] is not None else "")
    return [
        row["pid"],
        row["sandbox"] or row["sandbox_id"] or "-",
        status + ", children running" * row["children_running"],
        age(row["started_at"]),
        command if len(command) <= _COMMAND_COLUMNS else command[:_COMMAND_COLUMNS] + "…",
    ]


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing until it ends.")
@click.option("--offset", type=click.IntRange(0), default=0, help="Start at this byte of stdout.")
@tail_option
@json_option
@click.argument("target", metavar="PID|NAME")
def logs(target: str, follow: bool, offset: int, tail: int | None, as_json: bool) -> None:
    """Print a process's stdout and stderr. On a terminal, escape codes are left out.

    A sandbox's NAME stands for its oldest running command, or else for its last.
    """
    process = _process(int(target)) if is_pid(target) else _main_process(target)
    pid = process.pid
    offsets = {stream: tail_offset(default_store().spool(pid, stream), tail) for stream in STREAMS}
    offsets["stdout"] = max(offsets["stdout"], offset)
    may_grow = follow
    while True:
        seen = [default_store().spool(pid, stream).size() for stream in STREAMS]
        for stream in STREAMS:
            while (chunk := process.read(offsets[stream], stream=stream)).data:
                offsets[stream] = chunk.next_offset
                _print_chunk(chunk, as_json)
        if not may_grow:
            return
        may_grow = bool(
            run_blocking(
                unless_closed(
                    process.aio.holder.await_output(pid=process.pid, seen=seen, timeout=None)
                )
            )
        )


def _print_chunk(chunk: Chunk, as_json: bool) -> None:
    if as_json:
        fields = ("stream", "offset", "next_offset", "dropped", "text")
        print_json({name: getattr(chunk, name) for name in fields})
        return
    if chunk.dropped:
        say(f"{chunk.dropped} bytes of {chunk.stream} were dropped here (limits.output)")
    descriptor = STDOUT if chunk.stream == "stdout" else STDERR
    data = clean(chunk.text).encode() if os.isatty(descriptor) else chunk.data
    if descriptor == STDOUT:
        print_bytes(data)
    else:
        write_all(descriptor, data)


@click.command()
@click.option("--timeout", metavar="TIME", help="Give up after this long, with 124; it runs on.")
@json_option
@pid_argument
def wait(pid: int, timeout: str | None, as_json: bool) -> int:
    """Wait for a process to end, and exit with its code."""
    try:
        result = _process(pid).wait(duration("--timeout", timeout))
    except WaitTimeoutError as error:
        say(str(error))
        return 124
    if as_json:
        print_json(result.to_dict())
    return explain(result)


@click.command()
@click.option("-s", "--signal", default="SIGTERM", help="SIGTERM is followed by SIGKILL.")
@json_option
@pid_argument
def kill(pid: int, signal: str, as_json: bool) -> None:
    """Signal a process and everything that it started."""
    signalled = _process(pid).kill(signal)
    if as_json:
        print_json({"pid": pid, "signalled": signalled})
    elif not signalled:
        say(f"process {pid} was not running")


@click.command()
@json_option
@idle_flag("--no-stream")
@click.argument("target", metavar="PID|NAME", required=False)
def stats(target: str | None, as_json: bool) -> None:
    """Show the CPU time, memory and process count of a process's tree, or of a sandbox."""
    if target is None:
        raise click.UsageError("give a PID or a sandbox's NAME. `fumehood top` shows them all.")
    # Imported late, so that `ps` starts faster.
    from fumehood.api.sync_context import SandboxContext  # noqa: PLC0415

    used = (_process(int(target)) if is_pid(target) else SandboxContext.connect(target)).stats()
    if as_json:
        print_json(asdict(used))
        return
    cells = [
        "-" if used.cpu_seconds is None else f"{used.cpu_seconds:.2f} s",
        "-" if used.memory_bytes is None else f"{used.memory_bytes / 2**20:.1f} MiB",
        "-" if used.processes is None else used.processes,
    ]
    print_table(["CPU", "MEMORY", "PROCESSES"], [cells])
