"""What `docker inspect` or `podman inspect` prints for a container."""

from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Limit, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import common, engine
from fumehood.policies.audit.tree import Node


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    name = root["Name"].text().removeprefix("/") or root["Id"].text()[:12]
    subject = origin.subject(f"container {name:.253}".rstrip(), root)
    host, config = root["HostConfig"].required(), root["Config"].required()
    settings = {key: host[own] for key, own in engine.KEYS.items()}
    engine.read(subject, settings, config["User"])
    if "EffectiveCaps" in root.value:
        _podman_capabilities(subject, root)
    subject.limit(Limit.MEMORY, host["Memory"].line, host["Memory"].integer())
    subject.limit(Limit.PROCESSES, host["PidsLimit"].line, host["PidsLimit"].integer())
    engine.cpus(subject, settings, host["NanoCpus"].line, (host["NanoCpus"].integer() or 0) / 1e9)
    restart = host["RestartPolicy"]
    engine.restarts(
        subject, restart, restart["Name"].text(), restart["MaximumRetryCount"].integer()
    )
    engine.health(subject, config["Healthcheck"]["Test"])
    common.variables(subject, config["Env"])
    common.command(subject, config["Entrypoint"], config["Cmd"])
    common.image(subject, config["Image"])
    _kernel(subject, root)
    _mounts(subject, root)
    for bindings in host["PortBindings"].entries().values():
        for binding in bindings.items():
            common.port(subject, binding, binding["HostIp"].text(), binding["HostPort"].text())
    if host["PublishAllPorts"].flag():
        common.port(subject, host["PublishAllPorts"], "", "")
    yield subject


def _podman_capabilities(subject: Subject, root: Node) -> None:
    """Recognise "drop ALL" under Podman by its empty capability sets.

    Podman's CapDrop lists each dropped capability, and never says ALL.
    """
    if not root["BoundingCaps"].items() and not root["EffectiveCaps"].items():
        subject.forget(Grant.DEFAULT_CAPABILITIES)


def _kernel(subject: Subject, root: Node) -> None:
    host, stated = root["HostConfig"], {fact.kind for fact in subject.facts}
    if root["AppArmorProfile"].text() == "unconfined" and Grant.APPARMOR_OFF not in stated:
        subject.add(Grant.APPARMOR_OFF, root["AppArmorProfile"].line, "unconfined")
    masked = host["MaskedPaths"]
    if masked.is_set and "/proc/kcore" not in [path.text() for path in masked.items()]:
        subject.add(Grant.UNMASKED_PROC, masked.line)
    for name, node in host["Sysctls"].entries().items():
        subject.add(Grant.SYSCTL, node.line, name)
    for device in host["Devices"].items():
        subject.add(Grant.DEVICE, device.line, device["PathOnHost"].text())
    for request in host["DeviceRequests"].items():
        subject.add(Grant.DEVICE, request.line, request["Driver"].text() or "gpu")


def _mounts(subject: Subject, root: Node) -> None:
    """Record each host mount once, though both HostConfig and Mounts may list it."""
    found: dict[tuple[str, bool], tuple[int, bool]] = {}
    for entry in root["HostConfig"]["Binds"].items():
        source, writable, shared = engine.split_bind(entry.text())
        if engine.is_path(source):
            found[source, writable] = entry.line, shared
    for mount in root["HostConfig"]["Mounts"].items():
        device = mount["VolumeOptions"]["DriverConfig"]["Options"]["device"].text()
        source = mount["Source"].text() if mount["Type"].text() in ("bind", "npipe") else device
        if engine.is_path(source):
            shared = mount["BindOptions"]["Propagation"].text().endswith("shared")
            found[source, not mount["ReadOnly"].flag()] = mount.line, shared
    for mount in root["Mounts"].items():
        if mount["Type"].text() not in ("volume", "tmpfs", "image"):
            key = mount["Source"].required().text(), mount["RW"].flag() is not False
            found[key] = mount["Source"].line, mount["Propagation"].text().endswith("shared")
    for (source, writable), (line, shared) in found.items():
        engine.bind(subject, line, source, writable=writable, shared=shared)
