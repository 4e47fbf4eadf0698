"""Reads a Compose file. What it takes from a variable is reported as undecided."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from fumehood.policies.audit import secrets
from fumehood.policies.audit.model import Grant, Limit, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.parse import parse_json
from fumehood.policies.audit.readers import common, compose_files, engine, seccomp
from fumehood.policies.audit.readers.interpolation import resolved
from fumehood.policies.audit.tree import Node
from fumehood.policies.values import MAX_PATH

_JUDGED = {
    *engine.KEYS, "configs", "cpus", "devices", "gpus", "mem_limit", "networks", "pids_limit",
    "ports", "restart", "secrets", "sysctls", "use_api_socket", "user", "volumes",
}  # fmt: skip
_OTHERS = {
    "annotations", "attach", "blkio_config", "build", "command", "container_name", "cpu_count",
    "cpu_percent", "cpu_rt_period", "cpu_rt_runtime", "cpuset", "credential_spec", "depends_on",
    "deploy", "develop", "dns", "dns_opt", "dns_search", "domainname", "entrypoint", "env_file",
    "environment", "expose", "external_links", "extra_hosts", "group_add", "healthcheck",
    "hostname", "image", "init", "isolation", "label_file", "labels", "links", "logging",
    "mac_address", "mem_reservation", "mem_swappiness", "memswap_limit", "models",
    "oom_kill_disable", "oom_score_adj", "platform", "post_start", "pre_stop", "profiles",
    "pull_policy", "scale", "shm_size", "stdin_open", "stop_grace_period", "stop_signal",
    "storage_opt", "tmpfs", "tty", "ulimits", "working_dir",
}  # fmt: skip
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(
    ("false", "no", "n", "off"), False
)
_API_SOCKET = "/var/run/docker.sock"


@dataclass(frozen=True)
class Declared:
    """The top-level definitions that services refer to by name."""

    # (section, name) -> host path of a volume, secret or config.
    paths: Mapping[tuple[str, str], str]
    host_networks: set[str]


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    project, folder = origin.subject("project", root), os.path.dirname(origin.name)
    if not root["include"].items():
        root["services"].required()
    whole = compose_files.Project(origin, project).whole(root, folder)
    declared = declared_in(project, whole)
    if project.facts:
        yield project
    yield from read_services(origin, whole["services"].entries(), folder, declared)


def read_services(
    origin: Origin, services: Mapping[str, Node], folder: str, declared: Declared
) -> Iterator[Subject]:
    for name, node in services.items():
        subject = origin.subject(f"service {name:.253}", node)
        read_service(origin, subject, node.required(), folder, declared)
        yield subject


def declared_in(project: Subject, root: Node) -> Declared:
    paths, host_networks = {}, set()
    for key in ("volumes", "secrets", "configs"):
        for name, node in root[key].entries().items():
            path = node["driver_opts"]["device"] if key == "volumes" else node["file"]
            text = resolved(project, path).text()
            is_path = text and (key != "volumes" or text[0] in "/.~")
            paths[key, name] = common.located(text, path.line) if is_path else ""
            if len(paths[key, name]) > MAX_PATH:
                raise path.fault(f"is over {MAX_PATH} characters; shorten it")
    for name, network in root["networks"].entries().items():
        external = network["external"]
        own = external["name"] if isinstance(external.value, dict) else network["name"]
        real = resolved(project, own).text() or (name if external.value else "")
        if "host" in (real, resolved(project, network["driver"]).text()):
            host_networks.add(name)
    return Declared(paths, host_networks)


def read_service(
    origin: Origin, subject: Subject, written: Node, folder: str, declared: Declared | None = None
) -> None:
    """Record what a service may do. A seccomp profile's path starts from `folder`."""
    declared = declared or Declared({}, set())
    written["image"].scalar()  # its type is checked even where it is built
    if not written["build"].is_set:
        common.image(subject, written["image"])
    common.command(subject, written["entrypoint"], written["command"])
    entries = written.entries()
    for key, node in entries.items():
        if key in _JUDGED:
            entries[key] = resolved(subject, node)
        elif key == "extends":
            subject.add(Grant.UNDECIDED, node.line, "extends a service that is not found")
        elif key not in _OTHERS and not key.startswith("x-"):
            subject.add(Grant.UNDECIDED, node.line, f"has {key}, which is not followed")
    service = replace(written, value=entries)
    settings = {key: service[key] for key in engine.KEYS}
    settings |= {key: _boolean(service[key]) for key in ("privileged", "read_only")}
    engine.read(subject, settings, service["user"])
    _profiles(origin, subject, service["security_opt"], folder)
    _build(subject, service["build"])
    _limits(subject, service, settings)
    _mounts(subject, service, declared)
    _network(subject, service, declared)
    _environment(subject, service["environment"])
    for name, node, _ in common.pairs(service["sysctls"]):
        subject.add(Grant.SYSCTL, node.line, name)
    for device in service["devices"].items():
        source = device["source"] if isinstance(device.value, dict) else device
        subject.add(Grant.DEVICE, device.line, source.text().partition(":")[0])
    for gpus in (service["gpus"], service["deploy"]["resources"]["reservations"]["devices"]):
        if gpus.value:
            subject.add(Grant.DEVICE, gpus.line, "gpu")
    for hook in (*service["post_start"].items(), *service["pre_stop"].items()):
        if _boolean(resolved(subject, hook["privileged"])).flag():
            subject.add(Grant.PRIVILEGED, hook["privileged"].line)
        common.command(subject, hook["command"])
    check = service["healthcheck"]
    disabled = _boolean(resolved(subject, check["disable"])).flag()
    engine.health(subject, Node(None, check.line) if disabled else check["test"])


def _boolean(node: Node) -> Node:
    """Read true or false, which Compose also accepts in quotes."""
    if isinstance(node.value, str):
        return replace(node, value=_BOOLEANS.get(node.value.lower(), node.value))
    return node


def _profiles(origin: Origin, subject: Subject, options: Node, folder: str) -> None:
    """Read each seccomp profile that is named by its path, since one may allow everything."""
    for option in options.items():
        named = re.fullmatch(r"seccomp[=:]\s*([^{].*)", option.text().strip(), re.S)
        if named and named[1] not in ("unconfined", "builtin"):
            path = os.path.join(folder, common.located(named[1], option.line))
            if profile := origin.follow(option, path, parse_json):
                seccomp.profile(subject, profile)
            else:
                subject.add(Grant.UNDECIDED, option.line, f"uses {named[1]}, which is no file here")


def _build(subject: Subject, build: Node) -> None:
    """A build runs containers too."""
    if not isinstance(build.value, dict):
        return
    entitled = {item.text() for item in resolved(subject, build["entitlements"]).items()}
    if _boolean(resolved(subject, build["privileged"])).flag() or "security.insecure" in entitled:
        subject.add(Grant.PRIVILEGED, build.line)
    if resolved(subject, build["network"]).text() == "host" or "network.host" in entitled:
        subject.add(Grant.HOST_NAMESPACE, build.line, "network")
    for name, node, value in common.pairs(build["args"]):
        common.variable(subject, node.line, name, value or "")


def _environment(subject: Subject, environment: Node) -> None:
    for name, node, value in common.pairs(environment):
        if value is None:
            subject.add(Grant.PASSES, node.line, name)
        elif copied := re.fullmatch(r"\$\{?(\w+)(:?[-?][^}]*)?\}?", value):
            # In NAME=${OTHER}, either name may reveal that the value is a secret.
            reported_name = copied[1] if secrets.may_name_secret(copied[1]) else name
            subject.add(Grant.PASSES, node.line, reported_name)
        common.variable(subject, node.line, name, value or "")


def _limits(subject: Subject, service: Node, settings: engine.Settings) -> None:
    limits = resolved(subject, service["deploy"]["resources"]["limits"])

    def either(key: str, deployed: str) -> tuple[int, float | None]:
        # Drop the "b" of "mb" and "gb": Docker counts those units in 1024s.
        nodes = [service[key], limits[deployed]]
        texts = [re.sub(r"(?i)(?<=[kmgt])b$", "", node.scalar()) or None for node in nodes]
        amounts = [common.amount(replace(n, value=t)) for n, t in zip(nodes, texts, strict=True)]
        return (nodes[1].line, amounts[1]) if amounts[1] else (nodes[0].line, amounts[0])

    subject.limit(Limit.MEMORY, *either("mem_limit", "memory"))
    subject.limit(Limit.PROCESSES, *either("pids_limit", "pids"))
    engine.cpus(subject, settings, *either("cpus", "cpus"))
    restart = service["restart"]
    policy, _, attempts = restart.scalar().partition(":")
    engine.restarts(
        subject, restart, policy, common.amount(replace(restart, value=attempts or None))
    )
    if (deployed := resolved(subject, service["deploy"]["restart_policy"])).is_set:
        condition = deployed["condition"].text() or "any"
        engine.restarts(subject, deployed, condition, common.amount(deployed["max_attempts"]))


def _mounts(subject: Subject, service: Node, declared: Declared) -> None:
    for volume in service["volumes"].items():
        if isinstance(volume.value, dict):
            source = volume["source"].text()
            is_bind = volume["type"].choice(*engine.MOUNT_TYPES) in engine.BIND_TYPES
            is_bind |= not volume["type"].is_set and engine.is_path(source)
            writable = not _boolean(volume["read_only"]).flag()
            shared = volume["bind"]["propagation"].text().endswith("shared")
        else:
            source, writable, shared = engine.split_bind(volume.required().text())
            is_bind = engine.is_path(source)
        source = common.located(source, volume.line) if is_bind and source else source
        if source := source if is_bind else declared.paths.get(("volumes", source), ""):
            engine.bind(subject, volume.line, source, writable=writable, shared=shared)
    for key in ("secrets", "configs"):
        for entry in service[key].items():
            name = (entry["source"] if isinstance(entry.value, dict) else entry).text()
            path = declared.paths.get((key, name), "")
            if path.startswith(("/", "~", "..")):  # a file in the project is no risk
                common.mount(subject, entry.line, path, writable=False)
    if _boolean(service["use_api_socket"]).flag():
        common.mount(subject, service["use_api_socket"].line, _API_SOCKET, writable=True)


def _network(subject: Subject, service: Node, declared: Declared) -> None:
    for port in service["ports"].items():
        if isinstance(port.value, dict):
            common.port(subject, port, port["host_ip"].text(), port["published"].scalar())
        else:
            outside, _, inside = port.required().scalar().rpartition(":")
            if not re.fullmatch(r"[\d-]+(/\w+)?", inside):
                raise port.fault('must be a port mapping, such as "127.0.0.1:8080:80"')
            address, _, published = outside.rpartition(":")
            common.port(subject, port, address, published)
    networks = service["networks"]
    if isinstance(networks.value, list):
        joined = {item.text(): item for item in networks.items()}
    else:
        joined = networks.entries()
    for name, node in (joined or {"default": networks}).items():
        if name in declared.host_networks:
            subject.add(Grant.HOST_NAMESPACE, node.line, "network")
