"""Reads an OCI config.json. It has no safe defaults: a restriction that is left out is off."""

import re
from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Guard, Limit, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import common, seccomp
from fumehood.policies.audit.tree import Node
from fumehood.policies.oci import CPU_PERIOD_MICROSECONDS

_NAMESPACES = ("mount", "pid", "network", "ipc", "uts")
# The numbers of harmless devices: null, zero, full, random, urandom, tty, console, ptmx and pts.
_PLAIN_DEVICE = re.compile(r"c (1:[35789]|5:[012]|136:.*)")


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    root["ociVersion"].required().text()  # only its type is checked
    subject = origin.subject("container", root)
    linux, process = root["linux"].required(), root["process"].required()
    remapped = _namespaces(subject, linux)
    _process(subject, process, remapped)
    _kernel(subject, linux, remapped)
    if linux["seccomp"].is_set:
        seccomp.profile(subject, linux["seccomp"])
    else:
        subject.add(Grant.SECCOMP_OFF, linux["seccomp"].line)
    _resources(subject, linux)
    _files(subject, root)
    for hooks in root["hooks"].entries().values():
        for hook in hooks.items():
            subject.add(Grant.HOOK, hook.line, hook["path"].text())
    for key, node in root["annotations"].entries().items():
        if key.startswith("dev.gvisor.flag."):
            subject.add(Grant.RUNTIME_FLAG, node.line, f"{key}={node.text()}")
    yield subject


def _namespaces(subject: Subject, linux: Node) -> bool:
    """Record the namespaces. Return whether root inside maps to a non-root host user."""
    listed = set()
    for namespace in linux["namespaces"].items():
        kind, path = namespace["type"].required().text(), namespace["path"].text()
        listed.add(kind)
        if path.startswith(("/proc/1/", "/proc/self/")):
            subject.add(Grant.HOST_NAMESPACE, namespace.line, kind)
        elif path:
            subject.add(Grant.JOINED_NAMESPACE, namespace.line, f"{kind} of {path}")
    for kind in _NAMESPACES:
        if kind not in listed:
            subject.add(Grant.HOST_NAMESPACE, linux["namespaces"].line, kind)
    host_ids = [entry["hostID"].integer() for entry in linux["uidMappings"].items()]
    remapped = "user" in listed and bool(host_ids) and all(host_ids)
    if remapped:
        subject.add(Guard.USER_NAMESPACE, linux["uidMappings"].line)
    return remapped


def _process(subject: Subject, process: Node, remapped: bool) -> None:
    if not (uid := process["user"]["uid"]).integer() and not remapped:
        subject.add(Grant.ROOT, uid.line)
    if not process["noNewPrivileges"].flag():
        subject.add(Grant.ESCALATION, process["noNewPrivileges"].line)
    if not process["capabilities"].is_set:
        subject.add(Grant.DEFAULT_CAPABILITIES, process.line)
    sets = process["capabilities"].entries().values()
    first = {common.capability(n): n.line for names in reversed(sets) for n in names.items()}
    for name, line in first.items():
        subject.add(Grant.CAPABILITY, line, name)
    if (profile := process["apparmorProfile"]).text() == "unconfined":
        subject.add(Grant.APPARMOR_OFF, profile.line, "unconfined")
    label = process["selinuxLabel"]
    for kind in label.text().split(":")[2:3]:
        subject.add(Grant.SELINUX, label.line, f"type:{kind}")
    common.variables(subject, process["env"])
    common.command(subject, process["args"])


def _kernel(subject: Subject, linux: Node, remapped: bool) -> None:
    guarded = set()
    for key, guard in (("maskedPaths", Guard.HIDES), ("readonlyPaths", Guard.PROTECTS)):
        for path in linux[key].items():
            subject.add(guard, path.line, path.text())
            guarded.add((guard, path.text()))
    if not guarded >= {(Guard.HIDES, "/proc/kcore"), (Guard.PROTECTS, "/proc/sys")}:
        kind = Grant.UNMASKED_OWN_PROC if remapped else Grant.UNMASKED_PROC
        subject.add(kind, linux["maskedPaths"].line)
    for name, node in linux["sysctl"].entries().items():
        subject.add(Grant.SYSCTL, node.line, name)
    if (propagation := linux["rootfsPropagation"]).text() in ("shared", "rshared"):
        subject.add(Grant.SHARED_MOUNT, propagation.line, "/")


def _resources(subject: Subject, linux: Node) -> None:
    resources = linux["resources"]
    for limit, key in ((Limit.MEMORY, "memory"), (Limit.PROCESSES, "pids")):
        subject.limit(limit, resources[key]["limit"].line, resources[key]["limit"].integer())
    cpu = resources["cpu"]
    cpus = (cpu["quota"].integer() or 0) / (cpu["period"].integer() or CPU_PERIOD_MICROSECONDS)
    if cpus > 0 or not cpu["shares"].integer():
        subject.limit(Limit.CPUS, cpu["quota"].line, cpus)
    allowed = [rule for rule in resources["devices"].items() if rule["allow"].flag()]
    for device in (*linux["devices"].items(), *allowed):
        major, minor = (device[key].integer() for key in ("major", "minor"))
        number = f"{device['type'].text() or 'a'} {major}:{minor}".replace("None", "*")
        if not _PLAIN_DEVICE.fullmatch(number) and device["access"].text() != "m":
            subject.add(Grant.DEVICE, device.line, device["path"].text() or number)


def _files(subject: Subject, root: Node) -> None:
    read_only = root["root"]["readonly"]
    if not read_only.flag():
        subject.add(Grant.WRITABLE_ROOT, read_only.line)
    if not (path := root["root"]["path"]).required().text().strip("/."):
        common.mount(subject, path.line, path.text(), writable=not read_only.flag())
    for mount in root["mounts"].items():
        options = [option.text() for option in mount["options"].items()]
        source = mount["source"]
        access = [option for option in options if option in ("ro", "rro", "rw", "rrw")]
        writable = not access or access[-1].endswith("w")
        is_bind = mount["type"].text() == "bind" or not {"bind", "rbind"}.isdisjoint(options)
        if _leaves_bundle(source.text()) and (is_bind or source.text().startswith("/dev/")):
            common.mount(subject, source.line, source.text(), writable=writable)
        for key, _, folders in (option.partition("=") for option in options):
            if key in ("lowerdir", "upperdir"):
                for folder in filter(_leaves_bundle, folders.split(":")):
                    common.mount(subject, mount.line, folder, writable=key == "upperdir")
        if not {"shared", "rshared"}.isdisjoint(options):
            subject.add(Grant.SHARED_MOUNT, mount.line, mount["destination"].text())


def _leaves_bundle(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")
