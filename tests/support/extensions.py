"""Writes extensions' folders."""

import json
import shutil
from pathlib import Path

TOOL = {"name": "run", "description": "Evaluate code", "input_schema": {"type": "object"}}
PROVIDER = {"id": "local", "display_name": "L", "description": "D", "models": [{"id": "tiny"}]}
PERMISSIONS = ["tools.register", "providers.register"]


def write_extension(folder, permissions=(), **changes):
    manifest = {
        "name": folder.name,
        "commands": [{"name": "greet", "interactive": True}],
        "extension": {
            "runtime": "process",
            "command": "python3",
            "args": ["-S", "main.py"],
            "permissions": [*PERMISSIONS, *permissions],
            "deferred": {"tools": [TOOL], "providers": [PROVIDER]},
            **changes,
        },
    }
    (folder / ".synaps-plugin").mkdir(parents=True, exist_ok=True)
    (folder / ".synaps-plugin/plugin.json").write_text(json.dumps(manifest, indent=2))
    shutil.copy(Path(__file__).with_name("extension_program.py"), folder / "main.py")
    return folder


def run(handler, code):
    return handler.call_tool("run", {"code": code})
