"""Reads the keys that put files into a service: volumes, tmpfs, secrets and configs."""

import os
import posixpath
from typing import NamedTuple

from fumehood.building.run_mounts import secret_text
from fumehood.compose import values
from fumehood.compose.bounds import bytes_of
from fumehood.compose.model import Mount, VolumeUse
from fumehood.compose.source import Fields, Source, merged
from fumehood.policies.audit.tree import Node
from fumehood.policies.declared import HostPath, MemoryFile, MemoryFolder
from fumehood.policies.mounts import is_reserved
from fumehood.policies.units import parse_docker_size

# They choose SELinux labels, caching on macOS, or what a private mount has anyway.
_IDLE_OPTIONS = {"z", "Z", "cached", "delegated", "consistent", "rprivate", "private"}
_LONG_KEYS = ("type", "source", "target", "read_only", "bind", "volume", "tmpfs", "consistency")


class FileUse(NamedTuple):
    """A secret or a config, whose text is looked up once all files are read."""

    kind: str
    name: str
    file: MemoryFile


def volumes(node: Node, source: Source) -> Fields:
    read = (
        _long(each, source) if _is_long(each) else _short(each, source) for each in node.items()
    )
    return merged(*read)


def _is_long(node: Node) -> bool:
    return isinstance(node.value, dict)


def _short(node: Node, source: Source) -> Fields:
    text = node.scalar()
    origin, target, options, *more = (*text.split(":"), "") if ":" in text else ("", text, "")
    if any(more) or (":" in text and not origin):
        raise node.fault(f"is {text!r:.80}; write SOURCE:TARGET or SOURCE:TARGET:ro")
    given = set(filter(None, options.split(",")))
    if unknown := given - {"ro", "rw", "nocopy", *_IDLE_OPTIONS}:
        raise node.fault(f"has the option {min(unknown)!r:.40}, which is not supported")
    target, writable = _target(node, target), "ro" not in given
    mount: Mount = VolumeUse(target, origin or None, writable, "nocopy" not in given)
    if origin.startswith((".", "/", "~")):
        mount = _host_path(node, source, origin, target, writable)
    idle = given & _IDLE_OPTIONS
    notice = source.notice(node, f"has {', '.join(sorted(idle))}, with no effect") if idle else {}
    return {"mounts": {target: mount}, **notice}


def _long(node: Node, source: Source) -> Fields:
    kind = values.one_of(
        values.only(node, _LONG_KEYS)["type"], ("bind", "volume", "tmpfs"), "volume"
    )
    target, writable = _target(node, node["target"].text()), not values.flag(node["read_only"])
    bind = values.only(node["bind"], ("create_host_path", "selinux"))
    mount: Mount
    if kind == "bind":
        mount = _host_path(node, source, node["source"].required().text(), target, writable)
        if not (os.path.exists(mount.source) or values.flag(bind["create_host_path"])):
            raise node.fault(f"names {mount.source:.200}, which is not there; make it")
    elif kind == "volume":
        is_seeded = not values.flag(values.only(node["volume"], ("nocopy",))["nocopy"])
        mount = VolumeUse(target, node["source"].text() or None, writable, is_seeded)
    else:
        options = values.only(node["tmpfs"], ("size", "mode")).entries()
        mount = _memory_folder(target, {key: each.scalar() for key, each in options.items()})
    idle = (each for each in (node["consistency"], bind["selinux"]) if each.is_set)
    return merged({"mounts": {target: mount}}, *(source.notice(n, "has no effect") for n in idle))


def _host_path(node: Node, source: Source, origin: str, target: str, writable: bool) -> HostPath:
    check = source.bounds.writable if writable else source.bounds.readable
    try:
        return HostPath(target, check(source.path_of(origin)), writable)
    except ValueError as error:
        raise node.fault(f"is refused: {error}") from None


def _target(node: Node, text: str) -> str:
    target = "/" + posixpath.normpath(text).lstrip("/")
    if not text.startswith("/") or is_reserved(target):
        raise node.fault(f"cannot be mounted at {text!r:.80}; name an absolute path of its own")
    return target


def _memory_folder(target: str, options: dict[str, str]) -> MemoryFolder:
    size = parse_docker_size(options["size"]) if "size" in options else None
    return MemoryFolder(target, size, values.mode(options.get("mode", "1777")))


def tmpfs(node: Node, source: Source) -> Fields:
    parts: list[Fields] = []
    for each in values.one_or_more(node):
        path, _, text = each.scalar().partition(":")
        options = {
            key: value for key, _, value in (o.partition("=") for o in text.split(",")) if key
        }
        target = _target(each, path)
        parts.append({"mounts": {target: _memory_folder(target, options)}})
        if idle := sorted(options.keys() - {"size", "mode", "rw", "exec", "nosuid", "nodev"}):
            parts.append(source.notice(each, f"has {', '.join(idle):.80}, with no effect"))
    return merged(*parts)


def files(kind: str, node: Node, _: Source) -> Fields:
    """`kind` is secrets or configs."""
    uses = {}
    for each in node.items():
        long = values.long_form(each, "source")
        name = values.only(long, ("source", "target", "uid", "gid", "mode"))["source"].text()
        folder = "/run/secrets" if kind == "secrets" else "/"
        target = _target(each, posixpath.join(folder, long["target"].text() or name))
        owner = (abs(values.whole(long[key])) if long[key].is_set else 0 for key in ("uid", "gid"))
        mode = values.mode(long["mode"].scalar() or "444")
        uses[target] = FileUse(kind, name, MemoryFile(target, "", mode, *owner))
    return {"mounts": uses}


def content(name: str, node: Node, source: Source) -> str:
    """The text of an entry under the top-level `secrets` or `configs`."""
    values.only(node, ("file", "environment", "content", "name"))
    if node["file"].is_set:
        return secret_text(name, bytes_of(source.bounds.readable(source.path(node["file"]))))
    if (variable := node["environment"].text()) and variable not in source.variables:
        raise node.fault(f"needs the variable {variable:.80}; set it in .env, or pass it")
    text = source.variables[variable] if variable else node["content"].required().text()
    return secret_text(name, text.encode(errors="surrogateescape"))
