"""A keeper's life: start one sandbox, serve it, and end when it is stopped, removed or lost."""

import asyncio
import contextlib
import os
import pickle
import signal
import sys
import time
from typing import Any

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import hub, in_background, in_worker
from fumehood.base.rpc import protocol
from fumehood.capabilities.shell.session import ShellSession
from fumehood.holder.keeping import end_sandbox
from fumehood.holder.local import open_sandbox
from fumehood.holder.sandbox import RunningSandbox
from fumehood.holder.server import Served
from fumehood.policies.errors import FumehoodError
from fumehood.state import stopped
from fumehood.state.folder import open_store

_LAST_ANSWERS_SECONDS = 5.0
_FOLDER_CHECK_SECONDS = 5.0
_MOST_EARLIER_IDS = 100
_RETRY_SECONDS = 60.0  # after a stop that could not save the files


def main() -> None:
    name, settings, idle_timeout, resumes = take_task()
    try:
        store = open_store(settings.state_dir)
        details: dict[str, object] = {"idle_timeout": idle_timeout}
        if resumes and (earlier := stopped.read(store, resumes)):
            ids = [*earlier.details.get("earlier_ids", ()), resumes]
            details["earlier_ids"] = ids[-_MOST_EARLIER_IDS:]
            if "options" in earlier.details:
                details["options"] = earlier.details["options"]
        served = run_blocking(
            on_hub(
                lambda: open_sandbox(settings, store, name, details, keeps=True, resumes=resumes)
            )
        )
    except Exception as error:
        tell_creator(protocol.failure(error))
        return

    def close(*_: object) -> None:
        hub().loop.call_soon_threadsafe(
            lambda: in_background(_stop(served, "its keeper got a signal"))
        )

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, close)
    os.chdir("/")
    tell_creator({"value": None})
    run_blocking(on_hub(lambda: _keep(served, idle_timeout)))


def take_task() -> Any:
    """Read what the creator sent, and go on in a process that is not its child."""
    task = pickle.load(sys.stdin.buffer)
    if os.fork():  # so that the creator has no child to reap
        os._exit(0)
    return task


def tell_creator(answer: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # the creator may have exited; the sandbox runs on
        os.write(1, protocol.encode(answer))
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.close(nothing)


async def _keep(served: Served, idle_timeout: float | None) -> None:
    in_background(_close_when_unreachable(served))
    server = served.server
    wait, last_seen_busy = idle_timeout, time.monotonic()
    while not (sandbox := served.sandbox).removed:  # a restore replaces it
        if await sandbox.changed.until(lambda: sandbox.removed, wait):
            continue
        assert idle_timeout is not None
        if await _has_work(sandbox) or server.calls:
            last_seen_busy = time.monotonic()
        last_used = max(last_seen_busy, server.last_call_at, sandbox.last_ending_at)
        if (wait := last_used + idle_timeout - time.monotonic()) <= 0:
            await _stop(served, "idle")
            wait = max(idle_timeout, _RETRY_SECONDS)
    await server.changed.until(lambda: not server.calls, _LAST_ANSWERS_SECONDS)


async def _stop(served: Served, cause: str) -> None:
    """If its files cannot be saved it runs on, and the audit log says why."""
    removes = served.sandbox.details.get("options", {}).get("auto_remove")
    with contextlib.suppress(FumehoodError):
        await end_sandbox(served.sandbox, "removed" if removes else "stopped", cause)


async def _close_when_unreachable(served: Served) -> None:
    """End the sandbox if its registry or socket is deleted, as nobody could then remove it."""
    store = served.sandbox.store
    while not (store.db.is_replaced() or served.server.is_unlinked()):
        await asyncio.sleep(_FOLDER_CHECK_SECONDS)
    cause = "its state folder was deleted or replaced"
    with contextlib.suppress(OSError, FumehoodError):
        if await in_worker(stopped.read, store, served.sandbox.id):
            await _stop(served, cause)
    await end_sandbox(served.sandbox, None, cause)


async def _has_work(sandbox: RunningSandbox) -> bool:
    """Whether anything is running, apart from shells at their prompts with no jobs."""
    for command in list(sandbox.commands.values()):
        if not isinstance(command, ShellSession) or (await command.observe())[0] != "idle":
            return True
        if (usage := await command.channel.measure()) and usage.processes > 1:
            return True
    return False
