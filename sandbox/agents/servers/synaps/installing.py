"""Puts the manifests where synaps finds them, and says what an installed one lacks."""

import json
import os
from pathlib import Path

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.synaps import variables
from fumehood.agents.servers.synaps.manifest import FOLDER, JUDGE_NAME
from fumehood.agents.servers.synaps.rules import has_rules
from fumehood.base.file_errors import on_host
from fumehood.policies.model import Policy

_MANIFEST = Path(FOLDER, "plugin.json")
_MEND = "Run `fumehood serve synaps --install` with your options, and restart synaps."
NEEDS_JUDGE = (
    f"without the plugin {JUDGE_NAME}, synaps may run its own shell's commands unjudged while one "
    f"of fumehood's calls is under way. {_MEND}"
)


def install(manifest: Message) -> Path:
    base = Path(os.environ.get("SYNAPS_BASE_DIR") or Path.home() / ".synaps-cli")
    path = base / "plugins" / str(manifest["name"]) / _MANIFEST
    with on_host():
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_suffix(".new")
        staged.touch(0o600)  # `-e` may have given a token
        staged.write_text(json.dumps(manifest, indent=2) + "\n")
        staged.replace(path)
    return path


def shortcomings(policy: Policy) -> list[str]:
    """What the manifest in the current folder, where synaps starts us, fails to provide."""
    try:
        keys = {entry["key"] for entry in json.loads(_MANIFEST.read_bytes())["extension"]["config"]}
    except (OSError, ValueError, LookupError, TypeError):
        return []
    found = []
    if has_rules(policy) and not (".." / Path(JUDGE_NAME) / _MANIFEST).exists():
        found.append(NEEDS_JUDGE)
    wanted = ("FUMEHOOD_POLICY", *variables.of_policy(policy))
    if lost := [name for name in wanted if variables.PREFIX + name not in keys]:
        found.append(f"the manifest does not ask synaps for {', '.join(lost)}. {_MEND}")
    return found
