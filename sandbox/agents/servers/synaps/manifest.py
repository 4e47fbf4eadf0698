"""The plugin.json by which synaps finds and starts each of the two extensions."""

import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.synaps import variables
from fumehood.agents.servers.synaps.editor import FIELD
from fumehood.agents.servers.synaps.rules import HOST_TOOLS, OWN_TOOLS
from fumehood.agents.servers.synaps.slash import ACTIONS
from fumehood.policies.model import Policy

NAME = "fumehood"
JUDGE_NAME = "fumehood-rules"
PROTOCOL = 1
FOLDER = ".synaps-plugin"

_NO_WORKSPACE = "/"


def variables_for(policy: Policy) -> list[str]:
    return list(dict.fromkeys([*variables.of_settings(), *variables.of_policy(policy)]))


def manifest(arguments: Sequence[str], policy: Policy, has_judge: bool) -> Message:
    """The manifest of the extension that has the tools.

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
    own = [{"hook": "before_tool_call", "tool": f"{NAME}:{tool}"} for tool in OWN_TOOLS]
    saved_preset = {"key": FIELD, "description": "The preset chosen in the settings"}
    return {
        "name": NAME,
        "version": version("fumehood"),
        "description": "Run commands and shells in a sandbox",
        "commands": [command],
        "settings": {"categories": [{"id": NAME, "label": "Sandbox", "fields": [preset]}]},
        "extension": {
            **_process(arguments),
            "permissions": ["tools.register", "tools.intercept"],
            "hooks": own if has_judge else [{"hook": "before_tool_call"}],
            "config": [saved_preset, *map(variables.config_entry, variables_for(policy))],
        },
    }


def judge_manifest(arguments: Sequence[str]) -> Message:
    """The manifest of the extension that judges synaps's own tools. It asks for no secret."""
    return {
        "name": JUDGE_NAME,
        "version": version("fumehood"),
        "description": "Apply fumehood's command rules to synaps's own shell",
        "extension": {
            **_process(["--rules-only", *arguments]),
            "permissions": ["tools.intercept"],
            "hooks": [{"hook": "before_tool_call", "tool": tool} for tool in HOST_TOOLS],
            "config": list(map(variables.config_entry, variables.of_settings())),
        },
    }


def _process(arguments: Sequence[str]) -> Message:
    return {
        "protocol_version": PROTOCOL,
        "runtime": "process",
        "command": sys.executable,
        # -P keeps the current folder off the import path.
        "args": ["-P", "-m", "fumehood", "serve", "synaps", *arguments],
    }


def host_folder() -> str:
    """The folder in which the user started synaps.

    synaps runs an extension in the extension's own folder. That one holds the manifest, and so the
    policy, and must not become the workspace.
    """
    here = Path.cwd()
    if not (here / FOLDER).exists():
        return str(here)
    try:
        folder = psutil.Process(os.getppid()).cwd()
    except psutil.Error:
        return _NO_WORKSPACE
    return _NO_WORKSPACE if Path(folder).is_relative_to(here) else folder
