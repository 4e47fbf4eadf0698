"""Runs a command in a detached sandbox, passing its streams, signals and exit code through.

It calls the keeper directly, because importing the API would double the time of `exec`. The API is
loaded only for a signal, for JSON, or for an ending that needs explaining.
"""

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fumehood.api.detached import Connection, find
from fumehood.api.feeding import feed_from
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import AsUser, Holder
from fumehood.base.timeouts import refuse_above
from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.printing import print_json
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import StateFolder, default_store
from fumehood.state.registry import processes
from fumehood.state.registry.sandboxes import SandboxRecord

if TYPE_CHECKING:
    from fumehood.api.approval import OnAsk
    from fumehood.api.sync_process import Process


class _Optional(AsUser, total=False):
    approved: bool


def run_in(
    name: str,
    command: str | list[str],
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    as_json: bool = False,
    user: str | None = None,
) -> int:
    """Run a command in the sandbox `name`, and return the exit code."""
    foreground = Foreground()
    with handling(PASSED_ON, leave):
        store = default_store()
        connection = Connection(store, name)
        cwd, user = _with_defaults(connection.record, cwd, user)
        optional: _Optional = {} if user is None else {"user": user}
        holder = run_blocking(connection.shared())
        if timeout is None:
            timeout = run_blocking(holder.time_limit())
        elif "max_timeout" not in run_blocking(holder.describe()):
            # An older keeper does not check it.
            refuse_above(run_blocking(holder.time_limit()), timeout)
        on_ask = foreground.on_ask(connection.asks_about)
        if on_ask and run_blocking(_listen_and_approve(connection, command, on_ask)):
            optional["approved"] = True
        with foreground.catching_signals():
            pid = run_blocking(
                holder.spawn(
                    scope=connection.shared_scope,
                    command=command,
                    cwd=cwd,
                    env=env,
                    timeout=timeout,
                    keep_stdin=True,
                    follow=not as_json,
                    **optional,
                )
            )
            feed_from(foreground.input, holder, pid)
            process = functools.cache(lambda: _process(store, pid, holder))
            foreground.relay_to(process)
            if not as_json:
                code = None
                with contextlib.suppress(SandboxClosedError):
                    while (pieces := run_blocking(holder.take(pid=pid, timeout=None))) is not None:
                        for stream, data in pieces:
                            foreground.output.put(stream, data)
                    if (code := processes.uneventful_exit_code(store.db, pid)) is None:
                        run_blocking(holder.wait(pid=pid, timeout=None))  # it is being explained
                if code is None:
                    code = processes.uneventful_exit_code(store.db, pid)
                if code is not None and not foreground.output.failure:
                    return foreground.own_ending(code)
            result = process().wait()
        if as_json:
            print_json(result.to_dict())
        return foreground.own_ending(foreground.conclude(result))


def defaults_in(name: str, cwd: str | None, user: str | None) -> tuple[str | None, str | None]:
    """The folder and the user of a command, given the -w and -u of its sandbox's `create`."""
    record = find(default_store(), name)
    return _with_defaults(record, cwd, user) if record else (cwd, user)


def _with_defaults(
    record: SandboxRecord, cwd: str | None, user: str | None
) -> tuple[str | None, str | None]:
    options = record.details.get("options", {})
    folder = os.path.join(options.get("workdir", ""), cwd) if cwd else options.get("workdir")
    return folder, options.get("user") if user is None else user


async def _listen_and_approve(
    connection: Connection, command: str | list[str], on_ask: "OnAsk"
) -> bool:
    """Take the sandbox's questions from now on. True if the command got the approval it needs."""
    # Imported late, because only a policy that asks needs them.
    from fumehood.api.approval import is_approved  # noqa: PLC0415
    from fumehood.api.listener import Listener  # noqa: PLC0415

    holder = await connection.shared()
    if "host" in connection.asks_about:
        await Listener(on_ask).listen_to(holder)
    return "command" in connection.asks_about and await is_approved(holder, command, on_ask)


def _process(store: StateFolder, pid: int, holder: Holder) -> "Process":
    # Imported late, so that a plain `exec` does not load the API.
    from fumehood.api.process import AsyncProcess  # noqa: PLC0415
    from fumehood.api.sync_process import Process  # noqa: PLC0415

    return Process(AsyncProcess(store, pid, None, holder))
