"""Turns the arguments of `docker run` into the Compose service that means the same.

A variable is written as in Compose, `${NAME}`, and a plain dollar sign as `$$`.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fumehood.policies.audit.model import Grant, Subject
from fumehood.policies.audit.readers import engine
from fumehood.policies.audit.tree import Node

_SHORT = {
    "a": "attach", "c": "cpu-shares", "d": "detach", "e": "env", "h": "hostname",
    "i": "interactive", "l": "label", "m": "memory", "p": "publish", "P": "publish-all",
    "q": "quiet", "t": "tty", "u": "user", "v": "volume", "w": "workdir",
}  # fmt: skip
# An option -> its key in Compose.
_SWITCHES = {
    "privileged": "privileged",
    "read-only": "read_only",
    "use-api-socket": "use_api_socket",
}
_SINGLE = {
    "cgroup-parent": "cgroup_parent", "cgroupns": "cgroup", "cpu-period": "cpu_period",
    "cpu-quota": "cpu_quota", "cpu-shares": "cpu_shares", "cpus": "cpus",
    "entrypoint": "entrypoint", "gpus": "gpus", "ipc": "ipc", "memory": "mem_limit",
    "name": "container_name", "pid": "pid", "pids-limit": "pids_limit", "restart": "restart",
    "runtime": "runtime", "user": "user", "userns": "userns_mode", "uts": "uts",
}  # fmt: skip
_REPEATED = {
    "cap-add": "cap_add", "cap-drop": "cap_drop", "device": "devices",
    "device-cgroup-rule": "device_cgroup_rules", "env": "environment", "publish": "ports",
    "security-opt": "security_opt", "sysctl": "sysctls", "volumes-from": "volumes_from",
}  # fmt: skip
# The options that no rule is about. The last of each set are Podman's.
_OTHER_SWITCHES = {
    "detach", "disable-content-trust", "help", "init", "interactive", "no-healthcheck",
    "oom-kill-disable", "publish-all", "quiet", "rm", "sig-proxy", "tty",
    "no-hosts", "read-only-tmpfs", "replace", "rmi", "tls-verify",
}  # fmt: skip
_OTHER_VALUED = re.compile(
    r"add-host|annotation|attach|blkio-weight(-device)?|cidfile|cpu-(count|percent)|cpuset-\w+"
    r"|cpu-rt-\w+|detach-keys|device-(read|write)-\w+|dns(-opt|-option|-search)?|domainname"
    r"|env-file|expose|group-add|health-[\w-]+|hostname|io-max\w+|ip6?|isolation|kernel-memory"
    r"|label(-file)?|link(-local-ip)?|log-(driver|opt)|mac-address|memory-[\w-]+|mount"
    r"|net(work)?(-alias)?|oom-score-adj|platform|pull|shm-size|stop-(signal|timeout)|storage-opt"
    r"|tmpfs|ulimit|volume(-driver)?|workdir"
    r"|arch|os|secret|timeout|tz|umask|[ug]idmap"
)
_IMAGE = re.compile(r"(?:\$\{[^}]*\}|[A-Za-z0-9])(?:\$\{[^}]*\}|[\w.:/@+-])*+")
_NAMES_AN_IMAGE = re.compile(r"(?i)image|img|repo|registry|[{_]tag|\}.*[/:]")
_NAMES_OPTIONS = re.compile(r"(?i)opt(ion)?s|flags|args")
_VARIABLE = re.compile(r"\$\{[^}]*\}")
_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")


def service_of(subject: Subject, at: Node, arguments: Sequence[Node]) -> Node:
    """The service for these arguments. Those that are not understood are undecided."""
    keys: dict[str, Node] = {}
    pending = list(reversed(arguments))
    while pending:
        word = pending.pop()
        text = word.text()
        if text == "--":
            continue
        if text.startswith("-"):
            for name, value in _options(subject, word, pending):
                _set(keys, name, replace(value, path=f"--{name}"))
        elif text.startswith("${") and not _is_image(text, pending[-1:]):
            subject.add(Grant.UNDECIDED, word.line, f"takes options or its image from {text}")
        elif _IMAGE.fullmatch(text):
            keys |= {"image": word, "command": Node(pending[::-1], word.line)}
            break
        else:  # the text is left out, since it may be a secret
            subject.add(Grant.UNDECIDED, word.line, "has a word that is no option and no image")
    keys.setdefault("network_mode", Node("default", at.line))
    return Node(keys, at.line)


def _is_image(variable: str, following: Sequence[Node]) -> bool:
    """Whether a word that starts with a variable is the image, and no further options."""
    after = "".join(word.text() for word in following).partition("=")[0]
    audited = (*_SWITCHES, *_SINGLE, *_REPEATED, "mount", "net", "network", "volume")
    goes_on = after in ("-v", *(f"--{name}" for name in audited))
    return bool(_NAMES_AN_IMAGE.search(variable)) and not (
        goes_on or _NAMES_OPTIONS.search(variable)
    )


def _options(subject: Subject, word: Node, pending: list[Node]) -> Iterator[tuple[str, Node]]:
    """The options in one word, with their values. A value may be the next of `pending`."""
    text = word.text()
    while text:
        if text.startswith("--"):
            written, equals, attached = text.partition("=")
            name, text = written[2:], ""
        else:  # several short options may share a dash, and the last may hold its value
            written, attached = text[:2], text[2:].removeprefix("=")
            name, equals = _SHORT.get(written[1:], ""), text[2:3] if text[2:3] == "=" else ""
            text = f"-{attached}" if attached and not equals else ""
        if name in _SWITCHES or name in _OTHER_SWITCHES:
            yield name, replace(word, value=attached if equals else "true")
        elif name in _SINGLE or name in _REPEATED or _OTHER_VALUED.fullmatch(name):
            if equals or attached:
                yield name, replace(word, value=attached)
            elif pending:
                yield name, pending.pop()
            else:
                subject.add(Grant.UNDECIDED, word.line, f"has {written} with no value")
            return
        else:
            option = written.split()[0] if written.strip() == written else written
            why = "has the unknown option" if " " not in written else "has a space in the option"
            subject.add(Grant.UNDECIDED, word.line, f"{why} {option}")
            return


def _set(keys: dict[str, Node], name: str, value: Node) -> None:
    def append(key: str, item: Node) -> None:
        keys.setdefault(key, Node([], item.line)).value.append(item)

    if name in _SWITCHES:
        keys[_SWITCHES[name]] = _switch(value)
    elif name in _SINGLE:
        keys[_SINGLE[name]] = value
    elif name == "publish" and "=" in value.text():
        append("ports", _mapping(value, published=_fields(value).get("published", "")))
    elif name in _REPEATED:
        append(_REPEATED[name], value)
    elif name in ("volume", "mount"):
        append("volumes", _volume(value) if name == "volume" else mount(value))
    elif name in ("net", "network"):
        long_form = _fields(value).get("name", "") if "name=" in value.text() else ""
        if keys.get("network_mode", Node("", 0)).value != "host":  # it may be given many times
            keys["network_mode"] = replace(value, value=long_form or value.text())
    elif name == "publish-all" and _switch(value).value is not False:
        append("ports", replace(value, value="0"))
    elif name == "health-cmd":
        keys["healthcheck"] = _mapping(value, test=value.text())


def _switch(value: Node) -> Node:
    text = value.text().lower()
    return replace(value, value=text in _TRUE) if text in (*_TRUE, *_FALSE) else value


def _volume(node: Node) -> Node:
    """Read SOURCE:TARGET:OPTIONS. The target is dropped, so that a variable in it is no doubt."""
    variables = _VARIABLE.findall(node.text())
    source, writable, shared = engine.split_bind(_VARIABLE.sub("\0", node.text()))
    if not source and variables:  # the variable may hold all three parts
        return node
    for variable in variables:
        source = source.replace("\0", variable, 1)
    return _long_volume(node, source, not writable, "shared" if shared else "")


def mount(node: Node) -> Node:
    """Read the value of --mount."""
    fields = _fields(node)
    source = fields.get("source") or fields.get("src", "")
    kind = fields.get("type", "volume").strip().lower()
    if "$" in kind or any("$" in key for key in fields):
        return node  # Compose's reader reports the variable
    if replace(node, value=kind).choice(*engine.MOUNT_TYPES) not in engine.BIND_TYPES:
        source = fields.get("device", "")  # a volume that the local driver binds
    elif source and not engine.is_path(source) and not source.startswith("$"):
        source = f"./{source}"
    read_only = fields.get("readonly", fields.get("ro", "false")).lower() in ("", *_TRUE)
    return _long_volume(node, source, read_only, fields.get("bind-propagation", ""))


def _fields(node: Node) -> dict[str, str]:
    try:
        fields = next(csv.reader([node.text()], skipinitialspace=True), [])
    except csv.Error:
        raise node.fault("must be a list of key=value, on one line") from None
    pairs = (field.strip().removeprefix("volume-opt=").partition("=") for field in fields)
    # A driver's own `type` option is not the mount's.
    own = (not field.strip().startswith("volume-opt=type=") for field in fields)
    return {key.lower(): value for (key, _, value), kept in zip(pairs, own, strict=True) if kept}


def _long_volume(at: Node, source: str, read_only: bool, propagation: str) -> Node:
    volume = _mapping(at, source=source, read_only=read_only)
    volume.value["bind"] = _mapping(at, propagation=propagation)
    return volume


def _mapping(at: Node, **values: Any) -> Node:
    return replace(at, value={key: Node(value, at.line) for key, value in values.items()})
