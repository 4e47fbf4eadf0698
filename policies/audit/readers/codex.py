"""Reads Codex's config.toml: its sandbox, its profiles, and what it runs on the host."""

import os
from collections.abc import Iterator
from dataclasses import replace

from fumehood.policies.audit.model import Grant, Guard, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.parse import parse_toml
from fumehood.policies.audit.readers import agents, common
from fumehood.policies.audit.tree import Node, merged

KEYS = {
    "approval_policy", "approvals_reviewer", "default_permissions", "sandbox_mode",
    "sandbox_workspace_write", "shell_environment_policy",
}  # fmt: skip
MAX_EXTENDS = 16

_OFF = "danger-full-access"
_BUILT_IN = {":read-only": "read-only", ":workspace": "workspace-write", f":{_OFF}": _OFF}
_WRITE_KEYS = ("writable_roots", "network_access", "exclude_slash_tmp", "exclude_tmpdir_env_var")
_NETWORK_KEYS = (
    "allow_local_binding", "allow_upstream_proxy", "dangerously_allow_all_unix_sockets",
    "dangerously_allow_non_loopback_proxy", "domains", "enable_socks5", "enable_socks5_udp",
    "enabled", "mitm", "mode", "proxy_url", "socks_url", "unix_sockets",
)  # fmt: skip
_SPECIAL_PATHS = {
    ":root": "/", ":workspace_roots": ".", ":project_roots": ".", ":cwd": ".", ":tmpdir": "/tmp",
    ":slash_tmp": "/tmp",
}  # fmt: skip


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    """Each profile is a subject of its own, since a flag can select it."""
    subject = origin.subject("Codex", root)
    _on_the_host(subject, root)
    selected = root["profiles"].entries().get(root["profile"].text())
    _sandbox(subject, merged(root, selected, join_lists=False) if selected else root)
    others = []
    for part, layer in _layers(origin, subject, root):
        if not {*KEYS, "features"}.isdisjoint(layer.entries()):
            origin.count(layer, root)
            other = origin.subject("Codex", layer, part)
            _sandbox(other, merged(root, layer, join_lists=False))
            others.append(other)
    for name, profile in root["permissions"].entries().items():
        if name != root["default_permissions"].text() or root["sandbox_mode"].is_set:
            origin.count(profile, root["permissions"])
            other = origin.subject("Codex", profile, f"permissions {name:.253}")
            _permissions(other, root, replace(profile, value=name))
            others.append(other)
    for other in others:  # what a profile merely inherits is reported once
        other.facts = [
            f for f in other.facts if isinstance(f.kind, Guard) or f not in subject.facts
        ]
    yield subject
    yield from others


def _layers(origin: Origin, subject: Subject, root: Node) -> Iterator[tuple[str, Node]]:
    for name, profile in root["profiles"].entries().items():
        yield f"profile {name:.253}", profile
    for name, role in root["agents"].entries().items():
        if isinstance(role.value, dict) and (file := role["config_file"]).is_set:
            path = os.path.join(os.path.dirname(origin.name), file.text())
            if layer := origin.follow(file, path, parse_toml):
                yield f"agent {name:.253}", layer
            else:
                subject.add(
                    Grant.UNDECIDED, file.line, f"uses {file.text()}, which is no file here"
                )


def _sandbox(subject: Subject, root: Node) -> None:
    mode, chosen = root["sandbox_mode"], root["default_permissions"]
    if chosen.is_set and not mode.is_set:
        _permissions(subject, root, chosen)
    else:
        # With no mode, Codex writes the workspace of any project that was trusted.
        name = mode.choice(*_BUILT_IN.values()) or "workspace-write"
        _mode(subject, mode.line, name)
        if name == "workspace-write":
            _workspace_write(subject, root)
        if name != _OFF:
            agents.read_host(subject, mode.line)
    if not any(fact.kind is Grant.SANDBOX_OFF for fact in subject.facts):
        _approvals(subject, root)
    _environment(subject, root["shell_environment_policy"])


def _mode(subject: Subject, line: int, name: str) -> None:
    if name == _OFF:
        subject.add(Grant.SANDBOX_OFF, line, f"the mode is {_OFF}")
    else:
        subject.add(Grant.READS_WORKSPACE if name == "read-only" else Grant.WRITES_WORKSPACE, line)


def _workspace_write(subject: Subject, root: Node) -> None:
    table = root["sandbox_workspace_write"]
    agents.only(subject, table, _WRITE_KEYS)
    for path in table["writable_roots"].items():
        agents.allow_path(subject, path.line, path.text(), writable=True)
    if table["network_access"].flag():
        _network(subject, root, table["network_access"].line, Node({}, table.line))


def _permissions(subject: Subject, root: Node, chosen: Node) -> None:
    """Read a permission profile, laid over those that it extends."""
    profile, name = Node({}, chosen.line), chosen
    for _ in range(MAX_EXTENDS):
        if not name.is_set or not (parent := root["permissions"][name.text()]).is_set:
            break
        profile, name = merged(parent, profile, join_lists=False), parent["extends"]
    if name.text() in _BUILT_IN:
        _mode(subject, name.line, _BUILT_IN[name.text()])
    elif name.is_set:
        subject.add(Grant.UNDECIDED, name.line, f"uses the unknown permissions {name.text()}")
    keys = ("description", "extends", "filesystem", "network", "workspace_roots")
    agents.only(subject, profile, keys)
    reads_all = _filesystem(subject, profile["filesystem"])
    if reads_all or name.text() in (":read-only", ":workspace"):
        agents.read_host(subject, reads_all or name.line)
    writable = any(fact.kind is Grant.WRITES_WORKSPACE for fact in subject.facts)
    for path, enabled in profile["workspace_roots"].entries().items():
        if enabled.flag():
            agents.allow_path(subject, enabled.line, path, writable=writable)
    if (enabled := profile["network"]["enabled"]).flag():
        _network(subject, root, enabled.line, profile["network"])


def _filesystem(subject: Subject, table: Node) -> int | None:
    """Record each path. Return the line that lets commands read the whole host, if one does."""
    reads_all = None
    for key, entry in table.entries().items():
        if key in ("glob_scan_max_depth", ":minimal"):  # the second is the system's own programs
            continue
        if key.startswith(":") and key not in _SPECIAL_PATHS:
            subject.add(Grant.UNDECIDED, entry.line, f"has the unknown path {key}")
            continue
        inside = entry.entries() if isinstance(entry.value, dict) else {".": entry}
        for below, node in inside.items():
            path = agents.path_of(os.path.join(_SPECIAL_PATHS.get(key, key), below))
            access = node.choice("read", "write", "deny", "none")
            if access in ("deny", "none"):
                agents.hide_path(subject, node.line, path)
            elif (path, access) == ("/", "read"):
                reads_all = node.line
            else:
                agents.allow_path(subject, node.line, path, writable=access == "write")
    return reads_all


def _network(subject: Subject, root: Node, line: int, own: Node) -> None:
    """The network is on. Rules for domains hold only while the proxy is on too."""
    proxy = root["features"]["network_proxy"]
    is_table = isinstance(proxy.value, dict)
    rules = merged(proxy, own, join_lists=False) if is_table else own
    agents.only(subject, rules, _NETWORK_KEYS)
    if not (proxy["enabled"] if is_table else proxy).flag():
        subject.add(Grant.HOST_NAMESPACE, line, "network")
    for domain, node in rules["domains"].entries().items():
        if node.choice("allow", "deny") == "allow":
            agents.allow_host(subject, node.line, domain)
        else:
            subject.add(Guard.BLOCKS, node.line, f"the host {domain}")
    for socket, node in rules["unix_sockets"].entries().items():
        if node.choice("allow", "deny", "none") == "allow":
            common.mount(subject, node.line, socket, writable=True)
    if (sockets := rules["dangerously_allow_all_unix_sockets"]).flag():
        subject.add(Grant.ANY_SOCKET, sockets.line)
    for key in ("allow_local_binding", "dangerously_allow_non_loopback_proxy"):
        if rules[key].flag():
            subject.add(Grant.EXCEPTION, rules[key].line, key)


def _approvals(subject: Subject, root: Node) -> None:
    """An approved command runs outside the sandbox, so "never" is the tightest policy."""
    policy, reviewer = root["approval_policy"], root["approvals_reviewer"]
    if isinstance(policy.value, dict):
        asks = policy["granular"]["sandbox_approval"].flag() is not False
    else:
        asks = policy.choice("untrusted", "on-failure", "on-request", "never") != "never"
    if asks and reviewer.choice("user", "auto_review", "guardian_subagent") not in ("", "user"):
        subject.add(Grant.UNSANDBOXED, reviewer.line, "whatever a model approves")
    elif asks:
        subject.add(Grant.ASKED_ESCAPE, policy.line)


def _environment(subject: Subject, policy: Node) -> None:
    filters = {"include": policy["include_only"].items(), "exclude": policy["exclude"].items()}
    for key, node in policy["filters"].entries().items():
        filters[node.required().choice(*filters)].append(replace(node, value=key))
    for pattern in filters["exclude"]:
        subject.add(Guard.BLOCKS, pattern.line, f"the variables {pattern.text()}")
    excluded = {pattern.text().upper() for pattern in filters["exclude"]}
    # Codex's own excludes are these three, and they are off unless the file turns them on.
    is_filtered = excluded >= {"*KEY*", "*SECRET*", "*TOKEN*"} or "*" in excluded
    is_filtered |= policy["ignore_default_excludes"].flag() is False
    if policy["inherit"].choice("all", "core", "none") in ("", "all"):
        for pattern in filters["include"] or [replace(policy["inherit"], value="*")]:
            name = "* but keys, secrets and tokens" if is_filtered else pattern.text().upper()
            subject.add(Grant.PASSES, pattern.line, name)
    for name, value in policy["set"].entries().items():
        common.variable(subject, value.line, name, value.scalar())


def _on_the_host(subject: Subject, root: Node) -> None:
    common.hook(subject, root["notify"])
    agents.hooks(subject, root["hooks"])
    for server in root["mcp_servers"].entries().values():
        if server["enabled"].flag() is not False:
            common.hook(subject, server["command"], server["args"])
    for table in (
        *root["mcp_servers"].entries().values(),
        *root["model_providers"].entries().values(),
    ):
        values = table.entries() | table["env"].entries() | table["http_headers"].entries()
        for name, value in values.items():
            if isinstance(value.value, str) and name not in ("command", "env_key"):
                common.variable(subject, value.line, name, value.text())
