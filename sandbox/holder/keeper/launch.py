"""Starts a keeper: a process of its own that holds one detached sandbox."""

import os
import pickle
import re
import subprocess
import sys
from typing import TYPE_CHECKING

from fumehood.base.rpc import protocol
from fumehood.policies.errors import StartError, UsageError

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime

# The keeper imports what we import, and nothing from its current folder.
_MAIN = "import sys; sys.path[:] = sys.argv[2:]; import fumehood.holder.keeper.main as m; m.main()"


def check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise UsageError(
            f"{name!r} cannot name a sandbox: use up to 63 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit"
        )
    return name


def launch(
    name: str, config: "SandboxConfig", runtime: "str | Runtime", idle_timeout: float | None
) -> None:
    """Returns when the sandbox is ready, or raises what kept it from starting."""
    paths = [os.path.abspath(path) for path in sys.path if path]
    try:
        # Pickled, unlike all later calls: this pipe is ours, and both ends are the same code.
        done = subprocess.run(
            [sys.executable, "-P", "-c", _MAIN, f"fumehood-keeper:{name}", *paths],
            input=pickle.dumps((name, config, runtime, idle_timeout)),
            capture_output=True,
            start_new_session=True,
        )
    except OSError as error:
        raise StartError(f"cannot start a keeper with {sys.executable!r}: {error}") from None
    header, body = done.stdout[: protocol.HEADER.size], done.stdout[protocol.HEADER.size :]
    if not body:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StartError(f"the keeper died while starting: {last_words or 'it was killed'}")
    protocol.outcome(protocol.decode(header, body))
