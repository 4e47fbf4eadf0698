"""Stands in for a command in a detached sandbox.

It speaks to the keeper itself. The API, whose imports would double its time, is loaded only for a
signal, for JSON, or for an ending that needs explaining.
"""

import contextlib
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fumehood.api.detached import Connection
from fumehood.api.feeding import feed_from
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.service import Service
from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.printing import print_json
from fumehood.cli.streams import OwnInput
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import StateFolder, default_store
from fumehood.state.registry import processes

if TYPE_CHECKING:
    from fumehood.api.sync_process import Process


def run_in(
    name: str,
    command: str | list[str],
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    as_json: bool = False,
) -> int:
    """Gives the exit code."""
    foreground = Foreground()
    with handling(PASSED_ON, leave):
        store = default_store()
        connection = Connection(store, name)
        service = run_blocking(connection.shared())

        def call(operation: str, **arguments: Any) -> Any:
            return run_blocking(service.call(operation, **arguments))

        if (most := call("time_limit")) is not None and (timeout is None or timeout >= most):
            timeout, foreground.timeout_flag = most, "`fumehood create --timeout`"
        with foreground.catching_signals():
            pid = call(
                "spawn",
                scope=connection.shared_scope,
                command=command,
                cwd=cwd,
                env=env,
                timeout=timeout,
                keep_stdin=True,
                follow=not as_json,
            )
            feed_from(OwnInput(), service, pid)
            process = functools.cache(lambda: _process(store, pid, service))
            foreground.relay_to(process)
            if not as_json:
                with contextlib.suppress(SandboxClosedError):
                    while (pieces := call("take", pid=pid, timeout=None)) is not None:
                        for stream, data in pieces:
                            foreground.output.put(stream, data)
                code = processes.uneventful_exit_code(store.db, pid)
                if code is not None and not foreground.output.failure:
                    return code
            result = process().wait()
        if as_json:
            print_json(result.to_dict())
        return foreground.conclude(result)


def _process(store: StateFolder, pid: int, service: Service) -> "Process":
    from fumehood.api.process import AsyncProcess
    from fumehood.api.sync_process import Process

    return Process(AsyncProcess(store, pid, None, service))
