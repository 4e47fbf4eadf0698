"""`fumehood compose ps` and `logs`."""

from collections.abc import Mapping, Sequence

from fumehood.api.sync_context import SandboxContext
from fumehood.api.sync_process import Process
from fumehood.base.results import STREAMS, StreamName
from fumehood.base.text import clean, decode
from fumehood.cli.printing import print_json, print_table, print_text
from fumehood.cli.tails import tail_offset
from fumehood.compose.keeper import rows_of
from fumehood.compose.service import RUN_PREFIX
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import escape_controls, short_list
from fumehood.state.folder import StateFolder

Runs = Mapping[str, Sequence[Process]]
"""By service, each run of its command, the oldest first."""


def runs_of(store: StateFolder, project: str, wanted: Sequence[str]) -> Runs:
    if not (rows := {row.details["service"]: row for row in rows_of(store, project)}):
        raise UsageError(f"the project {project!r} is not up; start it with `fumehood compose up`")
    if unknown := [name for name in wanted if name not in rows]:
        raise UsageError(f"no service is named {unknown[0]!r}; there are {short_list(list(rows))}")
    runs = {}
    for name in wanted or rows:
        box = SandboxContext.connect(rows[name].id, state_dir=store.path)
        own = (each for each in box.processes(all=True) if each.process_id.startswith(RUN_PREFIX))
        runs[name] = [box.process(pid) for pid in sorted(each.pid for each in own)]
    return runs


def show_status(runs: Runs, as_json: bool) -> None:
    rows = []
    for name, own in runs.items():
        info = own[-1].info if own else None
        status = "running" if info else "no command"
        if info and info.ending:
            status = f"{info.ending.reason} {info.ending.exit_code}"
        rows.append((name, status, max(len(own) - 1, 0), info and info.pid))
    keys = ("service", "status", "restarts", "pid")
    if as_json:
        return print_json([dict(zip(keys, row, strict=True)) for row in rows])
    return print_table([key.upper() for key in keys], ((*row[:3], row[3] or "-") for row in rows))


def show_logs(runs: Runs, tail: int | None, as_json: bool) -> None:
    """With `tail`, only that many lines of each stream of each service's latest run."""
    shown = {name: own if tail is None else own[-1:] for name, own in runs.items()}
    for name, process in ((name, each) for name, own in shown.items() for each in own):
        for stream in STREAMS:
            text = _written(process, stream, tail)
            if as_json:
                print_json({"service": name, "pid": process.pid, "stream": stream, "text": text})
                continue
            for line in escape_controls(clean(text)).splitlines():
                print_text(f"{name} | {line}")


def _written(process: Process, stream: StreamName, tail: int | None) -> str:
    offset, pieces = tail_offset(process.aio.store.spool(process.pid, stream), tail), []
    while (chunk := process.read(offset, stream=stream)).data:
        pieces += [f"[{chunk.dropped} bytes were dropped]\n".encode()] * bool(chunk.dropped)
        pieces.append(chunk.data)
        offset = chunk.next_offset
    return decode(b"".join(pieces))
