"""Reads one service. Every key is carried out, refused by name, or noted as having no effect."""

import os
import re
import resource
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from fumehood.api.arguments import signal_number
from fumehood.building.planning import PLATFORM, is_this_platform
from fumehood.compose import mount_keys, network_keys, values
from fumehood.compose.model import Condition
from fumehood.compose.source import Fields, Source, merged
from fumehood.compose.variables import parse_env
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.compile import CAPABILITIES
from fumehood.policies.declared import ResourceLimit
from fumehood.policies.document import suggest
from fumehood.policies.mounts import in_memory_bytes
from fumehood.policies.spec import Limits
from fumehood.policies.units import format_size
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.reference import Reference

MAX_GRACE_SECONDS = 3600

Reader = Callable[[Node, Source], Fields]

_ULIMITS = ("core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "stack", "as")
_BUILD_KEYS = (
    "context",
    "dockerfile",
    "dockerfile_inline",
    "args",
    "target",
    "no_cache",
    "secrets",
)
_IDLE_BUILD_KEYS = ("cache_from", "cache_to", "labels", "tags", "pull", "shm_size", "network")
_HEALTH_TIMES = {"interval": "Interval", "timeout": "Timeout", "start_period": "StartPeriod"}
_HEALTH_TIMES |= {"start_interval": "StartInterval"}
_IDLE_KEYS = (
    *("labels", "annotations", "logging", "attach", "develop", "domainname", "mac_address"),
    *("mem_reservation", "memswap_limit", "mem_swappiness", "cpu_shares", "oom_score_adj"),
)
_REFUSED_KEYS = (
    *("privileged", "devices", "device_cgroup_rules", "gpus", "pid", "uts", "userns_mode"),
    *("cgroup", "cgroup_parent", "sysctls", "volumes_from", "oom_kill_disable", "use_api_socket"),
)


def read_service(node: Node, source: Source) -> Fields:
    """What is refused is in `refusals`, by key, so that a later file can replace that key."""
    parts: list[Fields] = []
    for key, each in node.entries().items():
        try:
            if reader := _READERS.get(key):
                parts.append(reader(each, source))
                replaces = not isinstance(each.value, dict | list)
                parts += [{"refusals": {key: None}}] * replaces
            elif not key.startswith("x-"):
                raise each.fault(f"is not supported. {suggest(key, tuple(_READERS))}")
        except UnreadableError as error:
            parts.append({"refusals": {key: f"{source.name}, {error}"}})
        except (ValueError, ImageError) as error:
            parts.append({"refusals": {key: source.at(each, f"is refused: {error}")}})
    return merged(*parts)


def _field(name: str, read: Callable[[Node], Any]) -> Reader:
    return lambda node, _: {name: read(node)}


def _idle(effect: str) -> Reader:
    return lambda node, source: source.notice(node, effect)


def _refused(node: Node, _: Source) -> Fields:
    if node.value in (None, False, "false", "", "private", [], {}):
        return {}
    raise node.fault("is refused: no policy gives a sandbox that; take it out")


def _image(node: Node, _: Source) -> Fields:
    """In full, so that it cannot name a path of the host."""
    text = node.scalar()
    try:
        return {"image": str(Reference.parse(text)) if text else None}
    except ImageError:
        raise node.fault(f"is {text!r:.80}; write [REGISTRY/]name[:TAG]") from None


def _build(node: Node, source: Source) -> Fields:
    if not isinstance(node.value, dict):
        node = Node({"context": node.required()}, node.line, path=node.path)
    values.only(node, (*_BUILD_KEYS, *_IDLE_BUILD_KEYS))
    recipe: Fields = {"folder": source.folder}
    if context := node["context"].scalar():
        if re.match(r"\w+://|git@", context):
            raise node.fault("has a URL as its context; fetch it, and name the folder")
        recipe["context"] = source.path_of(context)
    for key, name in (("dockerfile",) * 2, ("dockerfile_inline", "inline"), ("target",) * 2):
        recipe |= {name: node[key].scalar()} if node[key].is_set else {}
    recipe["arguments"] = _given(values.pairs(node["args"]), source)
    recipe["secrets"] = values.texts(node["secrets"])
    recipe |= {"no_cache": values.flag(node["no_cache"])} if node["no_cache"].is_set else {}
    idle = (node[key] for key in _IDLE_BUILD_KEYS if node[key].is_set)
    return merged({"build": recipe}, *(source.notice(each, "has no effect") for each in idle))


def _given(pairs: dict[str, str | None], source: Source) -> dict[str, str]:
    """A name with no value takes the project's variable, and never the caller's own."""
    found = {name: source.variables.get(name) if v is None else v for name, v in pairs.items()}
    return {name: value for name, value in found.items() if value is not None}


def _env_files(node: Node, source: Source) -> Fields:
    found: dict[str, str] = {}
    for each in values.one_or_more(node):
        is_long = isinstance(each.value, dict)
        path = source.path(values.only(each, ("path", "required"))["path"] if is_long else each)
        is_needed = not is_long or values.flag(each["required"], True)
        if is_needed or os.path.exists(source.bounds.readable(path)):
            text = source.bounds.text_of(path)
            found |= parse_env(os.path.normpath(path), text, {**found, **source.variables})
    return {"from_files": found}


def _user(node: Node, source: Source) -> Fields:
    if node.scalar() and source.policy.user != "image":
        raise node.fault('needs a policy with user = "image", such as container')
    return {"user": node.scalar() or None}


def _working_dir(node: Node) -> str | None:
    if node.scalar() and not node.scalar().startswith("/"):
        raise node.fault("must be an absolute path")
    return node.scalar() or None


def _depends_on(node: Node, _: Source) -> Fields:
    if isinstance(node.value, list):
        return {"depends_on": dict.fromkeys(values.texts(node), "service_started")}
    conditions, optional = {}, []
    for name, each in node.entries().items():
        condition = values.only(each, ("condition", "required", "restart"))["condition"]
        conditions[name] = values.one_of(condition, get_args(Condition), "service_started")
        optional += [name] * (not values.flag(each["required"], True))
    return {"depends_on": conditions, "optional": optional}


def _healthcheck(node: Node, _: Source) -> Fields:
    test = values.only(node, ("test", "retries", "disable", *_HEALTH_TIMES))["test"]
    check: Fields = {
        name: values.duration(node[key]) for key, name in _HEALTH_TIMES.items() if node[key].is_set
    }
    check |= {"Retries": values.whole(node["retries"])} if node["retries"].is_set else {}
    if test.is_set:
        words = values.texts(test) if isinstance(test.value, list) else ["CMD-SHELL", test.scalar()]
        if words != ["NONE"] and not (words[1:] and words[0] in ("CMD", "CMD-SHELL")):
            raise test.fault("must be text, or a list that starts with CMD or CMD-SHELL")
        check["Test"] = tuple(words)
    return {"healthcheck": check | ({"Test": ("NONE",)} if values.flag(node["disable"]) else {})}


def _grace_period(node: Node) -> float:
    if (seconds := values.duration(node) / 1e9) > MAX_GRACE_SECONDS:
        raise node.fault(f"is over {MAX_GRACE_SECONDS} seconds; shorten it")
    return seconds


def _restart(node: Node, _: Source) -> Fields:
    text = node.scalar()
    if found := re.fullmatch("on-failure(?::([0-9]{1,9}))?", text):
        return {"restarts": ("on-failure", int(found[1] or 0) or None)}
    when = values.one_of(node, ("no", "false", "always", "unless-stopped", "on-failure"), "no")
    return {"restarts": None if when in ("no", "false") else ("always", None)}


def _limit(name: str, read: Callable[[Node], float], node: Node, source: Source) -> Fields:
    """A file can lower a limit of the policy, and cannot raise one."""
    if node.scalar() in ("", "0", "-1") or not (wanted := read(node)):
        return {}
    if (most := getattr(source.policy.limits, name)) is None or wanted <= most:
        return {"limits": {name: wanted}}
    shown = format_size(most) if name == "memory" else f"{most:g}"
    effect = f"is lowered to {shown}, the policy's limits.{name}"
    return {"limits": {name: most}, **source.notice(node, effect)}


_memory = partial(_limit, "memory", values.size)
_cpus = partial(_limit, "cpus", values.fraction)
_processes = partial(_limit, "processes", lambda node: abs(values.whole(node)))


def _deploy(node: Node, source: Source) -> Fields:
    values.only(node, ("resources", "replicas", "restart_policy"))
    resources = values.only(node["resources"], ("limits", "reservations"))
    limits = values.only(resources["limits"], ("cpus", "memory", "pids"))
    if (reserved := resources["reservations"])["devices"].value:
        raise reserved["devices"].fault("is refused: no policy gives a sandbox a GPU or a device")
    parts = [_memory(limits["memory"], source), _cpus(limits["cpus"], source)]
    parts += [_processes(limits["pids"], source), _one(node["replicas"], source)]
    parts += [source.notice(reserved, "has no effect")] * reserved.is_set
    if (restart := node["restart_policy"]).is_set:
        condition = values.only(restart, ("condition", "max_attempts"))["condition"]
        when = values.one_of(condition, ("none", "on-failure", "any"), "any").replace(
            "any", "always"
        )
        most = values.whole(restart["max_attempts"]) if restart["max_attempts"].is_set else None
        parts.append({"restarts": None if when == "none" else (when, most)})
    return merged(*parts)


def _one(node: Node, _: Source) -> Fields:
    if node.is_set and values.whole(node) != 1:
        raise node.fault("must be 1; write a service for each copy")
    return {}


def _shm_size(node: Node, source: Source) -> Fields:
    limits = source.policy.limits
    most = in_memory_bytes(Limits(limits.memory, limits.cpus, limits.processes, limits.scratch))
    wanted = values.size(node)
    if most is None or wanted <= most:
        return {}
    return source.notice(node, f"is lowered to {format_size(most)}, by the policy's limits")


def _ulimits(node: Node, _: Source) -> Fields:
    found = {}
    for name, each in values.only(node, _ULIMITS).entries().items():
        both = (each["soft"], each["hard"]) if isinstance(each.value, dict) else (each, each)
        soft, hard = (max(values.whole(side), -1) for side in both)
        found[name] = ResourceLimit(getattr(resource, f"RLIMIT_{name.upper()}"), soft, hard)
    return {"ulimits": found}


def _capabilities(node: Node, source: Source) -> list[str]:
    names = [f"CAP_{text.upper().removeprefix('CAP_')}" for text in values.texts(node)]
    return [*CAPABILITIES[source.policy.user], *names] if "CAP_ALL" in names else names


def _cap_add(node: Node, source: Source) -> Fields:
    names = _capabilities(node, source)
    if lacking := [name for name in names if name not in CAPABILITIES[source.policy.user]]:
        raise node.fault(f"is refused: the policy does not give {', '.join(lacking):.120}")
    return {"cap_add": names}


def _security_opt(node: Node, _: Source) -> Fields:
    for each in node.items():
        if not re.fullmatch("no-new-privileges([:=]true)?", text := each.scalar()):
            raise each.fault(f"is refused: no policy allows {text!r:.60}; take it out")
    return {"no_new_privileges": bool(node.value)}


def _platform(node: Node, _: Source) -> Fields:
    if not is_this_platform(node.scalar()):
        raise node.fault(f"is {node.scalar()!r:.40}, and this machine is {PLATFORM}")
    return {}


def _runtime(node: Node, source: Source) -> Fields:
    if node.scalar() not in ("runc", "crun"):
        raise node.fault(f"is refused: {node.scalar()!r:.40} is not the file's to choose")
    return source.notice(node, "has no effect: the config chooses the runtime")


def _pull_policy(node: Node, source: Source) -> Fields:
    if node.scalar() in ("missing", "if_not_present", "build"):
        return {}
    return source.notice(node, "has no effect: an image is pulled only if it is not stored")


_READERS: dict[str, Reader] = {
    **dict.fromkeys(_IDLE_KEYS, _idle("has no effect")),
    **dict.fromkeys(("dns", "dns_opt", "dns_search"), _idle("has no effect: fumehood answers")),
    **dict.fromkeys((*_REFUSED_KEYS, "ipc", "group_add"), _refused),
    **{key: _field(key, values.flag) for key in ("read_only", "tty", "stdin_open")},
    **{key: _field(key, values.words) for key in ("command", "entrypoint")},
    **{key: partial(mount_keys.files, key) for key in ("secrets", "configs")},
    "image": _image,
    "build": _build,
    "environment": lambda node, source: {"environment": _given(values.pairs(node), source)},
    "env_file": _env_files,
    "user": _user,
    "working_dir": _field("working_dir", _working_dir),
    "hostname": _field("hostname", network_keys.host_name),
    "container_name": _field("container_name", lambda node: node.scalar().lower() or None),
    "volumes": mount_keys.volumes,
    "tmpfs": mount_keys.tmpfs,
    "networks": network_keys.networks,
    "network_mode": network_keys.network_mode,
    "links": network_keys.links,
    "extra_hosts": network_keys.extra_hosts,
    "ports": network_keys.ports,
    "expose": network_keys.expose,
    "depends_on": _depends_on,
    "healthcheck": _healthcheck,
    "restart": _restart,
    "stop_signal": _field("stop_signal", lambda node: signal_number(node.scalar())),
    "stop_grace_period": _field("stop_grace_period", _grace_period),
    "mem_limit": _memory,
    "cpus": _cpus,
    "pids_limit": _processes,
    "deploy": _deploy,
    "scale": _one,
    "shm_size": _shm_size,
    "ulimits": _ulimits,
    "cap_add": _cap_add,
    "cap_drop": lambda node, source: {"cap_drop": _capabilities(node, source)},
    "security_opt": _security_opt,
    "platform": _platform,
    "runtime": _runtime,
    "pull_policy": _pull_policy,
    "profiles": _field("profiles", values.texts),
    "x-default": _field("is_default", values.flag),
    "init": _field("init", values.flag),  # every sandbox has one
    "extends": lambda *_: {},  # it is followed before the service is read
}
