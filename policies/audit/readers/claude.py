"""Reads Claude Code's settings.json: its sandbox, its permissions, and what it runs on the host."""

import os
import re
from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Guard, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.parse import parse_json
from fumehood.policies.audit.readers import agents, common, sandbox_runtime
from fumehood.policies.audit.tree import Node, merged

_HELPERS = (
    "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper",
)  # fmt: skip
_COMMAND_TABLES = ("statusLine", "subagentStatusLine", "fileSuggestion")
KEYS = {
    *_HELPERS,
    *_COMMAND_TABLES,
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "enabledPlugins",
    "hooks",
    "permissions",
    "sandbox",
}
# The keys of `sandbox` that sandbox-runtime lacks, besides `enabled`.
OWN_KEYS = (
    "allowUnsandboxedCommands", "autoAllowBashIfSandboxed", "enabledPlatforms", "excludedCommands",
    "failIfUnavailable",
)  # fmt: skip
_MODES = (
    "acceptEdits", "auto", "bypassPermissions", "default", "delegate", "dontAsk", "manual", "plan",
)  # fmt: skip
_RULE = re.compile(r"(\w+)(?:\((.*)\))?", re.S)
_EDITS = ("Edit", "MultiEdit", "NotebookEdit", "Write")


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    subject = origin.subject("Claude Code", root)
    if os.path.basename(origin.name) == "settings.local.json":
        path = os.path.join(os.path.dirname(origin.name), "settings.json")
        if shared := origin.follow(root, path, parse_json):
            root = merged(shared, root, join_lists=True)
    _permissions(subject, root["permissions"])
    _sandbox(subject, root["sandbox"], root["permissions"])
    _on_the_host(subject, root)
    for name, value in root["env"].entries().items():
        common.variable(subject, value.line, name, value.scalar())
    yield subject


def _sandbox(subject: Subject, sandbox: Node, permissions: Node) -> None:
    agents.only(subject, sandbox, {*sandbox_runtime.KEYS, *OWN_KEYS, "enabled"})
    sandbox_runtime.settings(subject, sandbox)
    for command in sandbox["excludedCommands"].items():
        if _is_everything(command.text()):
            subject.add(Grant.SANDBOX_OFF, command.line, "every command is excluded from it")
        else:
            subject.add(Grant.UNSANDBOXED, command.line, common.shown(subject, command))
    if (unasked_inside := sandbox["autoAllowBashIfSandboxed"]).flag() is False:
        subject.add(Guard.BLOCKS, unasked_inside.line, "sandboxed commands until approved")
    enabled, escape = sandbox["enabled"], sandbox["allowUnsandboxedCommands"]
    may_escape, required = escape.flag() is not False, sandbox["failIfUnavailable"]
    if not enabled.flag():
        why = "sandbox.enabled is false" if enabled.is_set else "sandbox.enabled is not set"
        subject.add(Grant.SANDBOX_OFF, enabled.line, why)
        return
    subject.add(Grant.WRITES_WORKSPACE, enabled.line)
    agents.read_host(subject, sandbox["filesystem"]["denyRead"].line)
    if not required.flag():
        subject.add(Grant.OPTIONAL, required.line, "its sandbox")
    if (platforms := sandbox["enabledPlatforms"]).is_set:
        names = ", ".join(platform.text() for platform in platforms.items()) or "no platform"
        subject.add(Grant.OPTIONAL, platforms.line, f"its sandbox, except on {names}")
    mode = permissions["defaultMode"].text()
    unasked = mode == "bypassPermissions" or any(
        fact.kind is Grant.TOOL and re.fullmatch(r"Bash(\([\s:*]*\))?", fact.value)
        for fact in subject.facts
    )
    if may_escape and unasked:
        subject.add(Grant.SANDBOX_OFF, escape.line, "any command may leave it, and nobody is asked")
    elif may_escape and mode == "auto":
        subject.add(Grant.UNSANDBOXED, escape.line, "whatever a model approves")
    elif may_escape:
        subject.add(Grant.ASKED_ESCAPE, escape.line)


def _is_everything(pattern: str) -> bool:
    return "*" in pattern and not pattern.strip(" :*")


def _permissions(subject: Subject, permissions: Node) -> None:
    mode = permissions["defaultMode"]
    if mode.choice(*_MODES) == "bypassPermissions":
        subject.add(Grant.NO_APPROVAL, mode.line, "every tool")
    elif mode.text() in ("acceptEdits", "auto"):
        subject.add(Grant.TOOL, mode.line, f"what the mode {mode.text()} approves")
    for key in ("disableBypassPermissionsMode", "disableAutoMode"):
        if permissions[key].text() == "disable":
            subject.add(Guard.BLOCKS, permissions[key].line, f"a mode, with {key}")
    for folder in permissions["additionalDirectories"].items():
        agents.allow_path(subject, folder.line, folder.text(), writable=True)
    for rule in permissions["allow"].items():
        _allowed(subject, rule)
    for rule in permissions["ask"].items():
        subject.add(Guard.BLOCKS, rule.line, f"{common.shown(subject, rule)} until approved")
    for rule in permissions["deny"].items():
        tool, path = _parts(rule)
        if tool == "Read" and path:
            agents.hide_path(subject, rule.line, _rule_path(path))
        else:
            subject.add(Guard.BLOCKS, rule.line, common.shown(subject, rule))


def _allowed(subject: Subject, rule: Node) -> None:
    """Rules for files and hosts widen the sandbox too."""
    subject.add(Grant.TOOL, rule.line, common.shown(subject, rule))
    tool, argument = _parts(rule)
    if tool == "WebFetch":
        agents.allow_host(subject, rule.line, argument.removeprefix("domain:") or "*")
    elif tool in _EDITS and argument in ("", "*"):
        subject.add(Grant.NO_APPROVAL, rule.line, f"{tool} on any path")
    elif argument and tool in ("Read", *_EDITS):
        agents.allow_path(subject, rule.line, _rule_path(argument), writable=tool != "Read")


def _parts(rule: Node) -> tuple[str, str]:
    match = _RULE.fullmatch(rule.text().strip())
    return (match[1], match[2] or "") if match else ("", "")


def _rule_path(path: str) -> str:
    """In a rule, `//` starts an absolute path, and `/` one in the project."""
    return f".{path}" if re.match("/(?!/)", path) else path


def _on_the_host(subject: Subject, root: Node) -> None:
    if not root["disableAllHooks"].flag():
        agents.hooks(subject, root["hooks"])
    for key in _HELPERS:
        common.hook(subject, root[key])
    for key in _COMMAND_TABLES:
        common.hook(subject, root[key]["command"])
    if (servers := root["enableAllProjectMcpServers"]).flag():
        subject.add(Grant.HOOK, servers.line, "every server of .mcp.json")
    for server in root["enabledMcpjsonServers"].items():
        subject.add(Grant.HOOK, server.line, f"the server {server.text()} of .mcp.json")
    for name, plugin in root["enabledPlugins"].entries().items():
        if plugin.value:
            subject.add(Grant.HOOK, plugin.line, f"any hooks and servers of the plugin {name}")
