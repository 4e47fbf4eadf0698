"""The plugin.json by which synaps finds and starts the extension."""

import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.synaps.editor import FIELD
from fumehood.agents.servers.synaps.slash import ACTIONS

NAME = "fumehood"
PROTOCOL = 1

_NO_WORKSPACE = "/"


def manifest(arguments: Sequence[str]) -> Message:
    """Build the manifest.

    It is not `deferred`, because synaps ends an idle deferred extension, and the sandbox would end
    with it.
    """
    command = {
        "name": NAME,
        "description": "Look at the sandbox and its processes",
        "interactive": True,
        "subcommands": list(ACTIONS),
    }
    preset = {"key": FIELD, "label": "Policy preset", "editor": "custom"}
    return {
        "name": NAME,
        "version": version("fumehood"),
        "description": "Run commands and shells in a sandbox",
        "commands": [command],
        "settings": {"categories": [{"id": NAME, "label": "Sandbox", "fields": [preset]}]},
        "extension": {
            "protocol_version": PROTOCOL,
            "runtime": "process",
            "command": sys.executable,
            # -P keeps the current folder off the import path.
            "args": ["-P", "-m", "fumehood", "serve", "synaps", *arguments],
            "permissions": ["tools.register", "tools.intercept"],
            "hooks": [{"hook": "before_tool_call"}],
            "config": [{"key": FIELD, "description": "The preset chosen in the settings"}],
        },
    }


def host_folder() -> str:
    """The folder in which the user started synaps.

    synaps runs an extension in the extension's own folder. That one holds the manifest, and so the
    policy, and must not become the workspace.
    """
    here = Path.cwd()
    if not (here / ".synaps-plugin").exists():
        return str(here)
    try:
        folder = psutil.Process(os.getppid()).cwd()
    except psutil.Error:
        return _NO_WORKSPACE
    return _NO_WORKSPACE if Path(folder).is_relative_to(here) else folder
