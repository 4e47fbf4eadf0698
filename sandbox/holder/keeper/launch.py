"""Starts a keeper: a process of its own that holds one detached sandbox."""

import os
import pickle
import re
import subprocess
import sys
from typing import Any

from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import despite_cancellation, in_worker
from fumehood.base.rpc import protocol
from fumehood.base.rpc.remote import RemoteStub
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.settings.resolved import Settings
from fumehood.policies.errors import StartError, UsageError
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes

# The keeper imports what we import, and nothing from its current folder.
_MAIN = "import sys; sys.path[:] = sys.argv[2:]; import {} as m; m.main()"


async def start_keeper(
    name: str, settings: Settings, idle_timeout: float | None, resumes: str | None = None
) -> None:
    """Return when the sandbox is ready. If the caller is interrupted, none is left running.

    `resumes` is the id of the stopped sandbox whose place it takes.
    """
    _check_name(name)
    started: list[bool] = []

    async def launch() -> None:
        task = (name, settings, idle_timeout, resumes)
        await in_worker(run_keeper, "fumehood.holder.keeper.main", name, task)
        started.append(True)

    try:
        await on_hub(lambda: despite_cancellation(launch()))
    except BaseException:
        if started:
            store = open_store(settings.state_dir)
            for record in sandboxes.select(store.db, "name = ?", name):
                stub = RemoteStub(protocol.socket_path(store.path, record.holder), record.id)
                await unless_closed(stub.holder.stop() if resumes else stub.holder.close())
        raise


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise UsageError(
            f"{name!r} cannot name a sandbox: use up to 63 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit"
        )


def run_keeper(module: str, name: str, task: object) -> Any:
    """Run a module's `main` as a keeper, and return what it tells once it is ready, or raise."""
    paths = [os.path.abspath(path) for path in sys.path if path]
    try:
        # Pickled, unlike all later calls: this pipe is ours, and both ends are the same code.
        done = subprocess.run(
            [
                sys.executable,
                *["-X", "utf8"] * sys.flags.utf8_mode,
                "-P",
                "-c",
                _MAIN.format(module),
                f"fumehood-keeper:{name}",
                *paths,
            ],
            input=pickle.dumps(task),
            capture_output=True,
            start_new_session=True,
        )
    except OSError as error:
        raise StartError(f"cannot start a keeper with {sys.executable!r}: {error}") from None
    header, body = done.stdout[: protocol.HEADER.size], done.stdout[protocol.HEADER.size :]
    if not body:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StartError(f"the keeper died while starting: {last_words or 'it was killed'}")
    return protocol.outcome(protocol.decode(header, body))
